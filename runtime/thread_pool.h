#ifndef CLUSTERJIT_RUNTIME_THREAD_POOL_H_
#define CLUSTERJIT_RUNTIME_THREAD_POOL_H_

#include <atomic>
#include <cstdint>
#include <vector>

#include "compiler/kernel_abi.h"

namespace clusterjit {

// All tasks of one step.
struct KernelCall {
  KernelFunction function = nullptr;
  void* const* buffers = nullptr;
  const int64_t* symbols = nullptr;
  int64_t tasks = 0;
  int64_t scratch_bytes = 0;
};

// Runs kernels on the calling thread and on workers that spin for a moment, then sleep. Sessions
// with equal thread counts share a pool, so that one's spinning does not slow the next. Workers
// start when first needed, also in the child of a fork, and last as long as the process.
class ThreadPool {
 public:
  // `threads` counts the caller.
  static ThreadPool& Shared(int threads);

  int threads() const { return threads_; }
  // How many threads are worth waking for `tasks` that cost `cycles` in all.
  int ThreadsFor(int64_t tasks, int64_t cycles) const;

  // Runs the tasks on up to `threads` threads, and returns 0 or the least failure code. `scratch`
  // is the caller's. If other callers have all the workers, this one runs the tasks alone.
  int64_t Run(const KernelCall& call, int threads, void* scratch) {
    if (threads > 1) return RunOnTeam(call, threads, scratch);
    return call.function(call.buffers, call.symbols, scratch, 0, call.tasks);
  }

 private:
  class Team;

  explicit ThreadPool(int threads);
  int64_t RunOnTeam(const KernelCall& call, int threads, void* scratch);

  int threads_;
  // As many as the cores have room for, so that concurrent callers can each have one.
  std::vector<std::atomic<Team*>> teams_;
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_THREAD_POOL_H_
