#include "frontend/ops/shared/casts.h"

#include <cmath>
#include <limits>

#include "frontend/ops/op_context.h"
#include "frontend/ops/shared/numeric.h"

namespace clusterjit {
namespace {

using prim::Op;

constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

// A signed float of at most eight bits. Codes are those of positive values.
struct SmallFloat {
  DType dtype;
  int mantissa_bits;
  int bias;
  int sign_bit;
  int largest;
  int overflow;  // What a larger value becomes without saturation.
  int nan;       // Equal to `sign_bit` where there is no negative zero.

  bool has_infinity() const { return overflow != nan && overflow != largest; }
  bool has_nan() const { return overflow != largest; }
  bool nan_replaces_negative_zero() const { return has_nan() && nan == sign_bit; }
};

constexpr SmallFloat kSmallFloats[] = {
    {DType::kF8E4M3FN, 3, 7, 0x80, 0x7E, 0x7F, 0x7F},
    {DType::kF8E4M3FNUZ, 3, 8, 0x80, 0x7F, 0x80, 0x80},
    {DType::kF8E5M2, 2, 15, 0x80, 0x7B, 0x7C, 0x7E},
    {DType::kF8E5M2FNUZ, 2, 16, 0x80, 0x7F, 0x80, 0x80},
    // These have no NaN, which becomes negative zero as in ml_dtypes.
    {DType::kF4E2M1, 1, 1, 0x8, 0x7, 0x7, 0x8},
    {DType::kF6E2M3, 3, 1, 0x20, 0x1F, 0x1F, 0x20},
    {DType::kF6E3M2, 2, 3, 0x20, 0x1F, 0x1F, 0x20},
};

const SmallFloat* FindSmallFloat(DType dtype) {
  for (const SmallFloat& format : kSmallFloats) {
    if (format.dtype == dtype) return &format;
  }
  return nullptr;
}

// Float32 or float64.
struct WideFloat {
  DType bits;
  int mantissa_bits;
  int bias;
};
constexpr WideFloat kFloat32{DType::kI32, 23, 127};
constexpr WideFloat kFloat64{DType::kI64, 52, 1023};
constexpr int kPowerBias = 127;
constexpr int kPowerNaN = 0xFF;

Value ShiftLeft(Value x, int count) { return Binary(Op::kShiftLeft, x, count); }
Value ShiftRight(Value x, int count) { return Binary(Op::kShiftRight, x, count); }
Value CodeOf(Value x) { return Convert(Bitcast(x, DType::kU8), DType::kI32); }
Value FromCode(Value code, DType dtype) { return Bitcast(Convert(code, DType::kU8), dtype); }

Value DecodeSmallFloat(Value x, const SmallFloat& format) {
  const Value code = CodeOf(x);
  const Value magnitude = And(code, format.sign_bit - 1);
  const Value rebiased = magnitude + ((kFloat32.bias - format.bias) << format.mantissa_bits);
  const Value normal =
      Bitcast(ShiftLeft(rebiased, kFloat32.mantissa_bits - format.mantissa_bits), DType::kF32);
  const Value subnormal =
      Convert(magnitude, DType::kF32) * std::ldexp(1, 1 - format.bias - format.mantissa_bits);
  Value y = Select(Lt(magnitude, 1 << format.mantissa_bits), subnormal, normal);
  if (format.nan_replaces_negative_zero()) {
    y = Select(Eq(code, format.nan), kNaN, y);
  } else if (format.has_nan()) {
    y = Select(Gt(magnitude, format.largest), kNaN, y);
  }
  if (format.has_infinity()) y = Select(Eq(magnitude, format.overflow), kInfinity, y);
  return Select(Eq(And(code, format.sign_bit), 0), y, -y);
}

// `x` is float32 or float64.
Value EncodeSmallFloat(Value x, const SmallFloat& format, bool saturate) {
  const WideFloat& wide = x.dtype() == DType::kF64 ? kFloat64 : kFloat32;
  const Value magnitude = Abs(x);
  const Value bits = Bitcast(magnitude, wide.bits);
  const int dropped = wide.mantissa_bits - format.mantissa_bits;
  const Value half_to_even = And(ShiftRight(bits, dropped), 1) + (std::ldexp(1, dropped - 1) - 1);
  const Value normal = ShiftRight(bits + half_to_even, dropped) -
                       ((wide.bias - format.bias) << format.mantissa_bits);
  const Value subnormal =
      Convert(Unary(Op::kRound, magnitude * std::ldexp(1, format.bias - 1 + format.mantissa_bits)),
              wide.bits);
  Value code = Select(Lt(magnitude, std::ldexp(1, 1 - format.bias)), subnormal, normal);
  code = Select(Gt(code, format.largest), saturate ? format.largest : format.overflow, code);
  code = Select(Ne(x, x), format.nan, code);
  Value negative = Lt(Bitcast(x, wide.bits), 0);
  if (format.nan_replaces_negative_zero()) negative = And(negative, Ne(code, 0));
  return FromCode(Select(negative, Or(code, format.sign_bit), code), format.dtype);
}

// Float8_e8m0 holds a biased exponent and nothing else.
Value DecodePower(Value x) {
  const Value code = CodeOf(x);
  const Value power = Bitcast(ShiftLeft(code, kFloat32.mantissa_bits), DType::kF32);
  return Select(Eq(code, kPowerNaN), kNaN, Select(Eq(code, 0), std::ldexp(1, -kPowerBias), power));
}

Value EncodePower(Value x, const CastOptions& options) {
  using Rounding = CastOptions::Rounding;
  // In float64 the whole range is normal.
  const Value magnitude = Abs(Convert(x, DType::kF64));
  const Value clamped =
      Minimum(Maximum(magnitude, std::ldexp(1, -kPowerBias)), std::ldexp(1, kPowerBias));
  const double unit = std::ldexp(1, kFloat64.mantissa_bits);
  Value bits = Bitcast(clamped, kFloat64.bits);
  if (options.power_rounding == Rounding::kUp) bits = bits + (unit - 1);
  if (options.power_rounding == Rounding::kNearest) bits = bits + unit / 2;
  const Value code = ShiftRight(bits, kFloat64.mantissa_bits) - (kFloat64.bias - kPowerBias);
  const Value is_nan = Ne(magnitude, options.saturate ? magnitude : clamped);
  return FromCode(Select(is_nan, kPowerNaN, code), DType::kF8E8M0);
}

}  // namespace

bool IsAnyInteger(DType dtype) {
  const DTypeTraits::Kind kind = TraitsOf(dtype).kind;
  return kind == DTypeTraits::Kind::kSigned || kind == DTypeTraits::Kind::kUnsigned;
}

absl::StatusOr<DType> ElementType(int64_t number, std::string_view name) {
  const std::optional<DType> dtype = DTypeFromOnnx(number);
  CLUSTERJIT_REQUIRE(dtype && *dtype != DType::kUnknown, name, " is ", number,
                     ", which is not a supported element type");
  return *dtype;
}

Value Decode(Value x) {
  const DType dtype = x.dtype();
  if (!IsStorageOnly(dtype)) return x;
  if (const SmallFloat* format = FindSmallFloat(dtype)) return DecodeSmallFloat(x, *format);
  if (dtype == DType::kF8E8M0) return DecodePower(x);
  const int spare = 8 - BitWidth(dtype);
  const bool is_signed = TraitsOf(dtype).kind == DTypeTraits::Kind::kSigned;
  return ShiftRight(ShiftLeft(Bitcast(x, is_signed ? DType::kI8 : DType::kU8), spare), spare);
}

Value CastTo(Value x, DType dtype, const CastOptions& options) {
  if (x.dtype() == dtype) return x;
  x = Decode(x);
  if (!IsStorageOnly(dtype)) return Convert(x, dtype);
  if (dtype == DType::kF8E8M0) return EncodePower(x, options);
  if (const SmallFloat* format = FindSmallFloat(dtype)) {
    return EncodeSmallFloat(x.dtype() == DType::kF64 ? x : Convert(x, DType::kF32), *format,
                            options.saturate);
  }
  return FromCode(And(Convert(x, DType::kI32), (1 << BitWidth(dtype)) - 1), dtype);
}

}  // namespace clusterjit
