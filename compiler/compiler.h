#ifndef CLUSTERJIT_COMPILER_COMPILER_H_
#define CLUSTERJIT_COMPILER_COMPILER_H_

#include <functional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "compiler/target/codegen_options.h"
#include "ir/prim.h"
#include "proto/executable.pb.h"

namespace clusterjit {

// The program as it is given, and then after each step of Compile(), in order.
inline constexpr std::string_view kListingNames[] = {
    "prim",  "simplified", "split",   "materialized", "stages", "fused",
    "loops", "tiled",      "kernels", "mlir",         "llvm",   "asm"};

struct CompileOptions {
  CodegenOptions codegen;

  // No step sees the options below, so they cannot change the code.
  int threads = 1;
  // Checks the loop IR after each step, and fails with Internal if it is broken.
  bool verify = false;
  // If set, gets each of kListingNames with its text, on the calling thread.
  std::function<void(std::string_view name, const std::string& text)> dump;
  // If set, each thread asks it between steps, and true ends the compile with a Cancelled error.
  std::function<bool()> cancelled;
};

// Thread-safe. Fails with Unimplemented on a program that only the evaluator can run. An
// exception on any of its threads becomes its error.
absl::StatusOr<ExecutableProto> Compile(const prim::Program& program,
                                        const CompileOptions& options);

}  // namespace clusterjit

#endif  // CLUSTERJIT_COMPILER_COMPILER_H_
