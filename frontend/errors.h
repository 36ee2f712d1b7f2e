#ifndef CLUSTERJIT_FRONTEND_ERRORS_H_
#define CLUSTERJIT_FRONTEND_ERRORS_H_

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "ir/status.h"

namespace clusterjit {

template <typename... Parts>
absl::Status InvalidModel(const Parts&... message) {
  return absl::InvalidArgumentError(absl::StrCat(message...));
}

// `status`, with the place where it arose before its message.
template <typename... Parts>
absl::Status Within(const absl::Status& status, const Parts&... place) {
  if (status.ok()) return status;
  return WithContext(absl::StrCat(place...), status);
}

}  // namespace clusterjit

#endif  // CLUSTERJIT_FRONTEND_ERRORS_H_
