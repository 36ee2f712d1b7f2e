#ifndef CLUSTERJIT_RUNTIME_LISTENER_H_
#define CLUSTERJIT_RUNTIME_LISTENER_H_

#include <memory>
#include <utility>

#include "absl/status/status.h"

namespace clusterjit {

// Defined in proto/xla_activity.pb.h.
class CompileStarted;
class XlaAutoClusteringActivity;
class XlaJitCompilationActivity;
class XlaOptimizationRemark;

// Hears what clusterjit does. It is called on the thread that made the event, which may be a
// background one, with no lock of ours held, so it must be thread-safe and may call back into the
// library. An error or exception becomes a warning, and the other listeners still get the event.
class XlaActivityListener {
 public:
  virtual ~XlaActivityListener() = default;

  virtual absl::Status Listen(const XlaAutoClusteringActivity& activity) = 0;
  virtual absl::Status Listen(const XlaJitCompilationActivity& activity) = 0;
  virtual absl::Status Listen(const XlaOptimizationRemark& remark) = 0;

  // Called on removal, when the listener's session closes, and by FlushListeners().
  virtual void Flush() {}

  // A run of the same cluster from within this call fails, since its code is not there yet.
  virtual absl::Status OnCompileStarted(const CompileStarted& /*event*/) { return {}; }
};

// Names one registration. Dropping a handle leaves its listener registered.
class ListenerHandle {
 public:
  struct Registration;

  ListenerHandle() = default;
  explicit ListenerHandle(std::weak_ptr<Registration> registration)
      : registration_(std::move(registration)) {}

  // Waits for calls in flight on other threads, then flushes and releases the listener. It may be
  // called twice, from the listener itself, or after the listener's session has closed.
  void Remove() const;

 private:
  std::weak_ptr<Registration> registration_;
};

// Registers a listener for all sessions. Listeners are called in the order of registration.
ListenerHandle AddListener(std::shared_ptr<XlaActivityListener> listener);

// Flushes the listeners that AddListener() registered.
void FlushListeners();

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_LISTENER_H_
