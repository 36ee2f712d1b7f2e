#ifndef CLUSTERJIT_RUNTIME_JIT_COMPILE_OPTIONS_H_
#define CLUSTERJIT_RUNTIME_JIT_COMPILE_OPTIONS_H_

#include "absl/status/status.h"
#include "compiler/target/codegen_options.h"
#include "ir/graph.h"
#include "runtime/options.h"

// The one way from a session's options to the compiler's, and so to the keys of caches.
namespace clusterjit {

// Checks the `disable` option.
absl::Status CheckOptimizationNames(const Options& options);

CodegenOptions ToCodegenOptions(const Options& options, Target target);

// Roughly how many milliseconds a cluster's specialised code takes to compile. `graph` has its
// node.
int64_t EstimateCompileTime(const Graph& graph, const Node& cluster);
// Whether symbolic code is general code, in a model whose clusters' estimates add up to this.
bool UsesGeneralCode(const Options& options, int64_t compile_time);

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_JIT_COMPILE_OPTIONS_H_
