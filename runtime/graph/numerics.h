#ifndef CLUSTERJIT_RUNTIME_GRAPH_NUMERICS_H_
#define CLUSTERJIT_RUNTIME_GRAPH_NUMERICS_H_

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "ir/datum.h"
#include "ir/graph.h"

namespace clusterjit {

// FailedPrecondition if one of the node's outputs holds a NaN or an infinity. The error names the
// node, the output, and any input that held one already.
absl::Status CheckNumerics(const Graph& graph, const Node& node,
                           absl::Span<const Datum* const> inputs, absl::Span<const Datum> outputs);

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_GRAPH_NUMERICS_H_
