#ifndef CLUSTERJIT_FRONTEND_OPS_SHARED_CASTS_H_
#define CLUSTERJIT_FRONTEND_OPS_SHARED_CASTS_H_

#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"
#include "ir/builder.h"

// Conversions among all numeric types, the storage-only ones included.
namespace clusterjit {

struct CastOptions {
  enum class Rounding : uint8_t { kUp, kDown, kNearest };
  // Whether a value too large for an 8-bit float becomes its largest, or else infinity or NaN.
  bool saturate = true;
  Rounding power_rounding = Rounding::kUp;  // For float8_e8m0.
};

// A storage-only value as float32, int8 or uint8, exactly. Any other value as it is.
Value Decode(Value x);
// Integers wrap, and floats round to the nearest even value.
Value CastTo(Value x, DType dtype, const CastOptions& options = {});

// Whether `dtype` is an integer of any width.
bool IsAnyInteger(DType dtype);
// The type that the attribute `name` gives by its ONNX number.
absl::StatusOr<DType> ElementType(int64_t number, std::string_view name);

}  // namespace clusterjit

#endif  // CLUSTERJIT_FRONTEND_OPS_SHARED_CASTS_H_
