#include <numbers>
#include <numeric>
#include <string_view>
#include <vector>

#include "compiler/math/elementary_polynomials.h"
#include "compiler/math/elementary_support.h"

namespace clusterjit::emit::f32 {
namespace {

using std::numbers::pi;

// x - turns * pi, for `turns` a multiple of a half below 2^19. Pi's parts are all positive, which
// keeps the sign of a zero.
Val SubtractTurns(Val x, Val turns) {
  Emitter& e = *x.emitter;
  if (e.target().capabilities().has_fma) {
    for (double part : {0x1.921fb4p+1, 0x1.4442d0p-23, 0x1.84698ap-47}) x = e.Fma(turns, -part, x);
    return x;
  }
  const Val wide = e.Cast(turns, DType::kF64);
  return e.Cast(e.Cast(x, DType::kF64) - wide * 0x1.921fb544p+1 - wide * 0x1.0b4611a626331p-33,
                DType::kF32);
}

// `fast`, with libm's result in the lanes where `x` exceeds `limit`.
Val LibmBeyond(double limit, std::string_view name, Val x, Val fast) {
  Emitter& e = *x.emitter;
  const Val beyond = Abs(x) > limit;
  const auto patch = [&] {
    // Rotating the lanes past one call keeps this rare path short.
    std::vector<int64_t> rotation(x.lanes);
    std::iota(rotation.begin(), rotation.end(), 1);
    const Vals slow = e.For(e.Int(0), e.Int(x.lanes), e.Int(1), {x}, [&](Val, const Vals& lanes) {
      const Val result = e.CallLibm(name, {e.Lane(lanes[0], 0)});
      return Vals{e.Shuffle(lanes[0], e.Splat(result, x.lanes), rotation)};
    });
    return Vals{e.Select(beyond, slow[0], fast)};
  };
  return e.If(e.Any(beyond), patch, [&] { return Vals{fast}; })[0];
}

// sin(r), negated where the integer in `rounded` is odd.
Val SignedSin(Val r, Val rounded) {
  const Val square = r * r;
  const Val sine = r * r.emitter->Fma(square, Polynomial(square, polynomials::kSin), 1);
  return FromBits(BitsOf(sine) ^ (BitsOf(rounded) << 31));
}

// asin(a) where a <= 1/2, and acos(a) / 2 above that.
Val ReducedAsin(Val a) {
  Emitter& e = *a.emitter;
  const Val large = a > 0.5;
  const Val square = e.Select(large, e.Fma(a, -0.5, 0.5), a * a);
  const Val root = e.Select(large, Sqrt(square), a);
  return e.Fma(root * square, Polynomial(square, polynomials::kAsin), root);
}

}  // namespace

Val Sin(Val x) {
  const Val rounded = x.emitter->Fma(x, 1 / pi, kRounder);
  return LibmBeyond(0x1p20, "sin", x, SignedSin(SubtractTurns(x, rounded - kRounder), rounded));
}

Val Cos(Val x) {
  const Val rounded = x.emitter->Fma(x, 1 / pi, 0.5) + kRounder;
  const Val r = SubtractTurns(x, rounded - kRounder - 0.5);
  return LibmBeyond(0x1p20, "cos", x, SignedSin(r, rounded));
}

Val Tan(Val x) {
  Emitter& e = *x.emitter;
  const Val a = Abs(x);
  const Val rounded = e.Fma(a, 2 / pi, kRounder);
  const Val near = OddPolynomial(SubtractTurns(a, (rounded - kRounder) * 0.5), polynomials::kTan);
  const Val tangent = e.Select(Eq(BitsOf(rounded) & 1, 0), near, -1 / near);
  return LibmBeyond(0x1p16, "tan", x, FromBits(BitsOf(tangent) ^ (BitsOf(x) & INT32_MIN)));
}

Val Asin(Val x) {
  Emitter& e = *x.emitter;
  const Val reduced = ReducedAsin(Abs(x));
  return WithSignOf(x, e.Select(Abs(x) > 0.5, e.Fma(reduced, -2, pi / 2), reduced));
}

Val Acos(Val x) {
  Emitter& e = *x.emitter;
  const Val reduced = ReducedAsin(Abs(x));
  const Val at_ends = e.Select(x < 0, e.Fma(reduced, -2, pi), reduced + reduced);
  return e.Select(Abs(x) > 0.5, at_ends, pi / 2 - WithSignOf(x, reduced));
}

Val Atan(Val x) {
  Emitter& e = *x.emitter;
  const Val a = Abs(x);
  const Val reduced = OddPolynomial(e.Select(a > 1, 1 / a, a), polynomials::kAtan);
  return WithSignOf(x, e.Select(a > 1, pi / 2 - reduced, reduced));
}

}  // namespace clusterjit::emit::f32
