#ifndef CLUSTERJIT_RUNTIME_EXEC_STEP_RUNNER_H_
#define CLUSTERJIT_RUNTIME_EXEC_STEP_RUNNER_H_

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "compiler/target/kernel_abi.h"
#include "ir/graph.h"
#include "runtime/exec/binding.h"
#include "runtime/exec/driver.h"

namespace clusterjit {

class ExecutableProto;
class ThreadPool;

// Hears of each kernel call as it returns.
struct StepObserver {
  std::function<void(int step, std::chrono::steady_clock::time_point start,
                     std::vector<int64_t> task_ns)>
      on_call;
  // Whether to run on one thread, and fill `task_ns` as SessionStatistics has it.
  bool times_tasks = false;

  explicit operator bool() const { return on_call != nullptr; }
};

// An executable's steps, or its prologue's, linked to their code.
class StepRunner {
 public:
  struct Step {
    KernelFunction kernel = nullptr;  // Null for the start or end of a loop.
    int next = 0;                     // The step after this one, or after the loop that it starts.
    std::vector<int32_t> buffers;
    std::vector<int32_t> checks;
    Driver driver;  // Of a general kernel.
    // If set, the step is left out when these two buffers are one.
    std::optional<std::pair<int32_t, int32_t>> copied;
  };

  // What the steps work on.
  struct Operands {
    const Graph& cluster;  // For naming the node whose index check fails.
    const Binding& binding;
    absl::Span<void* const> buffers;
    void* scratch;
    ThreadPool& pool;
    const StepObserver* observer = nullptr;
  };

  enum class Part : uint8_t { kPrologue, kMain };

  // `kernels` are the code of the executable's kernels, then of its routines. Both outlive this.
  StepRunner(const ExecutableProto& executable, Part part,
             absl::Span<const KernelFunction> kernels);

  const std::vector<Step>& steps() const { return steps_; }

  // Runs steps [begin, end), which hold only whole loops.
  absl::Status Run(const Operands& operands, int begin, int end) const;

 private:
  absl::Status Run(const Operands& operands, const int64_t* symbols, int begin, int end) const;

  std::vector<Step> steps_;
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_EXEC_STEP_RUNNER_H_
