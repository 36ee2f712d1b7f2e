#ifndef CLUSTERJIT_IR_STATUS_H_
#define CLUSTERJIT_IR_STATUS_H_

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

// Returns InvalidArgument, with the other arguments joined as its message, unless `condition`.
#define CLUSTERJIT_REQUIRE(condition, ...)                                          \
  do {                                                                              \
    if (!(condition)) return absl::InvalidArgumentError(absl::StrCat(__VA_ARGS__)); \
  } while (false)

#endif  // CLUSTERJIT_IR_STATUS_H_
