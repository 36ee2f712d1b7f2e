#ifndef CLUSTERJIT_FRONTEND_LOADING_NODE_ORDER_H_
#define CLUSTERJIT_FRONTEND_LOADING_NODE_ORDER_H_

#include <vector>

#include "absl/status/statusor.h"
#include "onnx/onnx_pb.h"

namespace clusterjit {

using NodeProtos = google::protobuf::RepeatedPtrField<onnx::NodeProto>;

// The nodes with producers first, counting what subgraphs use. Sorted nodes keep their order.
absl::StatusOr<std::vector<const onnx::NodeProto*>> SortNodes(const NodeProtos& nodes);

}  // namespace clusterjit

#endif  // CLUSTERJIT_FRONTEND_LOADING_NODE_ORDER_H_
