#ifndef CLUSTERJIT_FRONTEND_EXPORT_EXPORTER_PROTO_H_
#define CLUSTERJIT_FRONTEND_EXPORT_EXPORTER_PROTO_H_

#include "absl/functional/function_ref.h"
#include "frontend/export/exporter.h"
#include "onnx/onnx_pb.h"

namespace clusterjit {

// Puts a large tensor's bytes into `proto`, or a reference to them.
using TensorSink = absl::FunctionRef<void(const SharedBytes& bytes, onnx::TensorProto& proto)>;

// Fills `proto`. The result has no bytes counted.
ExportSize BuildModelProto(const ExportableModel& model, TensorSink sink, onnx::ModelProto& proto);

void ReferToExternalData(const std::string& location, int64_t offset, size_t length,
                         onnx::TensorProto& proto);

}  // namespace clusterjit

#endif  // CLUSTERJIT_FRONTEND_EXPORT_EXPORTER_PROTO_H_
