// Stands in for LLVM's link-time optimiser and back ends, which lld refers to and clusterjit-link
// has no use for. They would add 14 MB to the wheel.

#include <memory>

#include "llvm/LTO/LTO.h"

// lld calls these whatever its inputs are.
#define CLUSTERJIT_OMIT(function) \
  extern "C" void function() {}
#define LLVM_TARGET(Name)                           \
  CLUSTERJIT_OMIT(LLVMInitialize##Name##TargetInfo) \
  CLUSTERJIT_OMIT(LLVMInitialize##Name##Target)     \
  CLUSTERJIT_OMIT(LLVMInitialize##Name##TargetMC)
#include "llvm/Config/Targets.def"
#define LLVM_ASM_PRINTER(Name) CLUSTERJIT_OMIT(LLVMInitialize##Name##AsmPrinter)
#include "llvm/Config/AsmPrinters.def"
#define LLVM_ASM_PARSER(Name) CLUSTERJIT_OMIT(LLVMInitialize##Name##AsmParser)
#include "llvm/Config/AsmParsers.def"

namespace lld::elf {

struct Ctx;
class BitcodeFile;
class InputFile;

// As lld's private header has it. It compiles no files.
class BitcodeCompiler {
 public:
  explicit BitcodeCompiler(Ctx& context);
  ~BitcodeCompiler();
  void add(BitcodeFile& file);
  llvm::SmallVector<InputFile*, 0> compile();
};

BitcodeCompiler::BitcodeCompiler(Ctx& /*context*/) {}
BitcodeCompiler::~BitcodeCompiler() = default;
void BitcodeCompiler::add(BitcodeFile& /*file*/) {}
llvm::SmallVector<InputFile*, 0> BitcodeCompiler::compile() { return {}; }

}  // namespace lld::elf

namespace llvm::lto {

Expected<std::unique_ptr<InputFile>> InputFile::create(MemoryBufferRef /*object*/) {
  return createStringError("bitcode cannot be linked");
}
InputFile::~InputFile() = default;
SmallVector<const char*> LTO::getRuntimeLibcallSymbols(const Triple& /*triple*/) { return {}; }

}  // namespace llvm::lto
