#include "hosts/c/values.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <utility>

#include "hosts/c/boundary.h"

namespace clusterjit::c {
namespace {

using SequencePtr = std::shared_ptr<const Sequence>;

// Well above any real rank; it keeps a field that was never set from being trusted.
constexpr int32_t kMaxRank = 1024;

template <typename... Parts>
absl::Status Refuse(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

absl::StatusOr<Tensor> ReadTensor(const clusterjit_value& value) {
  ABSL_ASSIGN_OR_RETURN(TensorType type, ReadType(value.type, value.shape, value.rank));
  Tensor tensor = Tensor::Borrow(type.dtype, std::move(type.shape), value.data);
  if (value.data == nullptr && tensor.size() > 0) return Refuse("has no data");
  if (type.dtype != DType::kString) return tensor;
  ABSL_ASSIGN_OR_RETURN(tensor, Tensor::Allocate(DType::kString, tensor.shape()));
  const auto* strings = static_cast<const clusterjit_string*>(value.data);
  for (int64_t i = 0; i < tensor.size(); ++i) {
    ABSL_ASSIGN_OR_RETURN(tensor.mutable_data<std::string>()[i],
                          ReadBytes(strings[i].data, strings[i].size, "has a string that"));
  }
  return tensor;
}

absl::StatusOr<absl::Span<const clusterjit_value>> ReadList(const clusterjit_value& value) {
  if (value.rank != 1 || value.shape == nullptr || value.shape[0] < 0) {
    return Refuse("is a sequence or map, so it needs a shape of rank 1");
  }
  if (value.data == nullptr && value.shape[0] > 0) return Refuse("has no data");
  return absl::MakeConstSpan(static_cast<const clusterjit_value*>(value.data), value.shape[0]);
}

absl::StatusOr<Datum> ReadTensorOrMap(const clusterjit_value& value) {
  if (value.type != CLUSTERJIT_MAP) return ReadTensor(value);
  ABSL_ASSIGN_OR_RETURN(const auto parts, ReadList(value));
  if (parts.size() != 2) return Refuse("is a map, so it needs the shape {2}: keys and values");
  Map map;
  ABSL_ASSIGN_OR_RETURN(map.keys, ReadTensor(parts[0]));
  ABSL_ASSIGN_OR_RETURN(map.values, ReadTensor(parts[1]));
  return map;
}

}  // namespace

absl::StatusOr<TensorType> ReadType(int32_t type, const int64_t* shape, int32_t rank) {
  const DType dtype = DTypeFromOnnx(type).value_or(DType::kUnknown);
  if (dtype == DType::kUnknown) return Refuse("has the unsupported element type ", type);
  if (rank < 0 || rank > kMaxRank) return Refuse("has the rank ", rank);
  if (rank > 0 && shape == nullptr) return Refuse("has no shape");
  TensorType read{dtype, Extents(shape, shape + rank)};
  const absl::StatusOr<int64_t> count = CountElements(read.shape);
  if (!count.ok()) return Refuse("has a bad shape: ", count.status().message());
  if (*count > INT64_MAX / std::max(ByteSize(dtype), 1)) return Refuse("is too large");
  return read;
}

absl::StatusOr<Datum> ReadValue(const clusterjit_value& value) {
  if (value.type == CLUSTERJIT_NONE) return Datum();
  if (value.type != CLUSTERJIT_SEQUENCE) return ReadTensorOrMap(value);
  ABSL_ASSIGN_OR_RETURN(const auto elements, ReadList(value));
  auto sequence = std::make_shared<Sequence>();
  for (const clusterjit_value& element : elements) {
    ABSL_ASSIGN_OR_RETURN(sequence->elements.emplace_back(), ReadTensorOrMap(element));
  }
  return SequencePtr(std::move(sequence));
}

clusterjit_value Viewer::View(const Tensor& tensor) {
  clusterjit_value view{static_cast<int32_t>(tensor.dtype()), tensor.rank(), tensor.shape().data(),
                        const_cast<void*>(tensor.data())};
  if (tensor.dtype() != DType::kString) return view;
  std::vector<clusterjit_string>& strings = strings_.emplace_front();
  for (const std::string& text : absl::MakeSpan(tensor.data<std::string>(), tensor.size())) {
    strings.push_back({text.c_str(), text.size()});
  }
  view.data = strings.data();
  return view;
}

clusterjit_value Viewer::View(const Datum& datum) {
  if (const auto* tensor = std::get_if<Tensor>(&datum)) return View(*tensor);
  if (std::holds_alternative<std::monostate>(datum)) return {};
  std::vector<clusterjit_value>& list = lists_.emplace_front();
  const auto* map = std::get_if<Map>(&datum);
  if (map != nullptr) {
    list = {View(map->keys), View(map->values)};
  } else {
    for (const Datum& element : std::get<SequencePtr>(datum)->elements)
      list.push_back(View(element));
  }
  return {map != nullptr ? CLUSTERJIT_MAP : CLUSTERJIT_SEQUENCE, 1,
          &lengths_.emplace_front(std::ssize(list)), list.data()};
}

void ValueInfos::Add(const std::string& name, const ValueType& type, bool has_default) {
  Entry& entry = entries_.emplace_front(name, type);
  if (entry.type.shape) {
    for (const DeclaredDim& dim : *entry.type.shape) {
      entry.shape.push_back(dim.extent);
      entry.dimension_names.push_back(dim.name.c_str());
    }
  }
  const auto element_type = static_cast<int32_t>(type.dtype);
  entry.info = {.name = entry.name.c_str(),
                .type = type.kind == ValueType::Kind::kSequence ? CLUSTERJIT_SEQUENCE
                        : type.kind == ValueType::Kind::kMap    ? CLUSTERJIT_MAP
                                                                : element_type,
                .element_type = element_type,
                .key_type = static_cast<int32_t>(type.key_dtype),
                .is_optional = type.is_optional || has_default,
                .rank = type.shape ? static_cast<int32_t>(entry.shape.size()) : -1,
                .shape = entry.shape.data(),
                .dimension_names = entry.dimension_names.data()};
  all_.push_back(&entry.info);
}

}  // namespace clusterjit::c
