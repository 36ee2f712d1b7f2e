#ifndef CLUSTERJIT_IR_GRAPH_UTILITIES_VALUE_TYPES_H_
#define CLUSTERJIT_IR_GRAPH_UTILITIES_VALUE_TYPES_H_

#include <optional>

#include "ir/graph.h"
#include "ir/tensor.h"

namespace clusterjit {

inline ValueType ValueTypeOf(const Tensor& tensor) {
  std::vector<DeclaredDim> shape;
  for (const int64_t extent : tensor.shape()) shape.push_back({extent});
  return {.kind = ValueType::Kind::kTensor, .dtype = tensor.dtype(), .shape = std::move(shape)};
}

// Null unless the type is a tensor's, and all of its extents are fixed.
inline std::optional<Extents> FixedExtents(const ValueType& type) {
  if (type.kind != ValueType::Kind::kTensor || !type.shape) return std::nullopt;
  Extents extents;
  for (const DeclaredDim& dim : *type.shape) extents.push_back(dim.extent);
  if (!CountElements(extents).ok()) return std::nullopt;
  return extents;
}

inline std::optional<int64_t> FixedSize(const ValueType& type) {
  const std::optional<Extents> extents = FixedExtents(type);
  return extents ? std::optional(*CountElements(*extents)) : std::nullopt;
}

// Takes from `other` whatever `type` leaves open.
inline void FillIn(ValueType& type, const ValueType& other) {
  if (type.kind == ValueType::Kind::kUnknown) type.kind = other.kind;
  if (type.kind != other.kind) return;
  type.is_optional |= other.is_optional;
  if (type.dtype == DType::kUnknown) type.dtype = other.dtype;
  if (type.key_dtype == DType::kUnknown) type.key_dtype = other.key_dtype;
  if (!type.shape) type.shape = other.shape;
  if (!type.shape || !other.shape || type.shape->size() != other.shape->size()) return;
  for (size_t axis = 0; axis < type.shape->size(); ++axis) {
    DeclaredDim& dim = (*type.shape)[axis];
    if (dim.extent < 0 && dim.name.empty()) dim = (*other.shape)[axis];
  }
}

}  // namespace clusterjit

#endif  // CLUSTERJIT_IR_GRAPH_UTILITIES_VALUE_TYPES_H_
