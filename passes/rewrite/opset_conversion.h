#ifndef CLUSTERJIT_PASSES_REWRITE_OPSET_CONVERSION_H_
#define CLUSTERJIT_PASSES_REWRITE_OPSET_CONVERSION_H_

#include "absl/status/statusor.h"
#include "frontend/ops/op_table.h"
#include "ir/graph.h"

namespace clusterjit {

// Gives each node of the default domain, in bodies too, the form that means the same in `opset`.
// One that has none is spelled out in other ops. If that fails too, the error names the node.
//
// ONNX's own converter is not used: many of its adapters change results.
absl::StatusOr<Graph> ConvertOpset(const Graph& graph, const OpTable& table, int opset,
                                   bool trust_dim_names);

}  // namespace clusterjit

#endif  // CLUSTERJIT_PASSES_REWRITE_OPSET_CONVERSION_H_
