#ifndef CLUSTERJIT_RUNTIME_EXEC_THREAD_POOL_H_
#define CLUSTERJIT_RUNTIME_EXEC_THREAD_POOL_H_

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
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
// with equal thread counts share a pool, so that one's spinning does not slow the next, and
// concurrent callers share its workers. Workers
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
  int ThreadsFor(int64_t tasks, int64_t cycles) const {
    return std::min(threads_, MostThreadsFor(tasks, cycles));
  }
  static int MostThreadsFor(int64_t tasks, int64_t cycles);
  // The pool cuts a step's tasks into so many units, and gives each thread an equal share of them.
  static int64_t UnitsFor(int64_t tasks, int threads);
  static int64_t FirstTask(int64_t tasks, int64_t units, int64_t unit) {
    return tasks / units * unit + tasks % units * unit / units;
  }

  // Runs the tasks on up to `threads` threads, and returns 0 or the least failure code. `scratch`
  // is the caller's.
  int64_t Run(const KernelCall& call, int threads, void* scratch) {
    if (threads > 1)
      return host_ ? RunOnHost(call, threads, scratch) : RunOnTeam(call, threads, scratch);
    return call.Run(scratch, 0, call.tasks);
  }

  // Calls `work` for runs of tasks that cover [0, tasks). Fails if it runs out of memory.
  absl::Status ParallelFor(int64_t tasks, int64_t cycles,
                           absl::FunctionRef<void(int64_t begin, int64_t end)> work);

  // What a step on two threads takes beyond its work, while the worker spins.
  static std::chrono::nanoseconds MeasureOverhead();

 private:
  class Team;

  ThreadPool(int threads, bool allow_spinning);
  int64_t RunOnHost(const KernelCall& call, int threads, void* scratch);
  int64_t RunOnTeam(const KernelCall& call, int threads, void* scratch);

  int threads_;
  bool allow_spinning_ = false;
  // As many as the cores have room for, so that concurrent callers need not always share one.
  std::vector<std::atomic<Team*>> teams_;
  std::shared_ptr<HostThreadPool> host_;
  std::unique_ptr<WorkspacePool> host_scratch_;
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_EXEC_THREAD_POOL_H_
