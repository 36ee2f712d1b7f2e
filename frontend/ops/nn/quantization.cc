// Linear quantisation, and the products and convolutions of quantised tensors.

#include <cmath>

#include "frontend/ops/families.h"
#include "frontend/ops/op_context.h"
#include "frontend/ops/shared/casts.h"
#include "frontend/ops/shared/numeric.h"
#include "frontend/ops/shared/window.h"

namespace clusterjit {
namespace {

using prim::Op;

Value ToFloat(Value x) { return CastTo(x, DType::kF32); }

// Whether a scale or zero point serves the whole tensor. Adds no guard for a vector or more.
bool IsPerTensor(Value parameter, const Dim& extent) {
  if (parameter.rank() != 1) return parameter.rank() == 0;
  ShapeEnv& env = parameter.builder().env();
  return parameter.dim(0) == 1 ||
         (!env.Equal(parameter.dim(0), extent) && env.Equal(parameter.dim(0), 1));
}

// Shapes a scale or zero point, which may be absent, to broadcast along `axis` of `x`.
absl::StatusOr<Value> PerAxis(Value parameter, Value x, int64_t axis, std::string_view name) {
  if (!parameter) return parameter;
  const bool has_axis = axis >= -x.rank() && axis < x.rank();
  if (IsPerTensor(parameter, has_axis ? x.dim(axis) : 1)) return Reshape(parameter, {});
  ABSL_ASSIGN_OR_RETURN(axis, NormalizeAxis(axis, x.rank()));
  ABSL_RETURN_IF_ERROR(RequireShape(parameter, {x.dim(axis)}, name));
  return AlignAt(parameter, axis, x.rank());
}

// Decodes input `position` and spreads it over the first, as `axis` and `block_size` say.
absl::StatusOr<Value> SpreadParameter(const OpContext& c, int position, std::string_view name) {
  const Value x = c.input(0);
  if (!c.input(position)) return Value();
  const Value parameter = Decode(c.input(position));
  const int64_t block = c.Int("block_size", 0);
  CLUSTERJIT_REQUIRE(block >= 0 && block <= INT32_MAX, "block_size cannot be ", block);
  if (block == 0 || Product(parameter.shape()) == 1) {
    return PerAxis(Product(parameter.shape()) == 1 ? Reshape(parameter, {}) : parameter, x,
                   c.Int("axis", 1), name);
  }
  ABSL_ASSIGN_OR_RETURN(const int64_t axis, NormalizeAxis(c.Int("axis", 1), x.rank()));
  Shape shape = x.shape();
  shape[axis] = CeilDiv(shape[axis], block);
  ABSL_RETURN_IF_ERROR(RequireShape(parameter, shape, name));
  Shape blocked = shape;
  blocked.insert(blocked.begin() + axis + 1, block);
  const Value repeated = BroadcastInDim(
      parameter, blocked, Joined(AxisRange(0, axis + 1), AxisRange(axis + 2, x.rank() + 1)));
  shape[axis] *= block;
  return SliceAxis(Reshape(repeated, shape), axis, 0, x.dim(axis));
}

// Rounds `steps`, a float, adds `zero_point` if there is one, and saturates to `dtype`.
Value Quantize(Value steps, Value zero_point, DType dtype, bool saturate = true) {
  steps = Widen(steps);
  if (IsAnyInteger(dtype)) steps = Unary(Op::kRound, steps);
  if (zero_point) steps = steps + CastTo(zero_point, steps.dtype());
  if (IsAnyInteger(dtype) && IsStorageOnly(dtype)) {
    const double count = std::ldexp(1, BitWidth(dtype));
    const double lowest = TraitsOf(dtype).kind == DTypeTraits::Kind::kSigned ? -count / 2 : 0;
    steps = Minimum(Maximum(steps, lowest), lowest + count - 1);
  }
  return CastTo(steps, dtype, {.saturate = saturate});
}

absl::StatusOr<DType> TypeAttribute(const OpContext& c, std::string_view name, DType fallback) {
  const int64_t number = c.Int(name, 0);
  return number == 0 ? fallback : ElementType(number, name);
}

absl::Status RequireSameType(Value zero_point, DType dtype) {
  CLUSTERJIT_REQUIRE(!zero_point || zero_point.dtype() == dtype, "the zero point must be ",
                     DTypeName(dtype), ", not ", DTypeName(zero_point.dtype()));
  return absl::OkStatus();
}

absl::Status LowerQuantizeLinear(OpContext& c) {
  ABSL_ASSIGN_OR_RETURN(const Value scale, SpreadParameter(c, 1, "the scale"));
  ABSL_ASSIGN_OR_RETURN(const Value zero_point, SpreadParameter(c, 2, "the zero point"));
  ABSL_ASSIGN_OR_RETURN(
      const DType dtype,
      TypeAttribute(c, "output_dtype", c.input(2) ? c.input(2).dtype() : DType::kU8));
  ABSL_RETURN_IF_ERROR(RequireSameType(c.input(2), dtype));
  ABSL_ASSIGN_OR_RETURN(const DType precision,
                        TypeAttribute(c, "precision", AsReal(scale).dtype()));
  CLUSTERJIT_REQUIRE(IsFloat(precision), "cannot divide in ", DTypeName(precision));
  const Value steps = Convert(c.input(0), precision) / Convert(scale, precision);
  return c.Return(Quantize(steps, zero_point, dtype, c.Int("saturate", 1) != 0));
}

// `x` less its zero point, if it has one: in `integer` for integers, else in float32.
Value Center(Value x, Value zero_point, DType integer) {
  const DType dtype = IsAnyInteger(x.dtype()) ? integer : DType::kF32;
  return zero_point ? CastTo(x, dtype) - CastTo(zero_point, dtype) : CastTo(x, dtype);
}

absl::Status LowerDequantizeLinear(OpContext& c) {
  ABSL_ASSIGN_OR_RETURN(const Value scale, SpreadParameter(c, 1, "the scale"));
  ABSL_ASSIGN_OR_RETURN(const Value zero_point, SpreadParameter(c, 2, "the zero point"));
  ABSL_RETURN_IF_ERROR(RequireSameType(c.input(2), c.input(0).dtype()));
  ABSL_ASSIGN_OR_RETURN(const DType dtype, TypeAttribute(c, "output_dtype", scale.dtype()));
  CLUSTERJIT_REQUIRE(IsFloat(dtype), "cannot dequantise to ", DTypeName(dtype));
  return c.Return(
      Convert(ToFloat(Center(c.input(0), zero_point, DType::kI32)) * ToFloat(scale), dtype));
}

absl::Status LowerDynamicQuantizeLinear(OpContext& c) {
  const Value x = c.input(0);
  ABSL_RETURN_IF_ERROR(RequireFloat(x, "x"));
  const Axes all = AxisRange(0, x.rank());
  const Value low = Minimum(Reduce(x, prim::Reducer::kMin, all, false), 0);
  const Value high = Maximum(Reduce(x, prim::Reducer::kMax, all, false), 0);
  const Value scale = Select(Eq(high, low), 1, (high - low) / 255);
  const Value zero_point = Quantize(-low / scale, Value(), DType::kU8);
  c.SetOutput(1, scale);
  c.SetOutput(2, zero_point);
  return c.Return(Quantize(x / scale, zero_point, DType::kU8));
}

// Differences of bytes fit in int16, whose contractions are exact in int32.
absl::StatusOr<Value> CenterBytes(Value x, Value zero_point) {
  CLUSTERJIT_REQUIRE(BitWidth(x.dtype()) == 8, "a quantised operand must have 8 bits, not type ",
                     DTypeName(x.dtype()));
  ABSL_RETURN_IF_ERROR(RequireSameType(zero_point, x.dtype()));
  return Center(x, zero_point ? BroadcastTo(zero_point, x.shape()) : zero_point, DType::kI16);
}

// A vector of scales or zero points belongs to the rows of a matrix product's left operand.
absl::StatusOr<Value> PerRow(Value parameter, Value a, std::string_view name) {
  return parameter && parameter.rank() == 1 ? PerAxis(parameter, a, -2, name) : parameter;
}

absl::StatusOr<Value> MultiplyBytes(Value a, Value a_zero_point, Value b, Value b_zero_point) {
  ABSL_ASSIGN_OR_RETURN(a_zero_point, PerRow(a_zero_point, a, "a_zero_point"));
  ABSL_ASSIGN_OR_RETURN(a, CenterBytes(a, a_zero_point));
  ABSL_ASSIGN_OR_RETURN(b, CenterBytes(b, b_zero_point));
  return a.dtype() == b.dtype() ? MatMul(a, b) : MatMul(ToFloat(a), ToFloat(b));
}

absl::Status LowerMatMulInteger(OpContext& c) {
  ABSL_ASSIGN_OR_RETURN(const Value y,
                        MultiplyBytes(c.input(0), c.input(2), c.input(1), c.input(3)));
  return c.Return(y);
}

// Quantises `sums`, whose unit is `scale`, by the output's scale and zero point: inputs 6 and 7.
absl::Status Requantize(OpContext& c, Value sums, Value scale) {
  ABSL_ASSIGN_OR_RETURN(const Value y_scale, ReadScalar(c.input(6), "y_scale"));
  ABSL_ASSIGN_OR_RETURN(const Value zero_point, ReadScalar(c.input(7), "y_zero_point"));
  return c.Return(Quantize(ToFloat(sums) * BroadcastTo(scale / y_scale, sums.shape()), zero_point,
                           zero_point.dtype()));
}

absl::Status LowerQLinearMatMul(OpContext& c) {
  ABSL_ASSIGN_OR_RETURN(const Value sums,
                        MultiplyBytes(c.input(0), c.input(2), c.input(3), c.input(5)));
  ABSL_ASSIGN_OR_RETURN(const Value a_scale, PerRow(c.input(1), c.input(0), "a_scale"));
  Value scale = a_scale * c.input(4);
  // A vector operand leaves the product without its axis.
  if (Product(scale.shape()) == 1) {
    scale = Reshape(scale, {});
  } else if (c.input(3).rank() == 1) {
    scale = Reshape(scale, DimRange(scale, 0, scale.rank() - 1));
  }
  return Requantize(c, sums, scale);
}

absl::StatusOr<Value> ConvolveBytes(const OpContext& c, Value x_zero_point, Value w,
                                    Value w_zero_point, Value bias) {
  if (x_zero_point) {
    ABSL_ASSIGN_OR_RETURN(x_zero_point, ReadScalar(x_zero_point, "x_zero_point"));
  }
  ABSL_ASSIGN_OR_RETURN(w_zero_point, PerAxis(w_zero_point, w, 0, "w_zero_point"));
  ABSL_ASSIGN_OR_RETURN(const Value x, CenterBytes(c.input(0), x_zero_point));
  ABSL_ASSIGN_OR_RETURN(w, CenterBytes(w, w_zero_point));
  return ConvolveNode(c, x, w, bias);
}

absl::Status LowerConvInteger(OpContext& c) {
  ABSL_ASSIGN_OR_RETURN(const Value y,
                        ConvolveBytes(c, c.input(2), c.input(1), c.input(3), Value()));
  return c.Return(y);
}

absl::Status LowerQLinearConv(OpContext& c) {
  ABSL_ASSIGN_OR_RETURN(const Value sums,
                        ConvolveBytes(c, c.input(2), c.input(3), c.input(5), c.input(8)));
  ABSL_ASSIGN_OR_RETURN(const Value x_scale, ReadScalar(c.input(1), "x_scale"));
  ABSL_ASSIGN_OR_RETURN(const Value w_scale, PerAxis(c.input(4), sums, 1, "w_scale"));
  return Requantize(c, sums, x_scale * w_scale);
}

}  // namespace

void AddQuantizationOps(OpTable& table) {
  table.Add({.name = "QuantizeLinear",
             .lower = LowerQuantizeLinear,
             .flops = PerOutputElement(2),
             .keeps_half = true});
  table.Add({.name = "DequantizeLinear",
             .lower = LowerDequantizeLinear,
             .flops = PerOutputElement(2),
             .keeps_half = true});
  table.Add({.name = "DynamicQuantizeLinear",
             .lower = LowerDynamicQuantizeLinear,
             .flops = PerOutputElement(4)});

  constexpr OpKind kKind = OpKind::kContraction;
  table.Add(
      {.name = "MatMulInteger", .kind = kKind, .lower = LowerMatMulInteger, .flops = MatMulFlops});
  table.Add(
      {.name = "QLinearMatMul", .kind = kKind, .lower = LowerQLinearMatMul, .flops = MatMulFlops});
  table.Add({.name = "ConvInteger",
             .kind = kKind,
             .lower = LowerConvInteger,
             .flops = ConvolutionFlops(1)});
  table.Add({.name = "QLinearConv",
             .kind = kKind,
             .lower = LowerQLinearConv,
             .flops = ConvolutionFlops(3)});
}

}  // namespace clusterjit
