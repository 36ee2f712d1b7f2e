#ifndef CLUSTERJIT_IR_DTYPE_H_
#define CLUSTERJIT_IR_DTYPE_H_

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace clusterjit {

// Element types, numbered as in ONNX's TensorProto. In memory, types narrower than a byte take
// one byte each, in its low bits, as ml_dtypes stores them; a bool is a byte holding 0 or 1.
enum class DType : uint8_t {
  kUnknown = 0,
  kF32 = 1,
  kU8 = 2,
  kI8 = 3,
  kU16 = 4,
  kI16 = 5,
  kI32 = 6,
  kI64 = 7,
  kString = 8,
  kBool = 9,
  kF16 = 10,
  kF64 = 11,
  kU32 = 12,
  kU64 = 13,
  kBF16 = 16,
  kF8E4M3FN = 17,
  kF8E4M3FNUZ = 18,
  kF8E5M2 = 19,
  kF8E5M2FNUZ = 20,
  kU4 = 21,
  kI4 = 22,
  kF4E2M1 = 23,
  kF8E8M0 = 24,
  kU2 = 25,
  kI2 = 26,
  kF6E2M3 = 27,
  kF6E3M2 = 28,
};

// All that is known of a type. Nothing follows from its number.
struct DTypeTraits {
  enum class Kind : uint8_t { kUnknown, kBool, kSigned, kUnsigned, kFloat, kString };

  DType type = DType::kUnknown;
  std::string_view name = "unknown";  // NumPy's or ml_dtypes'.
  Kind kind = Kind::kUnknown;
  int bits = 0;                  // Of a value, which may take more in memory. 0 for strings.
  bool is_storage_only = false;  // Primitives only move and bitcast it.
};

inline constexpr auto kDTypes = [] {
  using enum DTypeTraits::Kind;
  constexpr bool kStorageOnly = true;
  return std::to_array<DTypeTraits>({
      {DType::kBool, "bool", kBool, 8},
      {DType::kString, "string", kString, 0},
      {DType::kI8, "int8", kSigned, 8},
      {DType::kI16, "int16", kSigned, 16},
      {DType::kI32, "int32", kSigned, 32},
      {DType::kI64, "int64", kSigned, 64},
      {DType::kU8, "uint8", kUnsigned, 8},
      {DType::kU16, "uint16", kUnsigned, 16},
      {DType::kU32, "uint32", kUnsigned, 32},
      {DType::kU64, "uint64", kUnsigned, 64},
      {DType::kF16, "float16", kFloat, 16},
      {DType::kBF16, "bfloat16", kFloat, 16},
      {DType::kF32, "float32", kFloat, 32},
      {DType::kF64, "float64", kFloat, 64},
      {DType::kI2, "int2", kSigned, 2, kStorageOnly},
      {DType::kI4, "int4", kSigned, 4, kStorageOnly},
      {DType::kU2, "uint2", kUnsigned, 2, kStorageOnly},
      {DType::kU4, "uint4", kUnsigned, 4, kStorageOnly},
      {DType::kF4E2M1, "float4_e2m1fn", kFloat, 4, kStorageOnly},
      {DType::kF6E2M3, "float6_e2m3fn", kFloat, 6, kStorageOnly},
      {DType::kF6E3M2, "float6_e3m2fn", kFloat, 6, kStorageOnly},
      {DType::kF8E4M3FN, "float8_e4m3fn", kFloat, 8, kStorageOnly},
      {DType::kF8E4M3FNUZ, "float8_e4m3fnuz", kFloat, 8, kStorageOnly},
      {DType::kF8E5M2, "float8_e5m2", kFloat, 8, kStorageOnly},
      {DType::kF8E5M2FNUZ, "float8_e5m2fnuz", kFloat, 8, kStorageOnly},
      {DType::kF8E8M0, "float8_e8m0fnu", kFloat, 8, kStorageOnly},
  });
}();

namespace internal {
inline constexpr auto kDTypesByNumber = [] {
  std::array<DTypeTraits, 256> table;
  for (const DTypeTraits& traits : kDTypes) table[static_cast<uint8_t>(traits.type)] = traits;
  return table;
}();
}  // namespace internal

constexpr const DTypeTraits& TraitsOf(DType type) {
  return internal::kDTypesByNumber[static_cast<uint8_t>(type)];
}

// Null for numbers that ONNX does not define, and for complex types.
std::optional<DType> DTypeFromOnnx(int64_t number);

// NumPy's and ml_dtypes' names: "float32", "bfloat16", "float8_e4m3fn", "string".
constexpr std::string_view DTypeName(DType t) { return TraitsOf(t).name; }
std::optional<DType> DTypeFromName(std::string_view name);

constexpr int BitWidth(DType t) { return TraitsOf(t).bits; }
// Bytes per element in memory; 0 for strings.
constexpr int ByteSize(DType t) { return (BitWidth(t) + 7) / 8; }
// Whether ONNX's files hold its elements' bits end to end.
constexpr bool IsPacked(DType t) { return BitWidth(t) % 8 != 0; }

// The 8-bit floats and all narrower types. The predicates below are false for them.
constexpr bool IsStorageOnly(DType t) { return TraitsOf(t).is_storage_only; }
constexpr bool ComputesAs(DType t, DTypeTraits::Kind kind) {
  return TraitsOf(t).kind == kind && !IsStorageOnly(t);
}
constexpr bool IsFloat(DType t) { return ComputesAs(t, DTypeTraits::Kind::kFloat); }
constexpr bool IsHalf(DType t) { return IsFloat(t) && BitWidth(t) == 16; }
constexpr bool IsSigned(DType t) { return ComputesAs(t, DTypeTraits::Kind::kSigned); }
constexpr bool IsUnsigned(DType t) { return ComputesAs(t, DTypeTraits::Kind::kUnsigned); }
constexpr bool IsInteger(DType t) { return IsSigned(t) || IsUnsigned(t); }

}  // namespace clusterjit

#endif  // CLUSTERJIT_IR_DTYPE_H_
