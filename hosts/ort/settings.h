#ifndef CLUSTERJIT_HOSTS_ORT_SETTINGS_H_
#define CLUSTERJIT_HOSTS_ORT_SETTINGS_H_

#include <string>

#include "absl/status/statusor.h"
#include "hosts/ort/api.h"
#include "runtime/options.h"

namespace clusterjit::ort {

// A session's provider options.
struct Settings {
  Options options;
  bool claim_all = false;   // Also what is unlikely to get faster.
  std::string session_tag;  // Repeated in the clustering event.
};

// Starts from CLUSTERJIT_FLAGS. Errors name the option.
absl::StatusOr<Settings> ReadSettings(const OrtSessionOptions* session_options);

}  // namespace clusterjit::ort

#endif  // CLUSTERJIT_HOSTS_ORT_SETTINGS_H_
