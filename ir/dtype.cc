#include "ir/dtype.h"

namespace clusterjit {

std::optional<DType> DTypeFromOnnx(int64_t number) {
  for (const DTypeTraits& traits : kDTypes) {
    if (static_cast<int64_t>(traits.type) == number) return traits.type;
  }
  return std::nullopt;
}

std::optional<DType> DTypeFromName(std::string_view name) {
  for (const DTypeTraits& traits : kDTypes) {
    if (traits.name == name) return traits.type;
  }
  return std::nullopt;
}

}  // namespace clusterjit
