#include "compiler/codegen/object_code.h"

#include <mutex>
#include <utility>

#include "absl/log/check.h"
#include "absl/status/status_macros.h"
#include "compiler/codegen/lower_to_llvm.h"
#include "compiler/target/kernel_abi.h"
#include "llvm/Analysis/TargetLibraryInfo.h"
#include "llvm/Analysis/TargetTransformInfo.h"
#include "llvm/CodeGen/Passes.h"
#include "llvm/IR/Constants.h"
#include "llvm/IR/Instructions.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Pass.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"
#include "llvm/Transforms/InstCombine/InstCombine.h"
#include "llvm/Transforms/Scalar.h"
#include "llvm/Transforms/Utils/Cloning.h"
#include "mlir/IR/Diagnostics.h"
#include "mlir/IR/Operation.h"
#include "mlir/IR/Verifier.h"

namespace clusterjit::emit {
namespace {

std::unique_ptr<llvm::TargetMachine> MakeMachine(const Target& target) {
  // Both at once, since LLVM's registry has no lock.
  static std::once_flag once;
  std::call_once(once, [] {
    llvm::InitializeNativeTarget();
    llvm::InitializeNativeTargetAsmPrinter();
    LLVMInitializeAArch64TargetInfo();
    LLVMInitializeAArch64Target();
    LLVMInitializeAArch64TargetMC();
    LLVMInitializeAArch64AsmPrinter();
  });
  const auto [triple, cpu, features] = ToLlvm(target);
  std::string error;
  llvm::TargetOptions options;
  options.AllowFPOpFusion = llvm::FPOpFusion::Strict;
  return std::unique_ptr<llvm::TargetMachine>(
      llvm::TargetRegistry::lookupTarget(triple, error)
          ->createTargetMachine(llvm::Triple(triple), cpu, features, options, llvm::Reloc::PIC_,
                                llvm::CodeModel::Small, llvm::CodeGenOptLevel::Default));
}

// LLVM cannot be stopped, but it is soon done with empty functions.
class EmptyIfCancelled : public llvm::FunctionPass {
 public:
  explicit EmptyIfCancelled(const std::function<bool()>& cancelled)
      : FunctionPass(id_), cancelled_(cancelled) {}

  bool runOnFunction(llvm::Function& function) override {
    if (!cancelled_()) return false;
    function.dropAllReferences();
    llvm::LLVMContext& context = function.getContext();
    new llvm::UnreachableInst(context, llvm::BasicBlock::Create(context, "", &function));
    return true;
  }

 private:
  static inline char id_ = 0;
  const std::function<bool()>& cancelled_;
};

// Leaves out two passes that reorder instructions. The scheduler would put the interleaved chains
// of an unrolled loop one after another, further apart than a CPU can overlap them. The combiner
// would regroup a micro-kernel's integer sums, and spill.
class PassesKeepingOrder : public llvm::legacy::PassManager {
 public:
  explicit PassesKeepingOrder(const std::function<bool()>& cancelled) : cancelled_(cancelled) {}

  void add(llvm::Pass* pass) override {
    std::unique_ptr<llvm::Pass> owned(pass);
    const void* id = pass->getPassID();
    if (id == &llvm::MachineSchedulerID || id == &llvm::MachineCombinerID) return;
    // From this pass on, each function goes through all of them before the next does.
    if (pass->getPassName() == "Expand fp") PassManager::add(new EmptyIfCancelled(cancelled_));
    PassManager::add(owned.release());
  }

 private:
  const std::function<bool()>& cancelled_;
};

// LLVM's passes from its IR to one kind of file.
class FileWriter {
 public:
  FileWriter(llvm::TargetMachine& machine, llvm::CodeGenFileType type,
             const std::function<bool()>& cancelled)
      : passes_(cancelled) {
    CHECK(!machine.addPassesToEmitFile(passes_, stream_, nullptr, type));
  }

  std::string Write(llvm::Module& module) {
    bytes_.clear();
    passes_.run(module);
    return std::string(bytes_.str());
  }

 private:
  llvm::SmallString<0> bytes_;
  llvm::raw_svector_ostream stream_{bytes_};
  PassesKeepingOrder passes_;
};

absl::Status VerifySource(mlir::Operation* source) {
  std::string errors;
  const mlir::ScopedDiagnosticHandler handler(
      source->getContext(), [&](mlir::Diagnostic& diagnostic) { errors += diagnostic.str(); });
  if (mlir::succeeded(mlir::verify(source))) return absl::OkStatus();
  return absl::InternalError("the kernels' MLIR is broken: " + errors);
}

}  // namespace

struct Backend::State {
  State(const Target& target, std::function<bool()> is_cancelled)
      : cancelled(std::move(is_cancelled)),
        vector_bits(std::to_string(8 * target.geometry.vector_bytes)),
        machine(MakeMachine(target)),
        objects(*machine, llvm::CodeGenFileType::ObjectFile, cancelled) {
    context.setDiscardValueNames(true);
    // Kernels arrive vectorised, unrolled and in SSA form, so a clean-up is all that they need.
    clean_up.add(llvm::createTargetTransformInfoWrapperPass(machine->getTargetIRAnalysis()));
    clean_up.add(new EmptyIfCancelled(cancelled));
    clean_up.add(llvm::createEarlyCSEPass(/*UseMemorySSA=*/true));
    clean_up.add(llvm::createCFGSimplificationPass());
    clean_up.add(llvm::createInstructionCombiningPass());
    clean_up.add(llvm::createLICMPass());
  }

  const std::function<bool()> cancelled;
  const std::string vector_bits;
  llvm::LLVMContext context;
  const std::unique_ptr<llvm::TargetMachine> machine;
  llvm::legacy::PassManager clean_up;
  FileWriter objects;
};

Backend::Backend(const Target& target, std::function<bool()> cancelled)
    : state_(std::make_unique<State>(target, std::move(cancelled))) {}
Backend::~Backend() = default;

absl::StatusOr<std::string> Backend::Compile(mlir::Operation* source, bool verify,
                                             Listings* listings) {
  State& s = *state_;
  if (verify) ABSL_RETURN_IF_ERROR(VerifySource(source));
  const std::unique_ptr<llvm::Module> module = LowerToLlvm(source, s.context);
  module->setTargetTriple(s.machine->getTargetTriple());
  module->setDataLayout(s.machine->createDataLayout());
  for (llvm::Function& function : *module) {
    function.setDoesNotThrow();
    if (function.isDeclaration()) continue;
    function.addFnAttr("prefer-vector-width", s.vector_bits);
    function.addFnAttr("min-legal-vector-width", s.vector_bits);
  }
  s.clean_up.run(*module);
  if (listings != nullptr) {
    llvm::raw_string_ostream mlir_text(listings->mlir);
    source->print(mlir_text);
    llvm::raw_string_ostream(listings->llvm) << *module;
    listings->assembly = FileWriter(*s.machine, llvm::CodeGenFileType::AssemblyFile, s.cancelled)
                             .Write(*llvm::CloneModule(*module));
  }
  return s.objects.Write(*module);
}

std::string Backend::Define(const DataSymbols& data) {
  State& s = *state_;
  llvm::Module module("data", s.context);
  module.setTargetTriple(s.machine->getTargetTriple());
  module.setDataLayout(s.machine->createDataLayout());
  const auto define = [&](const std::string& name, llvm::Constant* value) {
    auto* global = new llvm::GlobalVariable(module, value->getType(), /*isConstant=*/true,
                                            llvm::GlobalValue::ExternalLinkage, value, name);
    global->setAlignment(llvm::Align(kBufferAlignment));
  };
  for (const auto& [name, bytes] : data.bytes)
    define(name, llvm::ConstantDataArray::getString(s.context, bytes, /*AddNull=*/false));
  llvm::PointerType* pointer = llvm::PointerType::getUnqual(s.context);
  for (const auto& [name, functions] : data.tables) {
    std::vector<llvm::Constant*> entries(functions.size(), llvm::ConstantPointerNull::get(pointer));
    for (size_t i = 0; i < entries.size(); ++i) {
      if (functions[i].empty()) continue;
      entries[i] = llvm::cast<llvm::Constant>(
          module.getOrInsertFunction(functions[i], llvm::Type::getVoidTy(s.context)).getCallee());
    }
    define(name, llvm::ConstantArray::get(llvm::ArrayType::get(pointer, entries.size()), entries));
  }
  return s.objects.Write(module);
}

}  // namespace clusterjit::emit
