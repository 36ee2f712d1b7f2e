#include "frontend/ops/shared/numeric.h"

#include <algorithm>
#include <numeric>

namespace clusterjit {

using prim::Reducer;

Axes AxisRange(int64_t first, int64_t end) {
  Axes axes(std::max<int64_t>(end - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Shape DimRange(Value x, int64_t first, int64_t end) {
  Shape dims;
  for (int64_t axis = first; axis < end; ++axis) dims.push_back(x.dim(axis));
  return dims;
}

Value Filled(Builder& builder, DType dtype, const Shape& shape, double value) {
  return BroadcastTo(builder.Scalar(dtype, value), shape);
}

Value DimLike(Value like, const Dim& dim) {
  return Convert(like.builder().DimValue(dim), like.dtype());
}

Value AlignAt(Value x, int64_t axis, int64_t rank) {
  const int64_t ones = std::max<int64_t>(rank - axis - x.rank(), 0);
  return Reshape(x, Joined(x.shape(), Shape(ones, 1)));
}

Value Reverse(Value x, int64_t axis) {
  return SliceAxis(x, axis, x.dim(axis) - 1, x.dim(axis), -1);
}

Value Widen(Value x) { return x && IsHalf(x.dtype()) ? Convert(x, DType::kF32) : x; }

Value AsReal(Value x) { return IsInteger(x.dtype()) ? Convert(x, DType::kF64) : x; }

Value Scaled(Value x, double factor) {
  return factor == 1 ? x : Convert(AsReal(x) * factor, x.dtype());
}

Value ResizeAxis(Value x, int64_t axis, const Dim& extent, double fill) {
  if (!x.builder().status().ok()) return x;
  const Shape none(x.rank(), 0);
  Shape after = none;
  after[axis] = extent - x.dim(axis);
  return Pad(x, x.builder().Scalar(x.dtype(), fill), none, after);
}

Value SumOver(Value x, const Axes& axes) { return Reduce(x, Reducer::kSum, axes, true); }

Value MeanOver(Value x, const Axes& axes) {
  Dim count = 1;
  for (const int64_t axis : axes) count *= x.dim(axis);
  return SumOver(x, axes) / DimLike(x, count);
}

Value Softmax(Value x, const Axes& axes) {
  const Value exponentials = Exp(x - Reduce(x, Reducer::kMax, axes, true));
  return exponentials * (1 / SumOver(exponentials, axes));
}

Value LogSoftmax(Value x, const Axes& axes) {
  const Value shifted = x - Reduce(x, Reducer::kMax, axes, true);
  // The maximum's power, 1, stays out of the sum, where it would round away a small remainder.
  const Value is_largest = Eq(shifted, 0);
  const Value ties = SumOver(Convert(is_largest, x.dtype()), axes) - 1;
  return shifted -
         Unary(prim::Op::kLog1p, SumOver(Select(is_largest, 0, Exp(shifted)), axes) + ties);
}

Value ArgExtreme(Value x, Reducer reducer, int64_t axis, bool last) {
  Builder& builder = x.builder();
  Value found = Eq(x, Reduce(x, reducer, {axis}, true));
  if (IsFloat(x.dtype())) found = Or(found, Ne(x, x));
  const Value positions =
      Select(found, builder.Iota(x.shape(), axis), builder.DimValue(last ? -1 : x.dim(axis)));
  return Reduce(positions, last ? Reducer::kMax : Reducer::kMin, {axis}, true);
}

Dim MatMulFlops(const OpContext& c) { return PerOutputElement(2)(c) * c.input(0).dim(-1); }

absl::Status RequireFloat(Value x, std::string_view name) {
  CLUSTERJIT_REQUIRE(!x || IsFloat(x.dtype()), name, " must hold floats, not ",
                     DTypeName(x.dtype()));
  return absl::OkStatus();
}

absl::Status RequireRank(Value x, int rank, std::string_view name) {
  CLUSTERJIT_REQUIRE(!x || x.rank() == rank, name, " must have rank ", rank, ", but has shape ",
                     ToString(x.shape()));
  return absl::OkStatus();
}

absl::Status RequireMinRank(Value x, int rank, std::string_view name) {
  CLUSTERJIT_REQUIRE(!x || x.rank() >= rank, name, " must have rank ", rank,
                     " or more, but has shape ", ToString(x.shape()));
  return absl::OkStatus();
}

absl::Status RequireShape(Value x, const Shape& shape, std::string_view name) {
  if (!x) return absl::OkStatus();
  const auto equal = [&](const Dim& a, const Dim& b) {
    return x.builder().env().ExpectEqual(a, b);
  };
  CLUSTERJIT_REQUIRE(std::ranges::equal(x.shape(), shape, equal), name, " must have shape ",
                     ToString(shape), ", not ", ToString(x.shape()));
  return absl::OkStatus();
}

absl::StatusOr<Dim> OnlyDim(Value x, std::string_view name) {
  CLUSTERJIT_REQUIRE(IsInteger(x.dtype()), name, " must be an integer, not ", DTypeName(x.dtype()));
  ABSL_RETURN_IF_ERROR(ReadScalar(x, name).status());
  ABSL_ASSIGN_OR_RETURN(const std::vector<Dim> dims, x.builder().AsDims(x));
  return dims.at(0);
}

absl::StatusOr<int64_t> OnlyInt(Value x, std::string_view name) {
  ABSL_ASSIGN_OR_RETURN(const Dim dim, OnlyDim(x, name));
  return FixedExtent(x.builder().env(), dim, name);
}

absl::StatusOr<int64_t> FixedExtent(ShapeEnv& env, const Dim& dim, std::string_view name) {
  if (const std::optional<int64_t> extent = env.Specialize(dim)) return *extent;
  return absl::FailedPreconditionError(absl::StrCat(name, " is not known before a run"));
}

}  // namespace clusterjit
