#ifndef CLUSTERJIT_RUNTIME_BASE_INTERRUPTION_H_
#define CLUSTERJIT_RUNTIME_BASE_INTERRUPTION_H_

#include <atomic>
#include <cstdint>
#include <functional>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace clusterjit {

struct RunConfig;

// While it lives, whatever takes long on this thread can ask whether its run should stop.
class InterruptionScope {
 public:
  // `owner` identifies the session.
  InterruptionScope(const RunConfig& config, const void* owner);
  InterruptionScope(const InterruptionScope&) = delete;
  InterruptionScope& operator=(const InterruptionScope&) = delete;
  ~InterruptionScope();

  // Cancelled if any check has failed, even one whose caller went on regardless.
  absl::Status status() const;
  // Whether a run of the same owner is further up the stack, in its `should_stop`. That run may
  // hold locks which this one needs.
  bool IsReentered() const;

 private:
  friend absl::Status CheckInterruption();
  friend std::function<bool()> InterruptionCheck();

  bool ShouldStop();

  const RunConfig& config_;
  const void* owner_;
  InterruptionScope* outer_;
  int64_t next_question_ns_ = 0;
  bool asking_ = false;
  std::atomic<bool> stopped_ = false;
};

// Cancelled if this thread's run should stop. It takes a few nanoseconds, unless it calls the host.
absl::Status CheckInterruption();

// The same check for threads that help this one, which must end before its run does. Empty outside
// a run.
std::function<bool()> InterruptionCheck();

// Calls `try_once`, which takes a lock or looks at a condition, until it succeeds or this thread's
// run should stop. It sleeps for up to a millisecond in between.
absl::Status WaitInterruptibly(absl::FunctionRef<bool()> try_once);

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_BASE_INTERRUPTION_H_
