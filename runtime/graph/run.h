#ifndef CLUSTERJIT_RUNTIME_GRAPH_RUN_H_
#define CLUSTERJIT_RUNTIME_GRAPH_RUN_H_

#include <cstdint>
#include <new>
#include <stdexcept>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ir/datum.h"
#include "runtime/run_config.h"

namespace clusterjit {

class GraphRunner;
struct Environment;

// Tensors report a lack of memory as a status, but the standard containers throw.
template <typename Work>
auto CatchingOutOfMemory(Work work) -> decltype(work()) {
  try {
    return work();
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("out of memory");
  } catch (const std::length_error&) {
    return absl::ResourceExhaustedError("out of memory");
  }
}

// Runs a whole graph for a caller: it can be stopped, and the outputs are the caller's own.
// `inputs` are aligned, and as for GraphRunner::Run(). `number` counts the session's runs from 1.
absl::StatusOr<std::vector<Datum>> RunForCaller(const GraphRunner& graph_runner,
                                                Environment& environment,
                                                absl::Span<const Datum* const> inputs,
                                                const RunConfig& config, int64_t number);

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_GRAPH_RUN_H_
