#ifndef CLUSTERJIT_FRONTEND_OPS_QUANTIZED_OPERANDS_H_
#define CLUSTERJIT_FRONTEND_OPS_QUANTIZED_OPERANDS_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "frontend/ops/op_context.h"

// Checks of quantised operands. `name` is what errors call one, and an absent one passes.
namespace clusterjit {

absl::Status RequireElementType(Value x, DType dtype, std::string_view name);
// Int8 or uint8.
absl::Status RequireBytes(Value x, std::string_view name);

// The scale and zero point of a whole tensor, as scalars.
struct Quantization {
  Value scale;
  Value zero_point;
};
// Reads those of the tensor `name`, which has type `dtype`, from input `position` and the next.
// An omitted zero point is 0.
absl::StatusOr<Quantization> ReadQuantization(const OpContext& c, int position, DType dtype,
                                              std::string_view name);

}  // namespace clusterjit

#endif  // CLUSTERJIT_FRONTEND_OPS_QUANTIZED_OPERANDS_H_
