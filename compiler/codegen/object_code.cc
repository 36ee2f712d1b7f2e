#include "compiler/codegen/object_code.h"

#include <mutex>

#include "compiler/codegen/lower_to_llvm.h"
#include "llvm/Analysis/TargetLibraryInfo.h"
#include "llvm/Analysis/TargetTransformInfo.h"
#include "llvm/CodeGen/Passes.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"
#include "llvm/Transforms/InstCombine/InstCombine.h"
#include "llvm/Transforms/Scalar.h"
#include "llvm/Transforms/Utils/Cloning.h"

namespace clusterjit::emit {
namespace {

constexpr char kTriple[] = "x86_64-unknown-linux-gnu";

std::unique_ptr<llvm::TargetMachine> MakeMachine(const Target& target) {
  static std::once_flag once;
  std::call_once(once, [] {
    llvm::InitializeNativeTarget();
    llvm::InitializeNativeTargetAsmPrinter();
  });
  std::string features;
  for (const std::string& feature : target.features)
    features += (features.empty() ? "+" : ",+") + feature;
  std::string error;
  llvm::TargetOptions options;
  options.AllowFPOpFusion = llvm::FPOpFusion::Strict;
  return std::unique_ptr<llvm::TargetMachine>(
      llvm::TargetRegistry::lookupTarget(kTriple, error)
          ->createTargetMachine(llvm::Triple(kTriple), target.level, features, options,
                                llvm::Reloc::PIC_, llvm::CodeModel::Small,
                                llvm::CodeGenOptLevel::Default));
}

// Kernels arrive vectorised, unrolled and in SSA form, so a clean-up is all that they need.
void Optimize(llvm::Module& module, llvm::TargetMachine& machine) {
  llvm::legacy::PassManager passes;
  passes.add(llvm::createTargetTransformInfoWrapperPass(machine.getTargetIRAnalysis()));
  passes.add(llvm::createEarlyCSEPass(/*UseMemorySSA=*/true));
  passes.add(llvm::createCFGSimplificationPass());
  passes.add(llvm::createInstructionCombiningPass());
  passes.add(llvm::createLICMPass());
  passes.run(module);
}

// Leaves out two passes that reorder instructions. The scheduler would put the interleaved chains
// of an unrolled loop one after another, further apart than a CPU can overlap them. The combiner
// would regroup a micro-kernel's integer sums, and spill.
class PassesKeepingOrder : public llvm::legacy::PassManager {
 public:
  void add(llvm::Pass* pass) override {
    std::unique_ptr<llvm::Pass> owned(pass);
    const void* id = pass->getPassID();
    if (id == &llvm::MachineSchedulerID || id == &llvm::MachineCombinerID) return;
    PassManager::add(owned.release());
  }
};

absl::StatusOr<std::string> Generate(llvm::Module& module, llvm::TargetMachine& machine,
                                     llvm::CodeGenFileType type) {
  llvm::SmallString<0> bytes;
  llvm::raw_svector_ostream stream(bytes);
  PassesKeepingOrder passes;
  if (machine.addPassesToEmitFile(passes, stream, nullptr, type)) {
    return absl::InternalError("LLVM cannot generate code for this target");
  }
  passes.run(module);
  return std::string(bytes.str());
}

}  // namespace

absl::StatusOr<std::string> CompileToObject(Emitter& emitter, Listings* listings) {
  llvm::LLVMContext context;
  context.setDiscardValueNames(true);
  absl::StatusOr<std::unique_ptr<llvm::Module>> lowered =
      LowerToLlvm(emitter.module(), context, listings != nullptr ? &listings->mlir : nullptr);
  if (!lowered.ok()) return lowered.status();
  llvm::Module& module = **lowered;

  const std::unique_ptr<llvm::TargetMachine> machine = MakeMachine(emitter.target());
  module.setTargetTriple(machine->getTargetTriple());
  module.setDataLayout(machine->createDataLayout());
  const std::string vector_bits = std::to_string(8 * emitter.target().geometry.vector_bytes);
  for (llvm::Function& function : module) {
    function.setDoesNotThrow();
    if (function.isDeclaration()) continue;
    function.addFnAttr("prefer-vector-width", vector_bits);
    function.addFnAttr("min-legal-vector-width", vector_bits);
  }
  Optimize(module, *machine);
  if (listings != nullptr) {
    llvm::raw_string_ostream(listings->llvm) << module;
    listings->assembly =
        Generate(*llvm::CloneModule(module), *machine, llvm::CodeGenFileType::AssemblyFile)
            .value_or("");
  }
  return Generate(module, *machine, llvm::CodeGenFileType::ObjectFile);
}

}  // namespace clusterjit::emit
