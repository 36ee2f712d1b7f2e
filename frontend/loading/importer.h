#ifndef CLUSTERJIT_FRONTEND_LOADING_IMPORTER_H_
#define CLUSTERJIT_FRONTEND_LOADING_IMPORTER_H_

#include "absl/status/statusor.h"
#include "frontend/loading/model.h"
#include "frontend/loading/tensor_reader.h"
#include "frontend/ops/op_table.h"

namespace onnx {
class ModelProto;
}  // namespace onnx

namespace clusterjit {

// For export, no standard op is inlined, and nodes keep what unread_fields.h describes.
enum class ImportPurpose : uint8_t { kRun, kExport };

// Sets the model's graph, opsets and count of nodes.
absl::Status ImportGraph(const onnx::ModelProto& proto, const OpTable& table, TensorReader& tensors,
                         Model& model, ImportPurpose purpose = ImportPurpose::kRun);

}  // namespace clusterjit

#endif  // CLUSTERJIT_FRONTEND_LOADING_IMPORTER_H_
