#ifndef CLUSTERJIT_FRONTEND_EXPORT_EINSUM_MODEL_H_
#define CLUSTERJIT_FRONTEND_EXPORT_EINSUM_MODEL_H_

#include <string>

#include "absl/status/statusor.h"
#include "ir/graph.h"

namespace clusterjit {

// A ModelProto of what an EinsumGraphWriter wrote, in the oldest IR version that has its opset.
// Fails if there is no such opset.
absl::StatusOr<std::string> SerializeEinsumGraph(const Graph& graph);

}  // namespace clusterjit

#endif  // CLUSTERJIT_FRONTEND_EXPORT_EINSUM_MODEL_H_
