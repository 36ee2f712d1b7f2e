#include "frontend/ops/shared/extents.h"

#include <cmath>
#include <numeric>

namespace clusterjit {
namespace {

// A guard that keeps an extent below this would serve hardly any inputs.
constexpr int64_t kFewElements = 16;

absl::Status CheckIntegerList(Value value, std::string_view what) {
  CLUSTERJIT_REQUIRE(value, "'", what, "' is missing");
  const bool is_list = value.rank() <= 1 || (value.rank() == 2 && value.dim(0) == 1);
  CLUSTERJIT_REQUIRE(IsInteger(value.dtype()) && is_list, "'", what,
                     "' must be a vector of integers, not ", value.type().ToString());
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Shape> ReadDims(Value value, std::string_view what) {
  ABSL_RETURN_IF_ERROR(CheckIntegerList(value, what));
  return value.builder().AsDims(value);
}

absl::StatusOr<Axes> ReadInts(Value value, std::string_view what) {
  ABSL_RETURN_IF_ERROR(CheckIntegerList(value, what));
  return value.builder().AsInts(value);
}

absl::StatusOr<Shape> ReadDimsOrAttribute(const OpContext& c, int input, std::string_view name) {
  if (c.input(input)) return ReadDims(c.input(input), name);
  return ToShape(c.Ints(name));
}

absl::StatusOr<Axes> ReadIntsOrAttribute(const OpContext& c, int input, std::string_view name) {
  if (c.input(input)) return ReadInts(c.input(input), name);
  return c.Ints(name);
}

absl::StatusOr<Value> ReadScalar(Value value, std::string_view what) {
  CLUSTERJIT_REQUIRE(value.builder().env().ExpectEqual(Product(value.shape()), 1), "'", what,
                     "' must have one element, but is ", value.type().ToString());
  return Reshape(value, {});
}

absl::StatusOr<std::optional<Dim>> ReadWholeNumber(Value scalar) {
  Builder& builder = scalar.builder();
  if (IsInteger(scalar.dtype())) {
    ABSL_ASSIGN_OR_RETURN(const Shape dims, builder.AsDims(scalar));
    return dims[0];
  }
  CLUSTERJIT_REQUIRE(IsFloat(scalar.dtype()), "expected a number, not ", scalar.type().ToString());
  const prim::Instruction& source = builder.instruction(scalar.id());
  const bool is_exact_cast = source.op == prim::Op::kConvert && !IsHalf(scalar.dtype());
  if (is_exact_cast || source.op == prim::Op::kReshape) {
    const Value operand(&builder, source.operands[0]);
    if (!is_exact_cast || IsInteger(operand.dtype())) return ReadWholeNumber(operand);
  }
  const std::optional<Tensor> constant = builder.PeekConstant(scalar);
  if (!constant) return std::nullopt;
  const double number = constant->DoubleAt(0);
  if (std::abs(number) > 0x1p53 || number != std::floor(number)) return std::nullopt;
  return Dim(static_cast<int64_t>(number));
}

absl::Status CheckExtents(ShapeEnv& env, const Shape& shape) {
  Extents examples;
  for (const Dim& extent : shape) examples.push_back(env.Example(extent).value_or(1));
  ABSL_RETURN_IF_ERROR(CountElements(examples).status());
  for (const Dim& extent : shape) {
    CLUSTERJIT_REQUIRE(env.AtMost(0, extent), "shape ", ToString(shape), " is negative");
  }
  return absl::OkStatus();
}

Dim LimitTo(ShapeEnv& env, const Dim& bound, const Dim& extent) {
  if (ProvablyAtMost(bound, extent)) return bound;
  if (ProvablyAtMost(extent, bound)) return extent;
  if (bound.is_constant() && bound.constant() > kFewElements) {
    return env.AtMost(extent, bound) ? extent : bound;
  }
  if (bound.is_constant() && env.Example(extent).value_or(kFewElements) < bound.constant()) {
    return Min(bound, extent);
  }
  if (env.AtMost(bound, extent)) return bound;
  // Inference takes open extents to be large, but one that cuts a table of fixed size, such as of
  // positions, is meant to fit it.
  return extent.is_constant() && !env.Example(bound) ? bound : extent;
}

Dim AtLeastZero(ShapeEnv& env, const Dim& value) {
  if (env.Example(value).value_or(0) < 0) return Max(value, 0);
  return env.AtMost(0, value) ? value : 0;
}

Axes FirstAxes(int64_t count) {
  Axes axes(count);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Shape SubShape(const Shape& shape, int64_t begin, int64_t end) {
  return {shape.begin() + begin, shape.begin() + end};
}

Shape JoinShapes(Shape a, const Shape& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

Value AlongAxis(Value vector, int64_t axis, int64_t rank) {
  Shape shape(rank, 1);
  shape[axis] = Product(vector.shape());
  return Reshape(vector, shape);
}

Value Positions(Builder& builder, const Dim& extent, int64_t axis, int64_t rank) {
  return AlongAxis(builder.Iota({extent}, 0), axis, rank);
}

Value ElementAt(Value x, int64_t axis, const Dim& position) {
  Shape shape = x.shape();
  shape.erase(shape.begin() + axis);
  return Reshape(SliceAxis(x, axis, position, 1), shape);
}

Value WrapAround(Value value, Value period) {
  const Value remainder = Binary(prim::Op::kRem, value, period);
  return Select(Lt(remainder, 0), remainder + period, remainder);
}

Value CheckPosition(Value position, const Dim& extent) {
  const Value wide = Convert(position, DType::kI64);
  return wide.builder().Append({.op = prim::Op::kCheckIndex,
                                .type = wide.type(),
                                .operands = {wide.id()},
                                .dims = {extent}});
}

Value ZeroOf(Builder& builder, DType dtype) {
  if (dtype == DType::kString) return builder.Constant(Tensor::Of<std::string>({}, {""}));
  static constexpr int64_t kZeroBytes = 0;
  return builder.Constant(Tensor::Borrow(dtype, {}, &kZeroBytes));
}

}  // namespace clusterjit
