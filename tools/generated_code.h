#ifndef CLUSTERJIT_TOOLS_GENERATED_CODE_H_
#define CLUSTERJIT_TOOLS_GENERATED_CODE_H_

#include <string>

#include "absl/status/statusor.h"

namespace mlir {
class DialectRegistry;
}

// Reads back the stages that the compiler emits.
namespace clusterjit {

void AddKernelDialects(mlir::DialectRegistry& registry);

// Parses and verifies a module of LLVM IR, and prints it again. `name` is for errors.
absl::StatusOr<std::string> ReprintLlvm(const std::string& text, const std::string& name);

}  // namespace clusterjit

#endif  // CLUSTERJIT_TOOLS_GENERATED_CODE_H_
