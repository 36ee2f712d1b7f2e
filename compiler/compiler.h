#ifndef CLUSTERJIT_COMPILER_COMPILER_H_
#define CLUSTERJIT_COMPILER_COMPILER_H_

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/target/target.h"
#include "ir/prim.h"
#include "proto/executable.pb.h"

namespace clusterjit {

struct CompileOptions {
  Target target;
  // Names from OptimizationNames() to switch off, for bisecting.
  std::vector<std::string> disabled;
  // Round the operands of float32 contractions to bfloat16, where that is faster.
  bool bfloat16 = false;

  // The options below do not change the code.
  int threads = 1;
  // If set, gets each stage of compilation: "prim", "kernels", "mlir", "llvm" and "asm".
  std::function<void(std::string_view stage, const std::string& text)> dump;
  // If set, each thread asks it between steps, and true ends the compile with a Cancelled error.
  std::function<bool()> cancelled;
};

// The fusions and fast paths that CompileOptions::disabled can name.
std::vector<std::string_view> OptimizationNames();

// Thread-safe. Fails with Unimplemented on a program that only the evaluator can run.
absl::StatusOr<ExecutableProto> Compile(const prim::Program& program,
                                        const CompileOptions& options);

}  // namespace clusterjit

#endif  // CLUSTERJIT_COMPILER_COMPILER_H_
