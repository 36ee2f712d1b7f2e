#ifndef CLUSTERJIT_RUNTIME_ANALYSIS_ANALYSIS_GRAPH_H_
#define CLUSTERJIT_RUNTIME_ANALYSIS_ANALYSIS_GRAPH_H_

#include <functional>

#include "frontend/loading/model.h"
#include "ir/graph.h"
#include "proto/analysis.pb.h"

namespace clusterjit {

// Writes what `graph` itself says of its values, nodes and subgraphs. `complete` is called for each
// node, before those in its bodies, to add the rest. `model` has the values' doc strings.
void DescribeGraph(const Graph& graph, const Model& model,
                   const std::function<void(const Node&, Analysis::Node&)>& complete,
                   Analysis::Graph& message);

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_ANALYSIS_ANALYSIS_GRAPH_H_
