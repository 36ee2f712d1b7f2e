#include "frontend/exporter.h"

#include "absl/strings/str_cat.h"
#include "frontend/exporter_proto.h"

namespace clusterjit {
namespace {

// Runtimes can map a tensor that starts at a page. Padding the small ones as much would be waste.
constexpr int64_t kPageBytes = 4096;
constexpr int64_t kCacheLineBytes = 64;

}  // namespace

absl::StatusOr<ExportedModel> ExportModel(const ExportableModel& model,
                                          const std::optional<std::string>& data_location) {
  ExportedModel exported;
  int64_t end = 0;
  const auto sink = [&](const SharedBytes& bytes, onnx::TensorProto& tensor) {
    if (!data_location) return tensor.set_raw_data(bytes.view);
    const int64_t size = std::ssize(bytes.view);
    const int64_t alignment = size >= 16 * kPageBytes ? kPageBytes : kCacheLineBytes;
    const int64_t offset = (end + alignment - 1) / alignment * alignment;
    ReferToExternalData(*data_location, offset, size, tensor);
    exported.external.push_back({offset, bytes});
    end = offset + size;
  };
  onnx::ModelProto proto;
  BuildModelProto(model, sink, proto);
  if (proto.ByteSizeLong() > INT32_MAX || !proto.SerializeToString(&exported.proto)) {
    return absl::InvalidArgumentError(
        absl::StrCat("the model takes ", proto.ByteSizeLong(), " bytes, more than ONNX can hold"));
  }
  return exported;
}

ExportSize MeasureExport(const ExportableModel& model) {
  int64_t left_out = 0;
  onnx::ModelProto proto;
  ExportSize size = BuildModelProto(
      model,
      [&](const SharedBytes& bytes, onnx::TensorProto&) { left_out += std::ssize(bytes.view); },
      proto);
  size.bytes = left_out + static_cast<int64_t>(proto.ByteSizeLong());
  return size;
}

}  // namespace clusterjit
