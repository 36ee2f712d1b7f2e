#ifndef CLUSTERJIT_HOSTS_ORT_DIFFERENCES_H_
#define CLUSTERJIT_HOSTS_ORT_DIFFERENCES_H_

#include <string_view>

#include "ir/graph.h"

namespace clusterjit::ort {

// How ONNX Runtime's CPU kernel may answer otherwise than we do for a node of ONNX's own ops, or
// empty. Inside ONNX Runtime its answer is the right one, whatever the specification says.
std::string_view FindDifference(const Graph& graph, const Node& node);

}  // namespace clusterjit::ort

#endif  // CLUSTERJIT_HOSTS_ORT_DIFFERENCES_H_
