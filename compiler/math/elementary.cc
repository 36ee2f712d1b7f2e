#include "compiler/math/elementary.h"

#include <algorithm>
#include <limits>
#include <numbers>

#include "absl/log/check.h"
#include "compiler/math/elementary_float64.h"
#include "compiler/math/elementary_polynomials.h"
#include "compiler/math/elementary_support.h"

namespace clusterjit::emit {
namespace f32 {
namespace {

using prim::Op;
using std::numbers::ln2;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

// kRounder, which also leaves the integer biased as a float's exponent is.
constexpr double kExponentRounder = kRounder + 127;

// 2^n, or 0 for n = -127, from n + kExponentRounder.
Val PowerOfTwo(Val rounded) { return FromBits(BitsOf(rounded) << 23); }

// Exponentials are exp(r) * 4^n, with 4^n applied as 2^n twice, so that the same few instructions
// reach denormals and infinity. At this argument 2^n is 0, so that the hugely negative values of a
// mask give zero without an underflow, which is slow.
constexpr double kLowestExponent = -176;
constexpr double kHighestExponent = 90;

// exp(r) * 2^n * last.
Val ScaledExp(Val r, Val scale, Val last) {
  Emitter& e = *r.emitter;
  const Val tail = Polynomial(r, polynomials::kExp);
  // Horner's rule is shorter, but without FMA it rounds too often for Logistic.
  const Val near =
      e.target().capabilities().has_fma ? e.Fma(e.Fma(tail, r, 1), r, 1) : r * r * tail + r + 1;
  return near * scale * last;
}

// exp(x) * factor, for a power of two.
Val Exp(Val x, double factor = 1, double highest = kHighestExponent) {
  Emitter& e = *x.emitter;
  x = Clamp(x, kLowestExponent, highest);
  const Val rounded = e.Fma(x, 0.5 / ln2, kExponentRounder);
  const Val n = rounded - kExponentRounder;
  constexpr double kLog4High = 0x1.62e4p0;  // Short enough for its multiples to be exact.
  const Val r = e.Fma(n, kLog4High - 2 * ln2, e.Fma(n, -kLog4High, x));
  const Val scale = PowerOfTwo(rounded);
  return ScaledExp(r, scale, factor == 1 ? scale : scale * factor);
}

// expm1(2x) / 2, for |x| <= 10. Its error grows with x, but less than a rounding of x would make
// it.
Val HalfExpm1(Val x) {
  Emitter& e = *x.emitter;
  const Val rounded = e.Fma(x, 2 / ln2, kExponentRounder);
  const Val r = e.Fma(rounded - kExponentRounder, -ln2 / 2, x);
  const Val near = e.Fma(r * r, Polynomial(r, polynomials::kHalfExpm1), r);
  const Val scale = PowerOfTwo(rounded);
  return e.Fma(scale, near, e.Fma(scale, 0.5, -0.5));
}

Val Expm1(Val x) {
  Emitter& e = *x.emitter;
  const Val moderate = 2 * HalfExpm1(Clamp(x, -20, 2) * 0.5);
  return e.Select(Abs(x) < 0x1p-24, x, e.Select(x > 1.7, Exp(x) - 1, moderate));
}

Val Logistic(Val x) {
  const Val odds = Exp(x, 1, /*highest=*/20);
  return odds / (odds + 1);
}

Val Tanh(Val x) {
  const Val half = HalfExpm1(Least(10, Abs(x)));
  return WithSignOf(x, half / (half + 1));
}

Val Sinh(Val x) {
  const Val a = Abs(x);
  const Val half = Exp(a, 0.5);
  return WithSignOf(
      x, x.emitter->Select(a < 1.5, OddPolynomial(a, polynomials::kSinh), half - 0.25 / half));
}

Val Cosh(Val x) {
  const Val half = Exp(Abs(x), 0.5);
  return half + 0.25 / half;
}

// The eighth root of erfc is close to a polynomial. With y = k (1 - erfc^(1/k)), each step halves
// k, keeping the relative accuracy near 0 and damping errors near 1.
Val Erf(Val x) {
  Emitter& e = *x.emitter;
  const Val a = Least(4, Abs(x));
  Val y = e.Fma(a, Polynomial(a, polynomials::kErf), a);
  for (double k : {8, 4, 2}) y = e.Fma(y * (-0.5 / k), y, y);
  return WithSignOf(x, y);
}

// x = significand * 2^exponent, with the significand in [sqrt(1/2), sqrt(2)). It is finite for any
// x: where the logarithm is infinite or NaN, so is the exponent.
struct Factors {
  Val significand;
  Val exponent;
};

Factors Factorize(Val x) {
  Emitter& e = *x.emitter;
  constexpr int32_t kSqrtHalfBits = 0x3F3504F3;
  const auto split = [&](Val normal) {
    const Val offset = BitsOf(normal) - kSqrtHalfBits;
    return Vals{FromBits((offset & 0x7FFFFF) + kSqrtHalfBits), e.Cast(offset >> 23, DType::kF32)};
  };
  const auto split_any = [&] {
    const Val tiny = x < 0x1p-126;
    Vals parts = split(e.Select(tiny, x * 0x1p23, x));
    const Val exponent = e.Select(x < kInfinity, e.Select(tiny, parts[1] - 23, parts[1]), x);
    parts[1] = e.Select(x < 0, kNan, e.Select(Eq(x, 0), -kInfinity, exponent));
    return parts;
  };
  const Val unusual = e.Bitcast(x, DType::kU32) - 0x00800000 >= 0x7F000000;
  const Vals parts = e.If(e.Any(unusual), split_any, [&] { return split(x); });
  return {parts[0], parts[1]};
}

Val Log(Val x) {
  Emitter& e = *x.emitter;
  const auto [significand, exponent] = Factorize(x);
  const Val r = significand - 1;
  return e.Fma(exponent, ln2, e.Fma(r * r, Polynomial(r, polynomials::kLog1p), r));
}

Val Log1p(Val x) { return Log1pFrom(Log, x); }

// log(1 + small), or log(2a) once `a` is so large that they agree and `small` may overflow.
Val InverseHyperbolic(Val a, Val small) {
  Emitter& e = *a.emitter;
  const Val huge = a > 0x1p26;
  return Log1p(e.Select(huge, a, small)) + e.Select(huge, ln2, e.Constant(DType::kF32, 0));
}

Val Asinh(Val x) {
  const Val a = Abs(x);
  return WithSignOf(x, InverseHyperbolic(a, a + a * a / (1 + Sqrt(x.emitter->Fma(a, a, 1)))));
}

Val Acosh(Val x) {
  Emitter& e = *x.emitter;
  const Val excess = x - 1;
  const Val small = excess + Sqrt(e.Fma(excess, excess, excess + excess));
  return InverseHyperbolic(x, e.Select(x < 1, kNan, small));
}

Val Atanh(Val x) {
  const Val a = Abs(x);
  const Val far = 0.5 * Log1p((a + a) / (1 - a));
  return WithSignOf(x, x.emitter->Select(a < 0.17, OddPolynomial(a, polynomials::kAtanh), far));
}

// a^y, for a >= 0. The product of y and the logarithm needs more bits than float32 has.
Val PositivePower(Val a, Val y) {
  Emitter& e = *a.emitter;
  const auto wide = [&](Val x) { return e.Cast(x, DType::kF64); };
  const auto [significand, exponent] = Factorize(a);
  const Val z = wide(significand - 1) / (wide(significand) + 1);
  const Val half_log = e.Fma(wide(exponent), ln2 / 2, OddPolynomial(z, polynomials::kAtanh));
  const Val half = Clamp(half_log * wide(y), kLowestExponent / 2, kHighestExponent / 2);
  const Val rounded = e.Fma(e.Cast(half, DType::kF32), 1 / ln2, kExponentRounder);
  const Val r = e.Cast(e.Fma(wide(rounded - kExponentRounder), -ln2, half), DType::kF32);
  return ScaledExp(r + r, PowerOfTwo(rounded), PowerOfTwo(rounded));
}

Val Pow(Val x, Val y) {
  Emitter& e = *x.emitter;
  const auto is_whole = [&](Val v) { return Eq(e.Unary(Op::kFloor, v), v); };
  const Val a = Abs(x);
  const Val is_one = Eq(y, 0) | Eq(x, 1) | (Eq(a, 1) & is_whole(y));
  const Val magnitude = e.Select(is_one, 1, PositivePower(a, y));
  const Val is_odd = is_whole(y) & (Abs(y) >= 1) & ~is_whole(y * 0.5);
  const Val is_complex = (x < 0) & (x > -kInfinity) & ~is_whole(y);
  return e.Select(is_complex, kNan, e.Select(is_odd, WithSignOf(x, magnitude), magnitude));
}

Val Apply(Op op, Val x) {
  switch (op) {
    case Op::kExp:
      return Exp(x);
    case Op::kExpm1:
      return Expm1(x);
    case Op::kLog:
      return Log(x);
    case Op::kLog1p:
      return Log1p(x);
    case Op::kTanh:
      return Tanh(x);
    case Op::kErf:
      return Erf(x);
    case Op::kLogistic:
      return Logistic(x);
    case Op::kSin:
      return Sin(x);
    case Op::kCos:
      return Cos(x);
    case Op::kTan:
      return Tan(x);
    case Op::kAsin:
      return Asin(x);
    case Op::kAcos:
      return Acos(x);
    case Op::kAtan:
      return Atan(x);
    case Op::kSinh:
      return Sinh(x);
    case Op::kCosh:
      return Cosh(x);
    case Op::kAsinh:
      return Asinh(x);
    case Op::kAcosh:
      return Acosh(x);
    default:
      CHECK(op == Op::kAtanh) << prim::OpName(op);
      return Atanh(x);
  }
}

}  // namespace
}  // namespace f32

Val Elementary(prim::Op op, Val x) {
  return x.dtype == DType::kF32 ? f32::Apply(op, x) : f64::Apply(op, x);
}

Val Power(Val base, Val exponent) {
  if (base.dtype == DType::kF32) return f32::Pow(base, exponent);
  return base.emitter->CallLibm("pow", {base, exponent});
}

}  // namespace clusterjit::emit
