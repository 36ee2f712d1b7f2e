#ifndef CLUSTERJIT_RUNTIME_EVENTS_LISTENER_SET_H_
#define CLUSTERJIT_RUNTIME_EVENTS_LISTENER_SET_H_

#include <memory>
#include <mutex>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "runtime/listener.h"

namespace clusterjit {

// The listeners of the process, or of one session. Thread-safe.
class ListenerSet {
 public:
  static ListenerSet& ProcessWide();

  ListenerSet() = default;
  ListenerSet(const ListenerSet&) = delete;
  ListenerSet& operator=(const ListenerSet&) = delete;
  // Removes, and so flushes, every listener.
  ~ListenerSet();

  ListenerHandle Add(std::shared_ptr<XlaActivityListener> listener);
  // Calls `deliver` on these listeners and the process-wide ones, in the order of registration.
  void Broadcast(absl::FunctionRef<absl::Status(XlaActivityListener&)> deliver);
  void Flush();

 private:
  std::vector<std::shared_ptr<ListenerHandle::Registration>> Snapshot();

  std::mutex mutex_;
  std::vector<std::shared_ptr<ListenerHandle::Registration>> registrations_;
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_EVENTS_LISTENER_SET_H_
