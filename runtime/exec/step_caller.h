#ifndef CLUSTERJIT_RUNTIME_EXEC_STEP_CALLER_H_
#define CLUSTERJIT_RUNTIME_EXEC_STEP_CALLER_H_

#include <chrono>
#include <cstdint>
#include <functional>
#include <vector>

#include "absl/status/status.h"
#include "ir/graph.h"
#include "runtime/core/steps.h"

namespace clusterjit {

// Hears of each kernel call as it returns.
struct StepObserver {
  std::function<void(int step, std::chrono::steady_clock::time_point start,
                     std::vector<int64_t> task_ns)>
      on_call;
  // Whether to run on one thread, and fill `task_ns` as SessionStatistics has it.
  bool times_tasks = false;

  explicit operator bool() const { return on_call != nullptr; }
};

// Calls the steps of one run, which can be interrupted and observed.
class InterruptibleCaller final : public core::StepCaller {
 public:
  explicit InterruptibleCaller(core::ThreadPool& pool, const StepObserver* observer = nullptr)
      : StepCaller(pool), observer_(observer) {}

  int64_t Call(int step, const core::KernelCall& call, const core::Binding::Step& sizes,
               void* scratch) override;
  bool ShouldStop() override;

  absl::Status ToStatus(core::Failure failure, const Graph& cluster) const;

 private:
  int64_t RunInSlices(core::KernelCall call, int threads, int64_t work, void* scratch);

  const StepObserver* observer_;
  absl::Status interruption_;
};

// For a failure of anything but a step.
absl::Status ToStatus(core::Failure failure);

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_EXEC_STEP_CALLER_H_
