#ifndef CLUSTERJIT_FRONTEND_OPS_SHARED_INTERPOLATION_H_
#define CLUSTERJIT_FRONTEND_OPS_SHARED_INTERPOLATION_H_

#include "ir/builder.h"

// What the resampling ops share.
namespace clusterjit {

// The weights of a sample that lies `distance` away.
inline Value LinearWeight(Value distance) { return Maximum(1 - Abs(distance), 0); }
// Keys' cubic convolution, whose slope at distance 1 is `a`.
inline Value CubicWeight(Value distance, double a) {
  const Value d = Abs(distance);
  const Value inner = ((a + 2) * d - (a + 3)) * d * d + 1;
  const Value outer = a * (d - 1) * (d - 2) * (d - 2);
  return Select(Le(d, 1), inner, Select(Ge(d, 2), 0, outer));
}

// The float type in which elements of `dtype` are blended.
constexpr DType BlendingType(DType dtype) {
  const bool is_wide = dtype == DType::kF64 || dtype == DType::kI32 || dtype == DType::kU32 ||
                       dtype == DType::kI64 || dtype == DType::kU64;
  return is_wide ? DType::kF64 : DType::kF32;
}
// Integers are rounded, and saturate.
inline Value FromBlended(Value x, DType dtype) {
  return Convert(IsFloat(dtype) ? x : Unary(prim::Op::kRound, x), dtype);
}

inline Value FloatExtent(Builder& builder, const Dim& extent, DType dtype) {
  return Convert(builder.DimValue(extent), dtype);
}

}  // namespace clusterjit

#endif  // CLUSTERJIT_FRONTEND_OPS_SHARED_INTERPOLATION_H_
