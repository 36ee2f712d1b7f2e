#ifndef CLUSTERJIT_COMPILER_MATH_ELEMENTARY_SUPPORT_H_
#define CLUSTERJIT_COMPILER_MATH_ELEMENTARY_SUPPORT_H_

#include <ranges>
#include <span>

#include "compiler/codegen/emitter.h"

// What the elementary functions are built from.
namespace clusterjit::emit {

inline Val Abs(Val x) { return x.emitter->Unary(prim::Op::kAbs, x); }
// NaN stays NaN.
inline Val Clamp(Val x, double low, double high) { return Least(high, Greatest(low, x)); }

// log(1 + x), as `log` of the rounded sum plus what the rounding lost.
inline Val Log1pFrom(Val (*log)(Val), Val x) {
  Emitter& e = *x.emitter;
  const double absorbs_one = x.dtype == DType::kF64 ? 0x1p53 : 0x1p24;
  const Val sum = x + 1;
  const Val lost = e.Select((sum > 0) & (sum < absorbs_one), (x - (sum - 1)) / sum, 0);
  return e.Select(Eq(x, 0), x, log(sum) + lost);
}

namespace f32 {

// Adding this to a float of magnitude below 2^22 rounds it to an integer, which lands in the low
// bits of the sum.
inline constexpr double kRounder = 0x1.8p23;

inline Val BitsOf(Val x) { return x.emitter->Bitcast(x, DType::kI32); }
inline Val FromBits(Val bits) { return bits.emitter->Bitcast(bits, DType::kF32); }
inline Val Sqrt(Val x) { return x.emitter->Unary(prim::Op::kSqrt, x); }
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

}  // namespace f32
}  // namespace clusterjit::emit

#endif  // CLUSTERJIT_COMPILER_MATH_ELEMENTARY_SUPPORT_H_
