#ifndef CLUSTERJIT_FRONTEND_IMPORTER_H_
#define CLUSTERJIT_FRONTEND_IMPORTER_H_

#include "absl/status/statusor.h"
#include "frontend/model.h"
#include "frontend/ops/op_table.h"
#include "frontend/tensor_reader.h"

namespace onnx {
class ModelProto;
}  // namespace onnx

namespace clusterjit {

// Sets the model's graph, opsets and count of nodes.
absl::Status ImportGraph(const onnx::ModelProto& proto, const OpTable& table, TensorReader& tensors,
                         Model& model);

}  // namespace clusterjit

#endif  // CLUSTERJIT_FRONTEND_IMPORTER_H_
