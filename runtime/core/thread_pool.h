#ifndef CLUSTERJIT_RUNTIME_CORE_THREAD_POOL_H_
#define CLUSTERJIT_RUNTIME_CORE_THREAD_POOL_H_

#include <sched.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <optional>

#include "compiler/target/kernel_abi.h"
#include "runtime/core/allocation.h"

namespace clusterjit::core {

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

// Runs kernels on the calling thread and on workers that spin for a moment, then sleep. Concurrent
// callers share the workers, which start when first needed. Every thread computes in the caller's
// floating-point mode.
class ThreadPool {
 public:
  static constexpr int kMaxThreads = 1024;

  struct Config {
    int threads = 1;  // Counting the caller.
    bool allow_spinning = true;
    int cores = 1;  // Concurrent callers get more workers, while these have room.
    // Where workers may run, if not only where the thread that starts them may.
    std::optional<cpu_set_t> (*cores_of_workers)() = nullptr;
    // If set there are no workers. It calls `work` for each index below `count`, and then returns.
    void (*host_for)(void* host, int count, void (*work)(void* job, int index),
                     void* job) = nullptr;
    void* host = nullptr;
  };

  explicit ThreadPool(const Config& config) : config_(config) {}
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  // Ends the workers. No call may be in flight.
  ~ThreadPool();

  int threads() const { return config_.threads; }
  // How many threads are worth waking for `tasks` that cost `cycles` in all.
  int ThreadsFor(int64_t tasks, int64_t cycles) const {
    return std::min(threads(), MostThreadsFor(tasks, cycles));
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
      return config_.host_for != nullptr ? RunOnHost(call, threads, scratch)
                                         : RunOnTeam(call, threads, scratch);
    return call.Run(scratch, 0, call.tasks);
  }

  // For the child of a fork, which has none of the workers. It then starts its own.
  void ForgetWorkers() {
    for (std::atomic<Team*>& team : teams_) team = nullptr;
  }

 private:
  class Team;

  int64_t RunOnHost(const KernelCall& call, int threads, void* scratch);
  int64_t RunOnTeam(const KernelCall& call, int threads, void* scratch);

  const Config config_;
  std::array<std::atomic<Team*>, 64> teams_{};
  WorkspacePool host_scratch_;
};

}  // namespace clusterjit::core

#endif  // CLUSTERJIT_RUNTIME_CORE_THREAD_POOL_H_
