#ifndef CLUSTERJIT_RUNTIME_EXEC_THREAD_POOL_H_
#define CLUSTERJIT_RUNTIME_EXEC_THREAD_POOL_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "compiler/target/kernel_abi.h"

namespace clusterjit {

class HostThreadPool;
class WorkspacePool;

// Tasks of one step.
struct KernelCall {
  KernelFunction function = nullptr;
  void* const* buffers = nullptr;
  const int64_t* symbols = nullptr;
  int64_t tasks = 0;
  int64_t scratch_bytes = 0;
  int64_t first_task = 0;

  // `begin` and `end` count from `first_task`.
  int64_t Run(void* scratch, int64_t begin, int64_t end) const {
    return function(buffers, symbols, scratch, first_task + begin, first_task + end);
  }
};

// Runs kernels on the calling thread and on workers that spin for a moment, then sleep. Sessions
// with equal thread counts share a pool, so that one's spinning does not slow the next. Workers
// start when first needed, also in the child of a fork, and last as long as the process.
// Every thread computes in the caller's floating-point mode.
class ThreadPool {
 public:
  // `threads` counts the caller.
  static ThreadPool& Shared(int threads, bool allow_spinning = true);
  // Has no workers, and runs on up to `threads` of the host's.
  ThreadPool(std::shared_ptr<HostThreadPool> host, int threads);
  ~ThreadPool();

  int threads() const { return threads_; }
  // How many threads are worth waking for `tasks` that cost `cycles` in all.
  int ThreadsFor(int64_t tasks, int64_t cycles) const;

  // Runs the tasks on up to `threads` threads, and returns 0 or the least failure code. `scratch`
  // is the caller's. If other callers have all the workers, this one runs the tasks alone.
  int64_t Run(const KernelCall& call, int threads, void* scratch) {
    if (threads > 1)
      return host_ ? RunOnHost(call, threads, scratch) : RunOnTeam(call, threads, scratch);
    return call.Run(scratch, 0, call.tasks);
  }

 private:
  class Team;

  ThreadPool(int threads, bool allow_spinning);
  int64_t RunOnHost(const KernelCall& call, int threads, void* scratch);
  int64_t RunOnTeam(const KernelCall& call, int threads, void* scratch);

  int threads_;
  bool allow_spinning_ = false;
  // As many as the cores have room for, so that concurrent callers can each have one.
  std::vector<std::atomic<Team*>> teams_;
  std::shared_ptr<HostThreadPool> host_;
  std::unique_ptr<WorkspacePool> host_scratch_;
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_EXEC_THREAD_POOL_H_
