#include "frontend/ops/shared/eager_tensors.h"

#include <cstring>

#include "ir/half.h"

namespace clusterjit {
namespace {

// A tensor seen as [outer, axis, inner].
struct AxisView {
  int64_t outer = 1;
  int64_t inner = 1;
};

AxisView ViewAround(const Extents& shape, int64_t axis) {
  AxisView view;
  for (int64_t i = 0; i < axis; ++i) view.outer *= shape[i];
  for (int64_t i = axis + 1; i < std::ssize(shape); ++i) view.inner *= shape[i];
  if (view.inner == 0) view.outer = 0;
  return view;
}

absl::StatusOr<Tensor> AllocateWithExtent(const Tensor& like, int64_t axis, int64_t extent) {
  Extents shape = like.shape();
  shape[axis] = extent;
  return Tensor::Allocate(like.dtype(), shape);
}

}  // namespace

void CopyElements(const Tensor& from, int64_t from_offset, Tensor& to, int64_t to_offset,
                  int64_t count) {
  if (count == 0) return;
  if (from.dtype() == DType::kString) {
    std::copy_n(from.data<std::string>() + from_offset, count,
                to.mutable_data<std::string>() + to_offset);
    return;
  }
  const int64_t width = ByteSize(from.dtype());
  std::memcpy(to.mutable_data<char>() + to_offset * width, from.data<char>() + from_offset * width,
              count * width);
}

absl::StatusOr<Tensor> ZeroTensor(DType dtype, Extents shape) {
  ABSL_ASSIGN_OR_RETURN(Tensor result, Tensor::Allocate(dtype, std::move(shape)));
  if (dtype != DType::kString) std::memset(result.mutable_data(), 0, result.bytes());
  return result;
}

absl::StatusOr<Tensor> TakePositions(const Tensor& x, int64_t axis,
                                     absl::Span<const int64_t> positions) {
  ABSL_ASSIGN_OR_RETURN(Tensor result, AllocateWithExtent(x, axis, std::ssize(positions)));
  if (result.size() == 0) return result;
  const auto [outer, inner] = ViewAround(x.shape(), axis);
  int64_t written = 0;
  for (int64_t i = 0; i < outer; ++i) {
    for (int64_t position : positions) {
      CopyElements(x, (i * x.shape()[axis] + position) * inner, result, written, inner);
      written += inner;
    }
  }
  return result;
}

absl::StatusOr<Tensor> SliceTensor(const Tensor& x, int64_t axis, int64_t start, int64_t size) {
  ABSL_ASSIGN_OR_RETURN(Tensor result, AllocateWithExtent(x, axis, size));
  if (result.size() == 0) return result;
  const auto [outer, inner] = ViewAround(x.shape(), axis);
  for (int64_t i = 0; i < outer; ++i) {
    CopyElements(x, (i * x.shape()[axis] + start) * inner, result, i * size * inner, size * inner);
  }
  return result;
}

absl::StatusOr<Tensor> TensorAt(const Tensor& x, int64_t axis, int64_t position) {
  ABSL_ASSIGN_OR_RETURN(const Tensor slice, SliceTensor(x, axis, position, 1));
  Extents shape = x.shape();
  shape.erase(shape.begin() + axis);
  return slice.Reshaped(shape);
}

absl::StatusOr<Tensor> ConcatTensors(const std::vector<Tensor>& parts, int64_t axis) {
  const Tensor& first = parts.front();
  ABSL_ASSIGN_OR_RETURN(axis, NormalizeAxis(axis, first.rank()));
  int64_t extent = 0;
  for (const Tensor& part : parts) {
    bool fits = part.dtype() == first.dtype() && part.rank() == first.rank();
    for (int i = 0; fits && i < first.rank(); ++i) {
      fits = i == axis || part.shape()[i] == first.shape()[i];
    }
    CLUSTERJIT_REQUIRE(fits && !__builtin_add_overflow(extent, part.shape()[axis], &extent),
                       "cannot join ", first.TypeString(), " and ", part.TypeString());
  }
  ABSL_ASSIGN_OR_RETURN(Tensor result, AllocateWithExtent(first, axis, extent));
  if (result.size() == 0) return result;
  const auto [outer, inner] = ViewAround(first.shape(), axis);
  int64_t written = 0;
  for (int64_t i = 0; i < outer; ++i) {
    for (const Tensor& part : parts) {
      const int64_t count = part.shape()[axis] * inner;
      CopyElements(part, i * count, result, written, count);
      written += count;
    }
  }
  return result;
}

absl::StatusOr<Tensor> StackTensors(std::vector<Tensor> parts, int64_t axis) {
  const Tensor first = parts.front();
  ABSL_ASSIGN_OR_RETURN(axis, NormalizeAxis(axis, first.rank() + 1));
  Extents shape = first.shape();
  shape.insert(shape.begin() + axis, 1);
  for (Tensor& part : parts) {
    CLUSTERJIT_REQUIRE(part.shape() == first.shape(), "cannot stack ", first.TypeString(), " and ",
                       part.TypeString());
    part = part.Reshaped(shape);
  }
  return ConcatTensors(parts, axis);
}

absl::StatusOr<Tensor> TensorFromDoubles(DType dtype, Extents shape,
                                         const std::function<double()>& next) {
  CLUSTERJIT_REQUIRE(IsNumeric(dtype), "cannot make numbers of type ", DTypeName(dtype));
  ABSL_ASSIGN_OR_RETURN(Tensor result, Tensor::Allocate(dtype, std::move(shape)));
  const int64_t width = ByteSize(dtype);
  for (int64_t i = 0; i < result.size(); ++i) {
    const double value = next();
    if (dtype == DType::kF64) {
      result.mutable_data<double>()[i] = value;
    } else if (dtype == DType::kF32) {
      result.mutable_data<float>()[i] = static_cast<float>(value);
    } else if (IsHalf(dtype)) {
      const auto round = dtype == DType::kF16 ? FloatToF16 : FloatToBF16;
      result.mutable_data<uint16_t>()[i] = round(static_cast<float>(value));
    } else {
      const auto whole = static_cast<int64_t>(value);  // Its low bytes come first.
      std::memcpy(result.mutable_data<char>() + i * width, &whole, width);
    }
  }
  return result;
}

absl::StatusOr<Tensor> ExpectTensor(const Datum& datum, std::string_view what) {
  const Tensor* tensor = std::get_if<Tensor>(&datum);
  CLUSTERJIT_REQUIRE(tensor != nullptr && tensor->present(), what, " must be a tensor");
  return tensor->Aligned();
}

absl::StatusOr<Tensor> ExpectNumbers(const Datum& datum, std::string_view what) {
  ABSL_ASSIGN_OR_RETURN(Tensor tensor, ExpectTensor(datum, what));
  CLUSTERJIT_REQUIRE(IsNumeric(tensor.dtype()), what, " must hold numbers, but is ",
                     tensor.TypeString());
  return tensor;
}

absl::StatusOr<Tensor> ExpectOneNumber(const Datum& datum, std::string_view what) {
  ABSL_ASSIGN_OR_RETURN(Tensor tensor, ExpectNumbers(datum, what));
  CLUSTERJIT_REQUIRE(tensor.size() == 1, what, " must have one element, but is ",
                     tensor.TypeString());
  return tensor;
}

absl::StatusOr<Tensor> ExpectStrings(const Datum& datum, std::string_view what) {
  ABSL_ASSIGN_OR_RETURN(Tensor tensor, ExpectTensor(datum, what));
  CLUSTERJIT_REQUIRE(tensor.dtype() == DType::kString, what, " must hold strings, but is ",
                     tensor.TypeString());
  return tensor;
}

absl::Status SetTensorOutput(EagerContext& c, int i, absl::StatusOr<Tensor> tensor) {
  ABSL_RETURN_IF_ERROR(tensor.status());
  c.SetOutput(i, *std::move(tensor));
  return absl::OkStatus();
}

ValueType TensorType(DType dtype) { return {.kind = ValueType::Kind::kTensor, .dtype = dtype}; }

ValueType TensorType(DType dtype, const Extents& shape) {
  ValueType type = TensorType(dtype);
  type.shape.emplace();
  for (int64_t extent : shape) type.shape->push_back({.extent = extent});
  return type;
}

ValueType TensorTypeLike(DType dtype, const ValueType& like) {
  ValueType type = TensorType(dtype);
  type.shape = like.shape;
  return type;
}

ValueType TensorTypeOfRank(DType dtype, const ValueType& like) {
  return like.shape ? TensorType(dtype, Extents(like.shape->size(), -1)) : TensorType(dtype);
}

}  // namespace clusterjit
