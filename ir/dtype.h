#ifndef CLUSTERJIT_IR_DTYPE_H_
#define CLUSTERJIT_IR_DTYPE_H_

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
};

// Null for numbers that ONNX does not define, and for complex types.
std::optional<DType> DTypeFromOnnx(int64_t number);

// NumPy's and ml_dtypes' names: "float32", "bfloat16", "float8_e4m3fn", "string".
std::string_view DTypeName(DType type);
std::optional<DType> DTypeFromName(std::string_view name);

// Bytes per element in memory; 0 for strings.
int ByteSize(DType type);

constexpr bool IsHalf(DType t) { return t == DType::kF16 || t == DType::kBF16; }
constexpr bool IsFloat(DType t) { return t == DType::kF32 || t == DType::kF64 || IsHalf(t); }
constexpr bool IsSigned(DType t) {
  return t == DType::kI8 || t == DType::kI16 || t == DType::kI32 || t == DType::kI64;
}
constexpr bool IsUnsigned(DType t) {
  return t == DType::kU8 || t == DType::kU16 || t == DType::kU32 || t == DType::kU64;
}
constexpr bool IsInteger(DType t) { return IsSigned(t) || IsUnsigned(t); }

// The 8-bit floats and all 4- and 2-bit types, which primitives only move and bitcast.
constexpr bool IsStorageOnly(DType t) { return t >= DType::kF8E4M3FN; }

}  // namespace clusterjit

#endif  // CLUSTERJIT_IR_DTYPE_H_
