#include "frontend/export/exporter.h"

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "frontend/export/exporter_proto.h"

namespace clusterjit {
namespace {

// Runtimes can map a tensor that starts at a page. Padding the small ones as much would be waste.
constexpr int64_t kPageBytes = 4096;
constexpr int64_t kCacheLineBytes = 64;

int64_t EndOf(const std::vector<FilePart>& parts) {
  return parts.empty() ? 0 : parts.back().offset + std::ssize(parts.back().bytes.view);
}

void Append(SharedBytes bytes, std::vector<FilePart>& parts) {
  parts.push_back({EndOf(parts), std::move(bytes)});
}

void Append(std::string text, std::vector<FilePart>& parts) {
  const auto owner = std::make_shared<const std::string>(std::move(text));
  Append(SharedBytes{*owner, owner}, parts);
}

// What comes before the `size` bytes of a message or bytes field.
std::string FieldHeader(int field, uint64_t size) {
  constexpr int kLengthDelimited = 2;
  std::string header;
  for (uint64_t varint : {static_cast<uint64_t>(field << 3 | kLengthDelimited), size}) {
    for (; varint >= 0x80; varint >>= 7) header.push_back(static_cast<char>(varint | 0x80));
    header.push_back(static_cast<char>(varint));
  }
  return header;
}

// Serializes `proto` with `weights` as its tensors' raw data. Protobuf would copy each twice, so
// the main graph's initializers are framed here.
std::vector<FilePart> Serialize(onnx::ModelProto& proto,
                                absl::flat_hash_map<onnx::TensorProto*, SharedBytes> weights) {
  std::vector<FilePart> initializers;
  for (onnx::TensorProto& tensor : *proto.mutable_graph()->mutable_initializer()) {
    const auto weight = weights.extract(&tensor);
    const SharedBytes bytes = weight ? weight.mapped() : SharedBytes();
    std::string head = tensor.SerializeAsString();
    if (weight) head += FieldHeader(onnx::TensorProto::kRawDataFieldNumber, bytes.view.size());
    Append(FieldHeader(onnx::GraphProto::kInitializerFieldNumber, head.size() + bytes.view.size()) +
               head,
           initializers);
    if (weight) Append(bytes, initializers);
  }
  for (const auto& [tensor, bytes] : weights) tensor->set_raw_data(bytes.view);
  proto.mutable_graph()->clear_initializer();
  const std::string graph = proto.graph().SerializeAsString();
  proto.clear_graph();

  std::vector<FilePart> parts;
  Append(proto.SerializeAsString() +
             FieldHeader(onnx::ModelProto::kGraphFieldNumber, graph.size() + EndOf(initializers)) +
             graph,
         parts);
  for (FilePart& part : initializers) Append(std::move(part.bytes), parts);
  return parts;
}

}  // namespace

std::string ExportedModel::JoinProto() const {
  std::string joined;
  joined.reserve(EndOf(proto));
  for (const FilePart& part : proto) joined += part.bytes.view;
  return joined;
}

absl::StatusOr<ExportedModel> ExportModel(const ExportableModel& model,
                                          const std::optional<std::string>& data_location) {
  ExportedModel exported;
  absl::flat_hash_map<onnx::TensorProto*, SharedBytes> weights;
  int64_t size = 0;
  const auto sink = [&](const SharedBytes& bytes, onnx::TensorProto& tensor) {
    const int64_t length = std::ssize(bytes.view);
    if (!data_location) {
      weights[&tensor] = bytes;
      size += length;
      return;
    }
    const int64_t alignment = length >= 16 * kPageBytes ? kPageBytes : kCacheLineBytes;
    const int64_t offset = (EndOf(exported.external) + alignment - 1) / alignment * alignment;
    ReferToExternalData(*data_location, offset, length, tensor);
    exported.external.push_back({offset, bytes});
  };
  onnx::ModelProto proto;
  BuildModelProto(model, sink, proto);
  size += static_cast<int64_t>(proto.ByteSizeLong());
  if (size > kMaxInlineModelBytes) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the optimised model takes ", size, " bytes, which is too many without external data"));
  }
  exported.proto = Serialize(proto, std::move(weights));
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
