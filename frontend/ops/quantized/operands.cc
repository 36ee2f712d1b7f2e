#include "frontend/ops/quantized/operands.h"

#include <string>

#include "frontend/ops/shared/numeric.h"

namespace clusterjit {

absl::Status RequireElementType(Value x, DType dtype, std::string_view name) {
  CLUSTERJIT_REQUIRE(!x || x.dtype() == dtype, name, " must be ", DTypeName(dtype), ", not ",
                     DTypeName(x.dtype()));
  return absl::OkStatus();
}

absl::Status RequireBytes(Value x, std::string_view name) {
  CLUSTERJIT_REQUIRE(!x || x.dtype() == DType::kI8 || x.dtype() == DType::kU8, name,
                     " must be int8 or uint8, not ", DTypeName(x.dtype()));
  return absl::OkStatus();
}

absl::StatusOr<Quantization> ReadQuantization(const OpContext& c, int position, DType dtype,
                                              std::string_view name) {
  const std::string scale_name = absl::StrCat(name, "_scale");
  const std::string zero_name = absl::StrCat(name, "_zero_point");
  const Value zero_point = c.input(position + 1);
  ABSL_RETURN_IF_ERROR(RequireElementType(c.input(position), DType::kF32, scale_name));
  ABSL_RETURN_IF_ERROR(RequireElementType(zero_point, dtype, zero_name));
  Quantization result;
  ABSL_ASSIGN_OR_RETURN(result.scale, ReadScalar(c.input(position), scale_name));
  ABSL_ASSIGN_OR_RETURN(
      result.zero_point,
      ReadScalar(zero_point ? zero_point : ZeroOf(c.builder(), dtype), zero_name));
  return result;
}

}  // namespace clusterjit
