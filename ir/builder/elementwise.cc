#include <algorithm>
#include <utility>

#include "absl/log/check.h"
#include "ir/builder/support.h"

namespace clusterjit {
namespace {

using build::Invalid;
using build::Producer;
using build::TypeOf;
using prim::Op;

bool Accepts(Op op, DType dtype) {
  switch (op) {
    case Op::kNot:
    case Op::kAnd:
    case Op::kOr:
    case Op::kXor:
      return IsInteger(dtype) || dtype == DType::kBool;
    case Op::kShiftLeft:
    case Op::kShiftRight:
      return IsInteger(dtype);
    case Op::kEq:
    case Op::kNe:
      return build::IsNumericOrBool(dtype) || dtype == DType::kString;
    case Op::kLt:
    case Op::kLe:
    case Op::kMax:
    case Op::kMin:
      return build::IsNumericOrBool(dtype);
    default:
      return TraitsOf(op).needs_float ? IsFloat(dtype) : build::IsNumeric(dtype);
  }
}

Value Refuse(Op op, Value x, prim::Type type) {
  return Invalid(x.builder(), std::move(type),
                 absl::StrCat("cannot apply ", prim::OpName(op), " to ", DTypeName(x.dtype())));
}

// Applies `op` to operands of `shape`. Axes along which they all repeat are broadcast afterwards.
Value Map(Op op, DType dtype, const Shape& shape, const std::vector<Value>& operands) {
  std::vector<bool> varies(shape.size());
  for (Value operand : operands) {
    const bool repeats = Producer(operand).op == Op::kBroadcast;
    for (int64_t axis : repeats ? Producer(operand).axes : build::AxisRange(operand.rank())) {
      varies[axis] = true;
    }
  }
  Axes kept;
  Shape small;
  bool shrinks = false;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (varies[axis]) {
      kept.push_back(axis);
      small.push_back(shape[axis]);
    }
    shrinks |= !varies[axis];
  }

  prim::Instruction instruction{.op = op, .type = {dtype, small}};
  for (Value operand : operands) {
    if (shrinks) {
      Axes axes = Producer(operand).axes;
      for (int64_t& axis : axes) axis = std::ranges::lower_bound(kept, axis) - kept.begin();
      operand = BroadcastInDim(build::OperandOf(operand, 0), small, axes);
    }
    instruction.operands.push_back(operand.id());
  }
  const Value result = operands[0].builder().Append(std::move(instruction));
  return shrinks ? BroadcastInDim(result, shape, kept) : result;
}

Value MapOne(Op op, DType dtype, Value x) { return Map(op, dtype, x.shape(), {x}); }

// Gives a number the type of the other operand.
std::pair<Value, Value> Resolve(const Operand& a, const Operand& b) {
  const Value typed = a.value ? a.value : b.value;
  CHECK(typed) << "one operand must be a value";
  const auto resolve = [&](const Operand& x) {
    return x.value ? x.value : typed.builder().Scalar(typed.dtype(), x.number);
  };
  return {resolve(a), resolve(b)};
}

// The value of all elements of an integer or bool constant, if they have the same.
std::optional<int64_t> UniformInteger(Value x) {
  if (!IsInteger(x.dtype()) && x.dtype() != DType::kBool) return std::nullopt;
  const std::optional<Tensor> literal = x.builder().PeekConstant(x);
  if (!literal || literal->size() == 0) return std::nullopt;
  for (int64_t i = 1; i < literal->size(); ++i) {
    if (literal->IntAt(i) != literal->IntAt(0)) return std::nullopt;
  }
  return literal->IntAt(0);
}

// The operand that an integer `op` passes on unchanged, if there is one.
Value Unchanged(Op op, Value a, Value b) {
  const bool additive = op == Op::kAdd || op == Op::kSub;
  if (!additive && op != Op::kMul && op != Op::kDiv) return {};
  const int64_t identity = additive ? 0 : 1;
  if (UniformInteger(b) == identity) return a;
  return (op == Op::kAdd || op == Op::kMul) && UniformInteger(a) == identity ? b : Value();
}

// Rounds float64 to the float32 neighbour with an odd significand, unless it is exact. Rounding
// that to a 16-bit float then gives what rounding directly would.
Value RoundToOdd(Value x) {
  const Value nearest = Convert(x, DType::kF32);
  const Value error = Abs(Convert(nearest, DType::kF64)) - Abs(x);
  const Value truncated = Bitcast(nearest, DType::kU32) - Convert(Gt(error, 0), DType::kU32);
  const Value inexact = Convert(Gt(Abs(error), 0), DType::kU32);
  return Bitcast(Or(truncated, inexact), DType::kF32);
}

}  // namespace

Value Unary(Op op, Value x) {
  CHECK(IsArithmetic(op) && TakesOperands(op, 1)) << prim::OpName(op);
  const DType dtype = x.dtype();
  if (!Accepts(op, dtype)) return Refuse(op, x, x.type());
  if ((TraitsOf(op).rounds && IsInteger(dtype)) || (op == Op::kAbs && IsUnsigned(dtype))) return x;
  if (IsHalf(dtype)) return Convert(Unary(op, build::Widen(x)), dtype);
  return MapOne(op, dtype, x);
}

Value Binary(Op op, Operand a, Operand b) {
  CHECK(IsArithmetic(op) && TakesOperands(op, 2)) << prim::OpName(op);
  auto [x, y] = Resolve(a, b);
  Builder& builder = x.builder();
  const prim::Type type{TraitsOf(op).compares ? DType::kBool : x.dtype(),
                        BroadcastShapes(builder, x.shape(), y.shape())};
  if (x.dtype() != y.dtype()) {
    return Invalid(builder, type,
                   absl::StrCat("the operands of ", prim::OpName(op),
                                " differ in type: ", TypeOf(x), " and ", TypeOf(y)));
  }
  if (!Accepts(op, x.dtype())) return Refuse(op, x, type);
  if (const Value unchanged = Unchanged(op, x, y)) return BroadcastTo(unchanged, type.shape);
  x = BroadcastTo(build::Widen(x), type.shape);
  y = BroadcastTo(build::Widen(y), type.shape);
  return Convert(Map(op, TraitsOf(op).compares ? DType::kBool : x.dtype(), type.shape, {x, y}),
                 type.dtype);
}

Value Select(Value condition, Operand if_true, Operand if_false) {
  const auto [yes, no] = Resolve(if_true, if_false);
  Builder& builder = condition.builder();
  const Shape shape = BroadcastShapes(builder, condition.shape(),
                                      BroadcastShapes(builder, yes.shape(), no.shape()));
  if (condition.dtype() != DType::kBool || yes.dtype() != no.dtype()) {
    return Invalid(builder, {yes.dtype(), shape},
                   absl::StrCat("cannot choose between ", TypeOf(yes), " and ", TypeOf(no), " by ",
                                TypeOf(condition)));
  }
  if (const std::optional<int64_t> known = UniformInteger(condition)) {
    return BroadcastTo(*known != 0 ? yes : no, shape);
  }
  return Map(Op::kSelect, yes.dtype(), shape,
             {BroadcastTo(condition, shape), BroadcastTo(yes, shape), BroadcastTo(no, shape)});
}

Value Convert(Value x, DType dtype) {
  const DType from = x.dtype();
  if (from == dtype) return x;
  if (!build::IsNumericOrBool(from) || !build::IsNumericOrBool(dtype)) {
    return Invalid(x.builder(), {dtype, x.shape()},
                   absl::StrCat("cannot convert ", DTypeName(from), " to ", DTypeName(dtype)));
  }
  if (IsHalf(dtype) && from == DType::kF64) return Convert(RoundToOdd(x), dtype);
  if ((IsHalf(from) || IsHalf(dtype)) && from != DType::kF32 && dtype != DType::kF32) {
    return Convert(Convert(x, DType::kF32), dtype);
  }
  if (IsHalf(dtype) && Producer(x).op == Op::kConvert && build::OperandOf(x, 0).dtype() == dtype) {
    return build::OperandOf(x, 0);
  }
  return MapOne(Op::kConvert, dtype, x);
}

Value Bitcast(Value x, DType dtype) {
  if (x.dtype() == dtype) return x;
  if (ByteSize(dtype) == 0 || ByteSize(dtype) != ByteSize(x.dtype()) || dtype == DType::kBool ||
      x.dtype() == DType::kBool) {
    return Invalid(x.builder(), {dtype, x.shape()},
                   absl::StrCat("cannot reinterpret ", TypeOf(x), " as ", DTypeName(dtype)));
  }
  if (Producer(x).op == Op::kBitcast) return Bitcast(build::OperandOf(x, 0), dtype);
  return MapOne(Op::kBitcast, dtype, x);
}

Value CheckIndex(Value index, const Dim& extent) {
  Builder& builder = index.builder();
  if (!IsInteger(index.dtype())) {
    return Invalid(builder, {DType::kI64, index.shape()},
                   absl::StrCat("indices must be integers, not ", TypeOf(index)));
  }
  index = Convert(index, DType::kI64);
  index = Select(Lt(index, 0), index + builder.DimValue(extent), index);
  // Not through Map: a broadcast to nothing has no index to refuse.
  return builder.Append(
      {.op = Op::kCheckIndex, .type = index.type(), .operands = {index.id()}, .dims = {extent}});
}

}  // namespace clusterjit
