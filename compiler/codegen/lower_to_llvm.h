#ifndef CLUSTERJIT_COMPILER_CODEGEN_LOWER_TO_LLVM_H_
#define CLUSTERJIT_COMPILER_CODEGEN_LOWER_TO_LLVM_H_

#include <memory>

namespace llvm {
class LLVMContext;
class Module;
}  // namespace llvm
namespace mlir {
class Operation;
}

namespace clusterjit::emit {

// Translates an Emitter's module in one walk. MLIR's own way, a dialect conversion and then a
// translation, takes many times as long. Only the ops that an Emitter writes are known.
std::unique_ptr<llvm::Module> LowerToLlvm(mlir::Operation* module, llvm::LLVMContext& context);

}  // namespace clusterjit::emit

#endif  // CLUSTERJIT_COMPILER_CODEGEN_LOWER_TO_LLVM_H_
