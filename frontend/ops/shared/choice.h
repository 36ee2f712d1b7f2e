#ifndef CLUSTERJIT_FRONTEND_OPS_SHARED_CHOICE_H_
#define CLUSTERJIT_FRONTEND_OPS_SHARED_CHOICE_H_

#include <algorithm>
#include <initializer_list>
#include <string_view>

#include "absl/strings/str_join.h"
#include "frontend/ops/op_context.h"

namespace clusterjit {

// The position of `value`, that of the attribute `name`, among `choices`.
inline absl::StatusOr<int> FindChoice(std::string_view name, std::string_view value,
                                      std::initializer_list<std::string_view> choices) {
  const auto* found = std::ranges::find(choices, value);
  CLUSTERJIT_REQUIRE(found != choices.end(), "unknown ", name, " '", value, "'; expected one of ",
                     absl::StrJoin(choices, ", "));
  return static_cast<int>(found - choices.begin());
}

inline absl::Status CheckChoice(std::string_view name, std::string_view value,
                                std::initializer_list<std::string_view> choices) {
  return FindChoice(name, value, choices).status();
}

}  // namespace clusterjit

#endif  // CLUSTERJIT_FRONTEND_OPS_SHARED_CHOICE_H_
