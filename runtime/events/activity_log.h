#ifndef CLUSTERJIT_RUNTIME_EVENTS_ACTIVITY_LOG_H_
#define CLUSTERJIT_RUNTIME_EVENTS_ACTIVITY_LOG_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "runtime/listener.h"

namespace clusterjit {

// A listener that appends `{"<message name>": <its protobuf JSON>}` to `path` for each event. A
// line is one write, so that many processes can share the file.
absl::StatusOr<std::shared_ptr<XlaActivityListener>> OpenActivityLog(const std::string& path);
// The same on an open file, which the listener closes. `name` is for errors.
std::shared_ptr<XlaActivityListener> MakeActivityLog(int descriptor, std::string name);

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_EVENTS_ACTIVITY_LOG_H_
