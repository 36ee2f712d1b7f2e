#ifndef CLUSTERJIT_HOSTS_ORT_GRAPH_READER_H_
#define CLUSTERJIT_HOSTS_ORT_GRAPH_READER_H_

#include <string>
#include <vector>

#include "hosts/ort/api.h"
#include "ir/graph.h"

// Reads ONNX Runtime's graphs and tensors as ours.
namespace clusterjit::ort {

// Its constants refer to ONNX Runtime's, which last only as long as the call that showed them.
struct OfferedGraph {
  // Has no bodies: the values that a node's subgraphs use are among its inputs.
  Graph graph;
  // For each node of `graph`.
  std::vector<Ort::ConstNode> sources;
  // For each node of `graph`, why it cannot be compiled although its op may be known, or empty.
  std::vector<std::string> obstacles;
};

// Whatever `source` takes from outside itself, constants aside, becomes an input.
OfferedGraph ReadGraph(Ort::ConstGraph source);

// The graph of a fused node, with that node's inputs and outputs in their order.
OfferedGraph ReadFusedGraph(Ort::ConstGraph source, Ort::ConstNode fused);

// Refers to the elements of `value`. Absent unless ONNX Runtime stores them as we do.
Tensor BorrowTensor(Ort::ConstValue value);

}  // namespace clusterjit::ort

#endif  // CLUSTERJIT_HOSTS_ORT_GRAPH_READER_H_
