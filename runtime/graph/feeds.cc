#include "runtime/graph/feeds.h"

#include <algorithm>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace clusterjit {
namespace {

using Kind = ValueType::Kind;
using SequencePtr = std::shared_ptr<const Sequence>;

std::string Declared(const ValueType& type) {
  std::string text(type.dtype == DType::kUnknown ? "a tensor " : DTypeName(type.dtype));
  if (!type.shape) return text;
  const auto append = [](std::string* out, const DeclaredDim& dim) {
    absl::StrAppend(out, dim.extent >= 0    ? absl::StrCat(dim.extent)
                         : dim.name.empty() ? "?"
                                            : dim.name);
  };
  return absl::StrCat(text, "[", absl::StrJoin(*type.shape, ",", append), "]");
}

absl::Status CheckTensor(const ValueType& type, const Tensor& tensor, bool check_shape) {
  const auto mismatch = [&](std::string_view what) {
    return absl::InvalidArgumentError(absl::StrCat("has the wrong ", what, ": the model takes ",
                                                   Declared(type), ", got ", tensor.TypeString()));
  };
  if (!tensor.present() || (type.dtype != DType::kUnknown && type.dtype != tensor.dtype())) {
    return mismatch("type");
  }
  // Exporters write no dimensions for an unknown rank too, so ONNX Runtime checks no scalar's.
  if (!check_shape || !type.shape || type.shape->empty()) return absl::OkStatus();
  if (type.shape->size() != tensor.rank()) return mismatch("rank");
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    const int64_t extent = (*type.shape)[axis].extent;
    if (extent >= 0 && extent != tensor.shape()[axis]) return mismatch("shape");
  }
  return absl::OkStatus();
}

absl::Status CheckMap(const ValueType& type, const Map& map) {
  if (map.keys.size() != map.values.size()) {
    return absl::InvalidArgumentError("is a map with unequal numbers of keys and values");
  }
  if (map.keys.size() == 0) return absl::OkStatus();
  ABSL_RETURN_IF_ERROR(CheckTensor({.dtype = type.key_dtype}, map.keys, /*check_shape=*/false));
  return CheckTensor({.dtype = type.dtype}, map.values, /*check_shape=*/false);
}

absl::Status CheckValue(const ValueType& type, const Datum& value) {
  const auto is = [&](Kind kind) { return type.kind == kind || type.kind == Kind::kUnknown; };
  if (const auto* tensor = std::get_if<Tensor>(&value); tensor != nullptr && is(Kind::kTensor)) {
    return CheckTensor(type, *tensor, /*check_shape=*/true);
  }
  if (const auto* map = std::get_if<Map>(&value); map != nullptr && is(Kind::kMap)) {
    return CheckMap(type, *map);
  }
  const auto* sequence = std::get_if<SequencePtr>(&value);
  if (sequence != nullptr && *sequence && is(Kind::kSequence)) {
    // Models often declare the shape of just one of a sequence's elements.
    for (const Datum& element : (*sequence)->elements) {
      if (const auto* tensor = std::get_if<Tensor>(&element)) {
        ABSL_RETURN_IF_ERROR(CheckTensor(type, *tensor, /*check_shape=*/false));
      } else if (const auto* map = std::get_if<Map>(&element)) {
        ABSL_RETURN_IF_ERROR(CheckMap(type, *map));
      }
    }
    return absl::OkStatus();
  }
  if (std::holds_alternative<std::monostate>(value)) {
    return type.is_optional ? absl::OkStatus() : absl::InvalidArgumentError("is missing");
  }
  return absl::InvalidArgumentError(absl::StrCat("has the wrong type: the model takes ",
                                                 type.kind == Kind::kSequence ? "a sequence"
                                                 : type.kind == Kind::kMap    ? "a map"
                                                                              : Declared(type)));
}

// Lets `change` replace each tensor in `value`.
template <typename Change>
absl::Status ChangeTensors(Datum& value, const Change& change) {
  if (auto* tensor = std::get_if<Tensor>(&value)) return change(*tensor);
  if (auto* map = std::get_if<Map>(&value)) {
    ABSL_RETURN_IF_ERROR(change(map->keys));
    return change(map->values);
  }
  if (auto* sequence = std::get_if<SequencePtr>(&value); sequence != nullptr && *sequence) {
    const auto copy = std::make_shared<Sequence>(**sequence);
    *sequence = copy;
    for (Datum& element : copy->elements) ABSL_RETURN_IF_ERROR(ChangeTensors(element, change));
  }
  return absl::OkStatus();
}

bool IsAligned(const Tensor& tensor) {
  const uintptr_t mask = std::max(ByteSize(tensor.dtype()), 1) - 1;
  return (reinterpret_cast<uintptr_t>(tensor.data()) & mask) == 0;
}

}  // namespace

absl::Status CheckInput(const ValueSpec& spec, const Datum& value) {
  absl::Status status = CheckValue(spec.type, value);
  if (status.ok()) return status;
  return absl::InvalidArgumentError(absl::StrCat("input '", spec.name, "' ", status.message()));
}

bool IsAligned(const Datum& value) {
  if (const auto* tensor = std::get_if<Tensor>(&value)) return IsAligned(*tensor);
  if (const auto* map = std::get_if<Map>(&value)) {
    return IsAligned(map->keys) && IsAligned(map->values);
  }
  const auto* sequence = std::get_if<SequencePtr>(&value);
  return sequence == nullptr || !*sequence ||
         std::ranges::all_of((*sequence)->elements, [](const Datum& e) { return IsAligned(e); });
}

absl::StatusOr<Datum> Align(const Datum& value) {
  Datum copy = value;
  ABSL_RETURN_IF_ERROR(ChangeTensors(copy, [](Tensor& tensor) -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(tensor, tensor.Aligned());
    return absl::OkStatus();
  }));
  return copy;
}

absl::Status MakeUnshared(Datum& value) {
  return ChangeTensors(value, [](Tensor& tensor) -> absl::Status {
    if (!tensor.present() || tensor.owner().use_count() == 1) return absl::OkStatus();
    ABSL_ASSIGN_OR_RETURN(tensor, tensor.Clone());
    return absl::OkStatus();
  });
}

}  // namespace clusterjit
