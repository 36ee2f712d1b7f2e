#ifndef CLUSTERJIT_RUNTIME_BASE_BACKGROUND_H_
#define CLUSTERJIT_RUNTIME_BASE_BACKGROUND_H_

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <thread>

#include "runtime/warnings.h"

namespace clusterjit {

// A session's work on threads of its own, which start on demand and end when idle. Thread-safe.
// Jobs run under a ForkGate::Hold, and the child of a fork forgets those of its parent.
class Background {
 public:
  using Job = std::function<void()>;

  Background();
  Background(const Background&) = delete;
  Background& operator=(const Background&) = delete;
  ~Background() { Stop(); }

  // A job that may dawdle has a queue of its own, so that no other waits behind it.
  enum class Queue : uint8_t { kPrompt, kLeisurely };

  // Runs `job` after those queued before it. These return false, and drop the job, once stopped
  // or if no thread can be started.
  bool Enqueue(Job job, Queue queue = Queue::kPrompt);
  // Runs `job` at once, on a thread that gives way to all others.
  bool StartAtLowPriority(Job job);

  // Jobs poll this, and end early when it is set.
  const std::atomic<bool>& stopping() const;
  // Whether the calling thread is running one of these jobs.
  bool IsCurrent() const;
  // Whether no job is queued or running.
  bool IsIdle() const;

  // A job that calls one of these does not wait.
  void WaitUntilIdle();
  void Stop();
  // Stops every instance, present and future. It also runs at exit.
  static void StopAll();

 private:
  struct State;
  std::shared_ptr<State> state_;
};

// Waits for `job` on a thread that gives way to all others. False if none can be started. A thread
// cannot get its priority back, so the caller's own will not do.
bool RunAtLowPriority(const Background::Job& job);

// For an object whose destructor would wait for the calling thread. Leaks it if no thread can be
// started.
template <typename T>
void DestroyOnAnotherThread(std::unique_ptr<T> object) {
  WarnIfThrown("starting a thread to close a session",
               [&] { std::thread([leaked = object.release()] { delete leaked; }).detach(); });
}

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_BASE_BACKGROUND_H_
