#include "compiler/math/scalar_ops.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "compiler/math/elementary.h"
#include "compiler/math/elementary_support.h"

namespace clusterjit::emit {
namespace {

using prim::Op;
using prim::Reducer;

Val Extremum(Op op, Val a, Val b) {
  Emitter& e = *a.emitter;
  if (!IsFloat(a.dtype) || e.IsConstantNumber(a)) return e.Binary(op, a, b);
  if (e.IsConstantNumber(b)) return e.Binary(op, b, a);
  return e.Select(Ne(a, a), a, e.Binary(op, a, b));
}

Val DivideIntegers(Op op, Val a, Val b) {
  Emitter& e = *a.emitter;
  const Val by_zero = Eq(b, 0);
  if (!IsSigned(a.dtype)) return e.Select(by_zero, 0, e.Binary(op, a, e.Select(by_zero, 1, b)));
  const Val special = by_zero | Eq(b, -1);
  const Val result = e.Binary(op, a, e.Select(special, 1, b));
  return op == Op::kRem ? result : e.Select(special, a * b, result);
}

// In float64, the remainder of float32 numbers is exact while their quotient is small.
Val FloatRemainder(Val a, Val b) {
  Emitter& e = *a.emitter;
  if (a.dtype != DType::kF32) return e.CallLibm("fmod", {a, b});
  const Val x = e.Cast(Abs(a), DType::kF64);
  const Val y = e.Cast(Abs(b), DType::kF64);
  const Val quotient = e.Unary(Op::kFloor, x / y);
  const Val is_exact = (quotient < 0x1p26) & (y < 0x1p200);
  const auto by_libm = [&] { return Vals{e.CallLibm("fmod", {a, b})}; };
  const auto by_vectors = [&] {
    return Vals{f32::WithSignOf(a, e.Cast(x - quotient * y, DType::kF32))};
  };
  return e.If(e.Any(~is_exact), by_libm, by_vectors)[0];
}

Val Shift(Op op, Val a, Val count) {
  Emitter& e = *a.emitter;
  const int bits = 8 * ByteSize(a.dtype);
  const Val valid = (count >= 0) & (count < bits);
  const Val shifted = e.Binary(op, a, e.Select(valid, count, bits - 1));
  return op == Op::kShiftRight && IsSigned(a.dtype) ? shifted : e.Select(valid, shifted, 0);
}

Val IntegerPower(Val base, Val exponent) {
  Emitter& e = *base.emitter;
  const int lanes = std::max(base.lanes, exponent.lanes);
  const Vals start = {e.Constant(base.dtype, 1, lanes), e.Splat(base, lanes), exponent};
  const Val power =
      e.For(e.Int(0), e.Int(8L * ByteSize(base.dtype)), e.Int(1), start, [&](Val, const Vals& v) {
        return Vals{e.Select(Ne(v[2] & 1, 0), v[0] * v[1], v[0]), v[1] * v[1], v[2] >> 1};
      })[0];
  if (!IsSigned(base.dtype)) return power;
  return e.Select((exponent < 0) & Ne(base, 1) & Ne(base, -1), 0, power);
}

Val FloatToInteger(Val x, DType dtype) {
  Emitter& e = *x.emitter;
  const int value_bits = 8 * ByteSize(dtype) - (IsSigned(dtype) ? 1 : 0);
  const double limit = std::ldexp(1.0, value_bits);
  const Val raised = Greatest(e.Select(Ne(x, x), 0, x), IsSigned(dtype) ? -limit : 0);
  if (value_bits <= 16) return e.Cast(e.Cast(Least(raised, limit - 1), DType::kI32), dtype);
  return e.Select(x >= limit, e.Bits(dtype, ~uint64_t{0} >> (64 - value_bits)),
                  e.Cast(raised, dtype));
}

Val WidenHalf(Val x) {
  Emitter& e = *x.emitter;
  if (x.dtype == DType::kF16 && e.target().capabilities().converts_float16)
    return e.Cast(x, DType::kF32);
  const Val bits = e.Cast(e.Bitcast(x, DType::kU16), DType::kU32);
  if (x.dtype == DType::kBF16) return e.Bitcast(bits << 16, DType::kF32);
  // Scaling moves the exponent's bias, and normalises denormals on the way.
  const Val magnitude = (bits & 0x7FFF) << 13;
  const Val finite = e.Bitcast(e.Bitcast(magnitude, DType::kF32) * 0x1p112, DType::kU32);
  const Val unsigned_result = e.Select(magnitude >= (0x7C00 << 13), magnitude | 0x7F800000, finite);
  return e.Bitcast(unsigned_result | ((bits & 0x8000) << 16), DType::kF32);
}

Val RoundToHalf(Val x, DType dtype) {
  Emitter& e = *x.emitter;
  if (dtype == DType::kF16 && e.target().capabilities().converts_float16) return e.Cast(x, dtype);
  const Val bits = e.Bitcast(x, DType::kU32);
  const auto round_off = [](Val v, int dropped) {
    return (v + ((1 << (dropped - 1)) - 1) + ((v >> dropped) & 1)) >> dropped;
  };
  Val result;
  if (dtype == DType::kBF16) {
    result = e.Select(Ne(x, x), (bits >> 16) | 0x40, round_off(bits, 16));
  } else {
    // Adding one half leaves a denormal result, rounded, in the low bits.
    const Val magnitude = e.Unary(Op::kAbs, x);
    const Val denormal = e.Bitcast(magnitude + 0.5, DType::kU32) - 0x3F000000;
    const Val normal = Least(round_off((bits & 0x7FFFFFFF) - (112 << 23), 13), 0x7C00);
    result = e.Select(Ne(x, x), 0x7E00, e.Select(magnitude < 0x1p-14, denormal, normal));
    result = result | ((bits >> 16) & 0x8000);
  }
  return e.Bitcast(e.Cast(result, DType::kU16), dtype);
}

Val Convert(Val x, DType dtype) {
  if (IsHalf(x.dtype)) return WidenHalf(x);
  if (IsHalf(dtype)) return RoundToHalf(x, dtype);
  return IsFloat(x.dtype) && IsInteger(dtype) ? FloatToInteger(x, dtype)
                                              : x.emitter->Cast(x, dtype);
}

}  // namespace

Val Elementwise(Op op, DType dtype, const Vals& operands) {
  const Val a = operands[0];
  const Val b = operands.back();
  Emitter& e = *a.emitter;
  if (TraitsOf(op).is_elementary) return Elementary(op, a);
  switch (op) {
    case Op::kConvert:
      return Convert(a, dtype);
    case Op::kBitcast:
      return e.Bitcast(a, dtype);
    case Op::kSelect:
      return e.Select(a, operands[1], b);
    case Op::kMax:
    case Op::kMin:
      return Extremum(op, a, b);
    case Op::kShiftLeft:
    case Op::kShiftRight:
      return Shift(op, a, b);
    case Op::kDiv:
      return IsFloat(dtype) ? a / b : DivideIntegers(op, a, b);
    case Op::kRem:
      return IsFloat(dtype) ? FloatRemainder(a, b) : DivideIntegers(op, a, b);
    case Op::kPow:
      return IsFloat(dtype) ? Power(a, b) : IntegerPower(a, b);
    default:
      return operands.size() == 1 ? e.Unary(op, a) : e.Binary(op, a, b);
  }
}

// One correction of x times the rounded reciprocal gives the rounded quotient (Markstein), provided
// that nothing overflows or underflows. A positive divisor also keeps the sign of a zero.
Val DivideWholeNumbers(Val x, Val divisor) {
  Emitter& e = *x.emitter;
  const Val reciprocal = 1 / divisor;
  const Val is_moderate = (divisor > 0x1p-30) & (divisor < 0x1p30);
  const auto corrected = [&] {
    const Val quotient = x * reciprocal;
    return Vals{e.Fma(-e.Fma(quotient, divisor, -x), reciprocal, quotient)};
  };
  const auto divided = [&] {
    e.KeepBranch();
    return Vals{x / divisor};
  };
  return e.If(is_moderate, corrected, divided)[0];
}

Val Combine(Reducer reducer, Val accumulated, Val next) {
  switch (reducer) {
    case Reducer::kSum:
      return accumulated.dtype == DType::kBool ? accumulated | next : accumulated + next;
    case Reducer::kProduct:
      return accumulated * next;
    case Reducer::kMax:
      return Extremum(Op::kMax, accumulated, next);
    case Reducer::kMin:
      return Extremum(Op::kMin, accumulated, next);
    case Reducer::kReplace:
      break;
  }
  return next;
}

Val Identity(Emitter& emitter, Reducer reducer, DType dtype, int lanes) {
  const Tensor identity = prim::ReducerIdentity(reducer, dtype);
  uint64_t bits = 0;
  std::memcpy(&bits, identity.data(), identity.bytes());
  return emitter.Bits(dtype, bits, lanes);
}

Val FoldLanes(Reducer reducer, Val x, int lanes) {
  while (x.lanes > lanes) {
    const int half = x.lanes / 2;
    x = Combine(reducer, x.emitter->Slice(x, 0, half), x.emitter->Slice(x, half, half));
  }
  return x;
}

}  // namespace clusterjit::emit
