#ifndef CLUSTERJIT_RUNTIME_JIT_COMPILE_OPTIONS_H_
#define CLUSTERJIT_RUNTIME_JIT_COMPILE_OPTIONS_H_

#include "absl/status/status.h"
#include "compiler/target/codegen_options.h"
#include "runtime/options.h"

// The one way from a session's options to the compiler's, and so to the keys of caches.
namespace clusterjit {

// Checks the `disable` option.
absl::Status CheckOptimizationNames(const Options& options);

CodegenOptions ToCodegenOptions(const Options& options, Target target);

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_JIT_COMPILE_OPTIONS_H_
