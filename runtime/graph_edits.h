#ifndef CLUSTERJIT_RUNTIME_GRAPH_EDITS_H_
#define CLUSTERJIT_RUNTIME_GRAPH_EDITS_H_

#include <map>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "ir/graph.h"

// What a session's configuration changes in its model's graph.
namespace clusterjit {

absl::Status BindConstants(Graph& graph, const std::map<std::string, Tensor>& constants);
// Appends the values of these names to the outputs, unless they are among them.
absl::Status AddOutputs(Graph& graph, const std::vector<std::string>& names);
// Cuts the outputs of these names to their last position along axis 1. `opset` is ONNX's.
absl::Status KeepLastPositions(Graph& graph, const std::vector<std::string>& names, int opset);

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_GRAPH_EDITS_H_
