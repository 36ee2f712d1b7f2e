#include "frontend/loading/split_model.h"

#include <cstdint>
#include <optional>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "frontend/loading/limits.h"

namespace clusterjit {
namespace {

// Shorter fields are left to protobuf.
constexpr size_t kLargeField = 1024;

enum class WireType : uint8_t { kVarint = 0, kFixed64 = 1, kBytes = 2, kFixed32 = 5 };
enum class Part : uint8_t { kModel, kFunction, kGraph, kNode, kAttribute, kTensor, kRawData };

// The fields of onnx.proto that lead to a tensor's data.
struct Route {
  Part parent;
  uint64_t field;
  Part child;
};
constexpr Route kRoutes[] = {
    {Part::kModel, 7, Part::kGraph},      {Part::kModel, 25, Part::kFunction},
    {Part::kFunction, 7, Part::kNode},    {Part::kGraph, 1, Part::kNode},
    {Part::kGraph, 5, Part::kTensor},     {Part::kNode, 5, Part::kAttribute},
    {Part::kAttribute, 5, Part::kTensor}, {Part::kAttribute, 6, Part::kGraph},
    {Part::kTensor, 9, Part::kRawData},
};
constexpr uint64_t kExternalDataField = 13;
constexpr uint64_t kKeyField = 1;
constexpr uint64_t kValueField = 2;

std::optional<Part> ChildOf(Part parent, uint64_t field) {
  for (const Route& route : kRoutes) {
    if (route.parent == parent && route.field == field) return route.child;
  }
  return std::nullopt;
}

absl::Status Malformed() { return absl::InvalidArgumentError("it is not an ONNX model"); }
absl::Status Truncated() {
  return absl::InvalidArgumentError("it is truncated, or not an ONNX model");
}

absl::StatusOr<uint64_t> TakeVarint(std::string_view& bytes) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    if (bytes.empty()) return Truncated();
    const uint8_t byte = bytes.front();
    bytes.remove_prefix(1);
    value |= uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) return value;
  }
  return Malformed();
}

// Takes a field's value. The result is empty for a varint.
absl::StatusOr<std::string_view> TakePayload(std::string_view& bytes, uint64_t tag) {
  const auto type = static_cast<WireType>(tag & 7);
  uint64_t size = type == WireType::kFixed64 ? 8 : 4;
  if (type == WireType::kVarint || type == WireType::kBytes) {
    ABSL_ASSIGN_OR_RETURN(size, TakeVarint(bytes));
    if (type == WireType::kVarint) size = 0;
  } else if (type != WireType::kFixed64 && type != WireType::kFixed32) {
    return Malformed();
  }
  if (size > bytes.size()) return Truncated();
  const std::string_view payload = bytes.substr(0, size);
  bytes.remove_prefix(size);
  return payload;
}

void AppendVarint(uint64_t value, std::string& out) {
  for (; value >= 0x80; value >>= 7) out.push_back(static_cast<char>(value | 0x80));
  out.push_back(static_cast<char>(value));
}

void AppendField(uint64_t field, std::string_view payload, std::string& out) {
  AppendVarint(field << 3 | static_cast<uint64_t>(WireType::kBytes), out);
  AppendVarint(payload.size(), out);
  out.append(payload);
}

// Looks inside fields of at least `large` bytes. `depth` counts the enclosing subgraphs.
absl::StatusOr<std::string> Split(std::string_view bytes, Part part, int depth, size_t large,
                                  std::vector<std::string_view>& raw_data) {
  ABSL_RETURN_IF_ERROR(limits::kSubgraphDepth.Check(depth));
  std::string out;
  while (!bytes.empty()) {
    const char* start = bytes.data();
    ABSL_ASSIGN_OR_RETURN(const uint64_t tag, TakeVarint(bytes));
    const uint64_t field = tag >> 3;
    if (field == 0) return Malformed();
    ABSL_ASSIGN_OR_RETURN(const std::string_view payload, TakePayload(bytes, tag));
    const std::optional<Part> child = payload.size() < large ? std::nullopt : ChildOf(part, field);
    if (!child) {
      out.append(start, bytes.data());
    } else if (child == Part::kRawData) {
      std::string entry;
      AppendField(kKeyField, kRawDataKey, entry);
      AppendField(kValueField, absl::StrCat(raw_data.size()), entry);
      AppendField(kExternalDataField, entry, out);
      raw_data.push_back(payload);
    } else {
      const bool is_subgraph = part == Part::kAttribute && child == Part::kGraph;
      ABSL_ASSIGN_OR_RETURN(const std::string inner,
                            Split(payload, *child, depth + is_subgraph, large, raw_data));
      AppendField(field, inner, out);
    }
  }
  return out;
}

}  // namespace

absl::StatusOr<SplitModel> SplitOffRawData(std::string_view model) {
  SplitModel split;
  ABSL_ASSIGN_OR_RETURN(split.structure,
                        Split(model, Part::kModel, 0, kLargeField, split.raw_data));
  return split;
}

absl::Status ExplainUnparsable(std::string_view model) {
  std::vector<std::string_view> raw_data;
  ABSL_RETURN_IF_ERROR(Split(model, Part::kModel, 0, /*large=*/1, raw_data).status());
  return InvalidModel("it is damaged, or not an ONNX model");
}

}  // namespace clusterjit
