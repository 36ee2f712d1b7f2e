// Writes the elementwise primitives, with their meaning at the edges where ONNX leaves it open.

#include <bit>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "passes/rewrite/prim_writer.h"

namespace clusterjit::rewrite {
namespace {

constexpr int kFirstOpsetWithIntegerExtremes = 12;  // And with LessOrEqual.
constexpr int kFirstOpsetWithBitwiseOps = 18;

// The op that does the same, or null.
const char* PlainOpFor(prim::Op op) {
  using enum prim::Op;
  constexpr std::pair<prim::Op, const char*> kOps[] = {
      {kNeg, "Neg"},     {kAbs, "Abs"},     {kFloor, "Floor"},      {kCeil, "Ceil"},
      {kRound, "Round"}, {kSqrt, "Sqrt"},   {kExp, "Exp"},          {kLog, "Log"},
      {kTanh, "Tanh"},   {kErf, "Erf"},     {kLogistic, "Sigmoid"}, {kSin, "Sin"},
      {kCos, "Cos"},     {kTan, "Tan"},     {kAsin, "Asin"},        {kAcos, "Acos"},
      {kAtan, "Atan"},   {kSinh, "Sinh"},   {kCosh, "Cosh"},        {kAsinh, "Asinh"},
      {kAcosh, "Acosh"}, {kAtanh, "Atanh"}, {kAdd, "Add"},          {kSub, "Sub"},
      {kMul, "Mul"},     {kPow, "Pow"},     {kEq, "Equal"},         {kLt, "Less"}};
  for (const auto& [primitive, name] : kOps) {
    if (primitive == op) return name;
  }
  return nullptr;
}

const char* LogicalOpFor(prim::Op op) {
  using enum prim::Op;
  return op == kNot ? "Not" : op == kAnd ? "And" : op == kOr ? "Or" : op == kXor ? "Xor" : nullptr;
}

}  // namespace

std::optional<double> PrimWriter::UniformValue(Id id) const {
  const Instruction& in = program_[id];
  if (in.op == prim::Op::kBroadcast) return UniformValue(in.operands[0]);
  if (in.op != prim::Op::kConstant || in.literal.size() != 1) return std::nullopt;
  return in.literal.DoubleAt(0);
}

Ref PrimWriter::Elementwise(const Instruction& in) {
  using enum prim::Op;
  std::vector<Ref> x;
  Compact result;
  for (const Id id : in.operands) {
    const Compact operand = GetCompact(id);
    x.push_back(operand.value);
    result.shape = JoinShapes(result.shape, operand.shape);
  }
  const DType from = program_[in.operands.back()].type.dtype;
  const DType working = WorkingType(HeldType(from));
  if (in.op == kCheckIndex) {
    result.value = x[0];  // The op that takes the index checks it.
  } else if (in.op == kConvert) {
    result.value = Convert(x[0], in.type.dtype);
  } else if (in.op == kBitcast) {
    result.value = Bitcast(x[0], from, in.type.dtype);
  } else if (in.op == kSelect) {
    result.value = w_.Add("Where", {x[0], w_.Cast(x[1], working), w_.Cast(x[2], working)});
  } else if (from == DType::kBool && LogicalOpFor(in.op) != nullptr) {
    result.value = w_.Add(LogicalOpFor(in.op), x);
  } else {
    const Ref a = w_.Cast(x[0], working);
    result.value = Arithmetic(in, a, x.size() > 1 ? w_.Cast(x[1], working) : Ref());
  }
  result.value = w_.Cast(result.value, HeldType(in.type.dtype));
  return Expand(result, in.type.shape);
}

// `b` is absent for a unary op.
Ref PrimWriter::Arithmetic(const Instruction& in, Ref a, Ref b) {
  using enum prim::Op;
  const auto number = [&](double value) { return w_.Scalar(a.dtype, value); };
  const auto apply = [&](const char* op, auto... inputs) { return w_.Add(op, {inputs...}); };
  if (const char* op = PlainOpFor(in.op)) return b ? apply(op, a, b) : apply(op, a);
  switch (in.op) {
    case kNe:
      return apply("Not", apply("Equal", a, b));
    case kLe:
      if (w_.opset() >= kFirstOpsetWithIntegerExtremes) return apply("LessOrEqual", a, b);
      return w_.Add("Or", {apply("Less", a, b), apply("Equal", a, b)});
    case kMax:
    case kMin:
      return Extreme(in.op == kMax, a, b);
    case kExpm1: {
      // Near 0, exp(x) - 1 is 2t / (1 - t) with t = tanh(x / 2).
      const Ref t = apply("Tanh", apply("Mul", a, number(0.5)));
      return w_.Add("Where", {apply("Less", apply("Abs", a), number(0.5)),
                              w_.Add("Div", {apply("Add", t, t), apply("Sub", number(1), t)}),
                              apply("Sub", apply("Exp", a), number(1))});
    }
    case kLog1p: {
      // The logarithm of the rounded sum, corrected by what the rounding did to x.
      const Ref sum = apply("Add", a, number(1));
      const Ref rounded = apply("Sub", sum, number(1)), log = apply("Log", sum);
      const Ref corrected = w_.Add(
          "Where", {apply("Equal", rounded, a), log, apply("Mul", log, apply("Div", a, rounded))});
      return apply("Where", apply("Equal", sum, number(1)), a, corrected);
    }
    case kDiv:
    case kRem: {
      if (IsFloat(a.dtype)) {
        return in.op == kDiv ? apply("Div", a, b) : w_.Add("Mod", {a, b}, {{"fmod", int64_t{1}}});
      }
      if (UniformValue(in.operands[1]).value_or(0) == 0) {
        const Ref is_zero = apply("Equal", b, number(0));
        a = apply("Where", is_zero, b, a);
        b = apply("Where", is_zero, number(1), b);
      }
      const Ref quotient = apply("Div", a, b);
      return in.op == kDiv ? quotient : apply("Sub", a, apply("Mul", quotient, b));
    }
    case kShiftLeft:
    case kShiftRight:
      return Shift(in.op == kShiftLeft, a, b, in.type.dtype);
    case kNot:
      return apply("Sub", number(-1), a);
    default:
      break;
  }
  if (in.op == kAnd && w_.opset() < kFirstOpsetWithBitwiseOps) {
    const double mask = UniformValue(in.operands[1]).value_or(-1);
    if (mask >= 0 && mask < (1 << 30) && std::has_single_bit(static_cast<uint32_t>(mask) + 1)) {
      return apply("Mod", a, number(mask + 1));
    }
  }
  if (const char* op = LogicalOpFor(in.op)) return w_.Add(absl::StrCat("Bitwise", op), {a, b});
  return w_.Fail(absl::StrCat("ONNX has no op for its ", prim::OpName(in.op)), a);
}

Ref PrimWriter::Extreme(bool largest, Ref a, Ref b) {
  if (IsFloat(a.dtype) || w_.opset() >= kFirstOpsetWithIntegerExtremes) {
    return w_.Add(largest ? "Max" : "Min", {a, b});
  }
  return w_.Add("Where", {w_.Add(largest ? "Greater" : "Less", {a, b}), a, b});
}

// By a power of two, since BitShift takes no signed values and leaves large counts undefined.
Ref PrimWriter::Shift(bool left, Ref x, Ref count, DType dtype) {
  const int bits = BitWidth(dtype);
  if (dtype == DType::kI32) x = w_.Cast(x, DType::kI64);
  Ints powers;
  for (int i = 0; i <= std::min(bits, 32); ++i) powers.push_back(int64_t{1} << i);
  count = w_.Cast(count, DType::kI64);
  count = w_.Add("Where", {w_.Add("Less", {count, ExtentScalar(0)}), ExtentScalar(bits),
                           Extreme(false, count, ExtentScalar(bits))});
  std::vector<Ref> steps = {count};
  if (bits > 32) {
    const Ref half = w_.Add("Div", {count, ExtentScalar(2)});
    steps = {half, w_.Add("Sub", {count, half})};
  }
  for (const Ref& step : steps) {
    const Ref factor = w_.Cast(w_.Add("Gather", {w_.Vector(powers), step}), x.dtype);
    if (!left && IsSigned(dtype)) x = w_.Add("Sub", {x, w_.Add("Mod", {x, factor})});
    x = w_.Add(left ? "Mul" : "Div", {x, factor});
  }
  return x;
}

Ref PrimWriter::Convert(Ref x, DType dtype) {
  if (!IsFloat(x.dtype) || !IsInteger(dtype)) return w_.Cast(x, dtype);
  const double limit = std::ldexp(1, BitWidth(dtype) - (IsSigned(dtype) ? 1 : 0));
  const double below = x.dtype == DType::kF32 ? std::nextafter(static_cast<float>(limit), 0.0F)
                                              : std::nextafter(limit, 0.0);
  const Ref zero = w_.Scalar(x.dtype, 0);
  Ref y = w_.Add("Where", {w_.Add("IsNaN", {x}), zero, x});
  y = Extreme(true, y, IsSigned(dtype) ? w_.Scalar(x.dtype, -limit) : zero);
  y = Extreme(false, y, w_.Scalar(x.dtype, std::floor(below)));
  if (limit - below <= 1) return w_.Cast(y, dtype);
  // No float is the largest integer.
  const DType working = WorkingType(dtype);
  return w_.Add("Where", {w_.Add("Greater", {x, w_.Scalar(x.dtype, below)}),
                          w_.Cast(w_.Scalar(dtype, limit), working), w_.Cast(y, working)});
}

Ref PrimWriter::Bitcast(Ref x, DType from, DType to) {
  if (!IsInteger(HeldType(from)) || !IsInteger(HeldType(to))) {
    if (IsPacked(from) || IsPacked(to)) w_.Fail("ONNX cannot take apart such narrow floats", x);
    return w_.Add("BitCast", {x}, {{"to", static_cast<int64_t>(to)}});
  }
  const DType narrow = IsPacked(from) ? from : to;
  if (!IsPacked(narrow) || HeldType(narrow) == DType::kU8) return x;
  // The codes of a signed type wrap around into its values, and those back.
  const int64_t count = int64_t{1} << BitWidth(narrow);
  const Ref modulus = w_.Scalar(DType::kI32, count), half = w_.Scalar(DType::kI32, count / 2.0);
  x = w_.Cast(x, DType::kI32);
  if (narrow == from) return w_.Add("Mod", {x, modulus});
  return w_.Add("Sub", {w_.Add("Mod", {w_.Add("Add", {x, half}), modulus}), half});
}

}  // namespace clusterjit::rewrite
