#ifndef CLUSTERJIT_HOSTS_C_OPTIONS_H_
#define CLUSTERJIT_HOSTS_C_OPTIONS_H_

#include "absl/status/statusor.h"
#include "hosts/c/include/clusterjit.h"
#include "runtime/session.h"

struct clusterjit_options {
  clusterjit::SessionConfig config;
};

namespace clusterjit::c {

// Null gives what clusterjit_options_create() does.
absl::StatusOr<SessionConfig> ConfigOf(const clusterjit_options* options);

}  // namespace clusterjit::c

#endif  // CLUSTERJIT_HOSTS_C_OPTIONS_H_
