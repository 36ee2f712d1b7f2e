#ifndef CLUSTERJIT_RUNTIME_EXEC_THREAD_POOL_H_
#define CLUSTERJIT_RUNTIME_EXEC_THREAD_POOL_H_

#include <chrono>
#include <cstdint>
#include <memory>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "runtime/core/thread_pool.h"

namespace clusterjit {

class HostThreadPool;

// Sessions with equal thread counts share a pool, so that one's spinning does not slow the next.
// Its workers last as long as the process, and start again in the child of a fork.
class ThreadPool : public core::ThreadPool {
 public:
  // `threads` counts the caller.
  static ThreadPool& Shared(int threads, bool allow_spinning = true);
  // Has no workers, and runs on up to `threads` of the host's.
  ThreadPool(std::shared_ptr<HostThreadPool> host, int threads);

  // Calls `work` for runs of tasks that cover [0, tasks). Fails if it runs out of memory.
  absl::Status ParallelFor(int64_t tasks, int64_t cycles,
                           absl::FunctionRef<void(int64_t begin, int64_t end)> work);

  // What a step on two threads takes beyond its work, while the worker spins.
  static std::chrono::nanoseconds MeasureOverhead();

 private:
  ThreadPool(int threads, bool allow_spinning);

  std::shared_ptr<HostThreadPool> host_;
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_EXEC_THREAD_POOL_H_
