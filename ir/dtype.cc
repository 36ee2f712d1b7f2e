#include "ir/dtype.h"

namespace clusterjit {
namespace {

struct Facts {
  DType type;
  std::string_view name;
  int bytes;
};

constexpr Facts kFacts[] = {
    {DType::kF32, "float32", 4},
    {DType::kU8, "uint8", 1},
    {DType::kI8, "int8", 1},
    {DType::kU16, "uint16", 2},
    {DType::kI16, "int16", 2},
    {DType::kI32, "int32", 4},
    {DType::kI64, "int64", 8},
    {DType::kString, "string", 0},
    {DType::kBool, "bool", 1},
    {DType::kF16, "float16", 2},
    {DType::kF64, "float64", 8},
    {DType::kU32, "uint32", 4},
    {DType::kU64, "uint64", 8},
    {DType::kBF16, "bfloat16", 2},
    {DType::kF8E4M3FN, "float8_e4m3fn", 1},
    {DType::kF8E4M3FNUZ, "float8_e4m3fnuz", 1},
    {DType::kF8E5M2, "float8_e5m2", 1},
    {DType::kF8E5M2FNUZ, "float8_e5m2fnuz", 1},
    {DType::kU4, "uint4", 1},
    {DType::kI4, "int4", 1},
    {DType::kF4E2M1, "float4_e2m1fn", 1},
    {DType::kF8E8M0, "float8_e8m0fnu", 1},
    {DType::kU2, "uint2", 1},
    {DType::kI2, "int2", 1},
};

Facts FactsOf(DType type) {
  for (const Facts& facts : kFacts) {
    if (facts.type == type) return facts;
  }
  return {DType::kUnknown, "unknown", 0};
}

}  // namespace

std::optional<DType> DTypeFromOnnx(int64_t number) {
  for (const Facts& facts : kFacts) {
    if (static_cast<int64_t>(facts.type) == number) return facts.type;
  }
  return std::nullopt;
}

std::string_view DTypeName(DType type) { return FactsOf(type).name; }

std::optional<DType> DTypeFromName(std::string_view name) {
  for (const Facts& facts : kFacts) {
    if (facts.name == name) return facts.type;
  }
  return std::nullopt;
}

int ByteSize(DType type) { return FactsOf(type).bytes; }

}  // namespace clusterjit
