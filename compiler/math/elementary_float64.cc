#include "compiler/math/elementary_float64.h"

#include <bit>
#include <cstdint>
#include <limits>
#include <numbers>

#include "compiler/math/elementary_support.h"

namespace clusterjit::emit::f64 {
namespace {

using prim::Op;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

constexpr int kFractionBits = 52;
constexpr double kBias = 1023;
// Adding this rounds to an integer, which lands in the low bits of the sum, biased as an exponent.
constexpr double kRounder = 0x1.8p52 + kBias;
// The first part of log(2) is short enough for its multiples to be exact.
constexpr double kLn2High = 0x1.62e42feep-1;
constexpr double kLn2Low = 0x1.a39ef35793c76p-33;

Val BitsOf(Val x) { return x.emitter->Bitcast(x, DType::kU64); }
Val FromBits(Val bits) { return bits.emitter->Bitcast(bits, DType::kF64); }

// 2^n, from n + kRounder.
Val PowerOfTwo(Val rounded) { return FromBits(BitsOf(rounded) << kFractionBits); }

// exp(x) = (1 + near) * 2^n.
struct Exponential {
  Val near;
  Val rounded;  // n + kRounder.
};

Exponential Reduce(Val x) {
  // At |r| <= log(2) / 2, the first term of Taylor's series that is left out is 4e-18.
  constexpr int kDegree = 13;
  Emitter& e = *x.emitter;
  const Val rounded = e.Fma(x, std::numbers::log2e, kRounder);
  const Val n = rounded - kRounder;
  const Val r = e.Fma(n, -kLn2Low, e.Fma(n, -kLn2High, x));
  double factorial = 1;
  for (int k = 2; k <= kDegree; ++k) factorial *= k;
  Val tail = e.Constant(DType::kF64, 1 / factorial);
  for (int k = kDegree; k > 2; --k) {
    factorial /= k;
    tail = e.Fma(tail, r, 1 / factorial);
  }
  return {e.Fma(r * r, tail, r), rounded};
}

// 2^n is applied in halves, which reaches denormals and infinity.
Val Exp(Val x) {
  const auto [near, rounded] = Reduce(Clamp(x, -750, 710));
  const Val n = rounded - kRounder;
  const Val half = x.emitter->Fma(n, 0.5, kRounder);
  return (near + 1) * PowerOfTwo(half) * PowerOfTwo(n - (half - kRounder) + kRounder);
}

// For |x| < 700.
Val ModerateExpm1(Val x) {
  const auto [near, rounded] = Reduce(x);
  const Val scale = PowerOfTwo(rounded);
  return x.emitter->Fma(scale, near, scale - 1);
}

Val Expm1(Val x) {
  Emitter& e = *x.emitter;
  return e.Select(Eq(x, 0), x, e.Select(x > 40, Exp(x), ModerateExpm1(Greatest(-40, x))));
}

Val Tanh(Val x) {
  const Val excess = ModerateExpm1(2 * Least(20, Abs(x)));
  return FromBits(BitsOf(excess / (excess + 2)) | (BitsOf(x) ^ BitsOf(Abs(x))));
}

Val Logistic(Val x) {
  const Val small = Exp(-Abs(x));
  return x.emitter->Select(x < 0, small, 1) / (1 + small);
}

// With x = (1 + f) * 2^n and s = f / (2 + f), log(1 + f) = 2 atanh(s), and 2s = f - sf.
Val Log(Val x) {
  constexpr int kTerms = 10;  // At s^2 < 0.0295, the next is 6e-19 of the result.
  Emitter& e = *x.emitter;
  const auto bits = [&](double value) {
    return e.Bits(DType::kU64, std::bit_cast<uint64_t>(value));
  };
  const Val is_tiny = x < 0x1p-1022;
  const Val lowest = bits(std::numbers::sqrt2 / 2);
  const Val shifted = BitsOf(e.Select(is_tiny, x * 0x1p54, x)) + (bits(1) - lowest);
  const Val f = FromBits((shifted & (0x1p52 - 1)) + lowest) - 1;
  const Val biased = FromBits((shifted >> kFractionBits) | bits(0x1p52)) - 0x1p52;
  const Val n = biased - e.Select(is_tiny, e.Constant(DType::kF64, kBias + 54), kBias);

  const Val s = f / (2 + f);
  const Val square = s * s;
  Val series = e.Constant(DType::kF64, 2.0 / (2 * kTerms + 1));
  for (int k = kTerms - 1; k > 0; --k) series = e.Fma(series, square, 2.0 / (2 * k + 1));
  const Val small = e.Fma(s, e.Fma(series, square, -f), n * kLn2Low);
  const Val result = e.Fma(n, kLn2High, f + small);
  const Val unusual = e.Select(Eq(x, 0), -kInfinity, e.Select(x < 0, kNan, x));
  return e.Select((x > 0) & (x < kInfinity), result, unusual);
}

}  // namespace

Val Apply(Op op, Val x) {
  switch (op) {
    case Op::kExp:
      return Exp(x);
    case Op::kExpm1:
      return Expm1(x);
    case Op::kLog:
      return Log(x);
    case Op::kLog1p:
      return Log1pFrom(Log, x);
    case Op::kTanh:
      return Tanh(x);
    case Op::kLogistic:
      return Logistic(x);
    default:
      return x.emitter->CallLibm(prim::OpName(op), {x});
  }
}

}  // namespace clusterjit::emit::f64
