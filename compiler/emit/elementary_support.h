#ifndef CLUSTERJIT_COMPILER_EMIT_ELEMENTARY_SUPPORT_H_
#define CLUSTERJIT_COMPILER_EMIT_ELEMENTARY_SUPPORT_H_

#include <ranges>
#include <span>

#include "compiler/emit/emitter.h"

// The float32 elementary functions, and what they are built from.
namespace clusterjit::emit::f32 {

// Adding this to a float of magnitude below 2^22 rounds it to an integer, which lands in the low
// bits of the sum.
inline constexpr double kRounder = 0x1.8p23;

inline Val BitsOf(Val x) { return x.emitter->Bitcast(x, DType::kI32); }
inline Val FromBits(Val bits) { return bits.emitter->Bitcast(bits, DType::kF32); }
inline Val Abs(Val x) { return x.emitter->Unary(prim::Op::kAbs, x); }
inline Val Sqrt(Val x) { return x.emitter->Unary(prim::Op::kSqrt, x); }
// NaN stays NaN.
inline Val Clamp(Val x, double low, double high) { return Least(high, Greatest(low, x)); }
// `magnitude`, which is not negative, with the sign of `x`.
inline Val WithSignOf(Val x, Val magnitude) {
  return FromBits(BitsOf(magnitude) | (BitsOf(x) & INT32_MIN));
}

// `coefficients` start at the constant term.
inline Val Polynomial(Val x, std::span<const float> coefficients) {
  Val sum = x.emitter->Constant(x.dtype, coefficients.back());
  for (float coefficient : std::views::reverse(coefficients.first(coefficients.size() - 1))) {
    sum = x.emitter->Fma(sum, x, coefficient);
  }
  return sum;
}

// x + x^3 P(x^2).
inline Val OddPolynomial(Val x, std::span<const float> coefficients) {
  const Val square = x * x;
  return x.emitter->Fma(x * square, Polynomial(square, coefficients), x);
}

Val Sin(Val x);
Val Cos(Val x);
Val Tan(Val x);
Val Asin(Val x);
Val Acos(Val x);
Val Atan(Val x);

}  // namespace clusterjit::emit::f32

#endif  // CLUSTERJIT_COMPILER_EMIT_ELEMENTARY_SUPPORT_H_
