#ifndef CLUSTERJIT_COMPILER_CODEGEN_LOWER_TO_LLVM_H_
#define CLUSTERJIT_COMPILER_CODEGEN_LOWER_TO_LLVM_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"

namespace llvm {
class LLVMContext;
class Module;
}  // namespace llvm
namespace mlir {
class Operation;
}

namespace clusterjit::emit {

// Converts `module` in place, and translates it. `listing`, if given, gets its text before that.
absl::StatusOr<std::unique_ptr<llvm::Module>> LowerToLlvm(mlir::Operation* module,
                                                          llvm::LLVMContext& context,
                                                          std::string* listing);

}  // namespace clusterjit::emit

#endif  // CLUSTERJIT_COMPILER_CODEGEN_LOWER_TO_LLVM_H_
