// Elementwise functions of several operands.

#include "frontend/ops/families.h"
#include "frontend/ops/op_context.h"
#include "frontend/ops/shared/numeric.h"

namespace clusterjit {
namespace {

using prim::Op;
using BinaryFunction = std::function<absl::StatusOr<Value>(const OpContext&, Value, Value)>;

// Before opset 7, the second operand's axes could be aligned with any run of the first's.
absl::StatusOr<Value> SecondOperand(const OpContext& c) {
  const Value a = c.input(0);
  const Value b = c.input(1);
  if (c.opset() >= 7 || c.Int("broadcast", 0) == 0 || !c.Has("axis")) return b;
  ABSL_ASSIGN_OR_RETURN(const int64_t axis, NormalizeAxis(c.Int("axis", 0), a.rank()));
  CLUSTERJIT_REQUIRE(axis + b.rank() <= a.rank(), "shape ", ToString(b.shape()),
                     " does not fit into ", ToString(a.shape()), " at axis ", axis);
  return AlignAt(b, axis, a.rank());
}

OpDefinition BinaryOp(const char* name, BinaryFunction function, bool keeps_half = false) {
  return {.name = name,
          .lower = [function = std::move(function)](OpContext& c) -> absl::Status {
            ABSL_ASSIGN_OR_RETURN(const Value b, SecondOperand(c));
            ABSL_ASSIGN_OR_RETURN(const Value result, function(c, c.input(0), b));
            return c.Return(result);
          },
          .flops = PerOutputElement(1),
          .keeps_half = keeps_half};
}

absl::StatusOr<Value> BitShift(const OpContext& c, Value a, Value b) {
  const std::string direction = c.String("direction", "");
  CLUSTERJIT_REQUIRE(direction == "LEFT" || direction == "RIGHT",
                     "direction must be LEFT or RIGHT, not '", direction, "'");
  return Binary(direction == "LEFT" ? Op::kShiftLeft : Op::kShiftRight, a, b);
}

Value Modulo(const OpContext& c, Value a, Value b) {
  const Value remainder = Binary(Op::kRem, a, b);
  if (c.Int("fmod", 0) != 0 || IsUnsigned(a.dtype())) return remainder;
  const Value signs_differ = Binary(Op::kXor, Lt(remainder, 0), Lt(b, 0));
  const Value floored = Select(And(Ne(remainder, 0), signs_differ), remainder + b, remainder);
  // A zero takes the divisor's sign too.
  return IsFloat(a.dtype()) ? Select(Lt(b, 0), -Abs(floored), Abs(floored)) : floored;
}

std::optional<double> ConstantScalar(Value x) {
  const std::optional<Tensor> literal = x.builder().PeekConstant(x);
  if (!literal || literal->size() != 1) return std::nullopt;
  return literal->DoubleAt(0);
}

// The type in which both operands of a power keep their values.
DType PowerType(DType base, Value exponent) {
  if (base == exponent.dtype()) return base;
  if (IsInteger(base) && IsInteger(exponent.dtype())) return DType::kI64;
  const std::optional<double> constant = ConstantScalar(exponent);
  const bool fits_float = constant && static_cast<float>(*constant) == *constant;
  return base == DType::kF32 && fits_float ? DType::kF32 : DType::kF64;
}

absl::StatusOr<Value> Power(const OpContext& c, Value a, Value b) {
  for (const Value operand : {a, b}) {
    CLUSTERJIT_REQUIRE(IsFloat(operand.dtype()) || IsInteger(operand.dtype()),
                       "operands must be numbers, not ", DTypeName(operand.dtype()));
  }
  const Value base = Widen(a);
  const Value exponent = Widen(b);
  const double small = ConstantScalar(exponent).value_or(0);
  if (small == 1 || small == 2 || small == 3) {
    Value product = base;
    for (int i = 1; i < small; ++i) product = product * base;
    return BroadcastTo(Convert(product, a.dtype()),
                       BroadcastShapes(c.builder(), a.shape(), b.shape()));
  }
  const DType type = PowerType(base.dtype(), exponent);
  return Convert(Binary(Op::kPow, Convert(base, type), Convert(exponent, type)), a.dtype());
}

absl::StatusOr<Value> FoldInputs(const OpContext& c, Op op) {
  Value result;
  for (const Value operand : c.inputs()) {
    CLUSTERJIT_REQUIRE(operand, "no input may be omitted");
    result = result ? Binary(op, result, operand) : operand;
  }
  return result;
}

OpDefinition VariadicOp(const char* name, Op op, bool averages = false) {
  return {.name = name,
          .lower = [op, averages](OpContext& c) -> absl::Status {
            ABSL_ASSIGN_OR_RETURN(const Value result, FoldInputs(c, op));
            return c.Return(averages ? result / c.num_inputs() : result);
          },
          .flops =
              [averages](const OpContext& c) {
                return PerOutputElement(c.num_inputs() - (averages ? 0 : 1))(c);
              }};
}

absl::Status LowerClip(OpContext& c) {
  Value x = c.input(0);
  for (const auto& [position, name, op] : {std::tuple(1, "min", Op::kMax), {2, "max", Op::kMin}}) {
    if (c.Has(name)) x = Binary(op, x, c.Float(name, 0));
    if (!c.input(position)) continue;
    ABSL_ASSIGN_OR_RETURN(const Value bound, ReadScalar(c.input(position), name));
    x = Binary(op, x, bound);
  }
  return c.Return(x);
}

absl::Status LowerPRelu(OpContext& c) {
  const Value x = c.input(0);
  Value slope = c.input(1);
  // Before opset 7 a vector held one slope for each channel.
  if (c.opset() < 7 && slope.rank() == 1) slope = AlignAt(slope, 1, x.rank());
  return c.Return(Select(Lt(x, 0), x * slope, x));
}

}  // namespace

void AddBinaryOps(OpTable& table) {
  constexpr std::pair<const char*, Op> kPrimitives[] = {
      {"Add", Op::kAdd},        {"And", Op::kAnd}, {"BitwiseAnd", Op::kAnd}, {"BitwiseOr", Op::kOr},
      {"BitwiseXor", Op::kXor}, {"Div", Op::kDiv}, {"Equal", Op::kEq},       {"Less", Op::kLt},
      {"LessOrEqual", Op::kLe}, {"Mul", Op::kMul}, {"Or", Op::kOr},          {"Sub", Op::kSub},
      {"Xor", Op::kXor}};
  for (const auto& [name, op] : kPrimitives) {
    table.Add(
        BinaryOp(name, [op](const OpContext&, Value a, Value b) { return Binary(op, a, b); }));
  }
  table.Add(BinaryOp("Greater", [](const OpContext&, Value a, Value b) { return Gt(a, b); }));
  table.Add(
      BinaryOp("GreaterOrEqual", [](const OpContext&, Value a, Value b) { return Ge(a, b); }));
  table.Add(BinaryOp("BitShift", BitShift));
  table.Add(BinaryOp("Mod", Modulo));
  table.Add(BinaryOp("Pow", Power, /*keeps_half=*/true));

  table.Add(VariadicOp("Max", Op::kMax));
  table.Add(VariadicOp("Mean", Op::kAdd, /*averages=*/true));
  table.Add(VariadicOp("Min", Op::kMin));
  table.Add(VariadicOp("Sum", Op::kAdd));

  table.Add({.name = "Clip", .lower = LowerClip, .flops = PerOutputElement(1)});
  table.Add({.name = "PRelu", .lower = LowerPRelu, .flops = PerOutputElement(1)});
  table.Add(
      {.name = "Where",
       .lower = [](OpContext& c) { return c.Return(Select(c.input(0), c.input(1), c.input(2))); },
       .flops = PerOutputElement(1),
       .keeps_half = true});
}

}  // namespace clusterjit
