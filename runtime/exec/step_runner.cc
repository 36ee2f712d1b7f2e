#include "runtime/exec/step_runner.h"

#include <algorithm>

#include "absl/container/inlined_vector.h"
#include "absl/status/status_macros.h"
#include "proto/executable.pb.h"
#include "runtime/base/interruption.h"
#include "runtime/base/names.h"
#include "runtime/exec/thread_pool.h"

namespace clusterjit {
namespace {

// In FLOPs and bytes, which is enough of a measure of time for deciding when to look for a stop.
constexpr int64_t kWorkBetweenChecks = int64_t{1} << 18;
constexpr int64_t kWorkPerThreadInOneCall = int64_t{1} << 34;
constexpr int64_t kFewestTasksPerThread = 8;
constexpr int64_t kIterationsBetweenChecks = 64;

// Runs a step that may take seconds in slices, between which the run can stop. Returns the least
// failure code.
absl::StatusOr<int64_t> RunInSlices(const StepRunner::Operands& operands, KernelCall call,
                                    int threads, int64_t work) {
  const int64_t tasks = call.tasks;
  const int64_t slices = std::max<int64_t>(
      std::min(work / kWorkPerThreadInOneCall, tasks / kFewestTasksPerThread) / threads, 1);
  // Whole rounds, so that no thread idles at the end of each slice.
  const int64_t round = threads * kFewestTasksPerThread;
  const int64_t slice_tasks = ((tasks + slices - 1) / slices + round - 1) / round * round;
  int64_t least = 0;
  for (; call.first_task < tasks; call.first_task += slice_tasks) {
    ABSL_RETURN_IF_ERROR(CheckInterruption());
    call.tasks = std::min(slice_tasks, tasks - call.first_task);
    const int64_t code = operands.pool.Run(
        call, static_cast<int>(std::min<int64_t>(threads, call.tasks)), operands.scratch);
    if (code != 0 && (least == 0 || code < least)) least = code;
  }
  return least;
}

// Runs a step on this thread, in the units that 64 threads would take.
int64_t RunTimed(const KernelCall& call, int most_threads, void* scratch,
                 std::vector<int64_t>& task_ns) {
  using Clock = std::chrono::steady_clock;
  const int64_t units = ThreadPool::UnitsFor(call.tasks, std::min(most_threads, 64));
  task_ns.reserve(units);
  int64_t code = 0;
  Clock::time_point last = Clock::now();
  for (int64_t unit = 0; unit < units && code == 0; ++unit) {
    code = call.Run(scratch, ThreadPool::FirstTask(call.tasks, units, unit),
                    ThreadPool::FirstTask(call.tasks, units, unit + 1));
    const Clock::time_point start = std::exchange(last, Clock::now());
    task_ns.push_back(std::chrono::nanoseconds(last - start).count());
  }
  return code;
}

absl::Status IndexError(const Graph& cluster, int32_t origin) {
  const absl::Status error = absl::InvalidArgumentError("an index is out of range");
  if (origin < 0 || origin >= cluster.nodes.size()) return error;
  return WithContext(Describe(cluster.nodes[origin]), error);
}

}  // namespace

StepRunner::StepRunner(const ExecutableProto& executable, Part part,
                       absl::Span<const KernelFunction> kernels) {
  int loop = 0;
  for (const ExecutableProto::Step& step :
       part == Part::kPrologue ? executable.prologue() : executable.steps()) {
    const int position = static_cast<int>(steps_.size());
    steps_.push_back(
        {step.kind() == ExecutableProto::Step::CALL ? kernels.at(step.kernel()) : nullptr,
         position + 1,
         {step.buffers().begin(), step.buffers().end()},
         {step.checks().begin(), step.checks().end()}});
    if (step.kind() == ExecutableProto::Step::CALL && steps_.back().kernel == nullptr) {
      steps_.back().kernel = RunDriver;
      steps_.back().driver = {executable.kernels(step.kernel()).driver(),
                              kernels.subspan(executable.kernels_size())};
    }
    if (step.has_copies_from()) steps_.back().copied = {step.copies_from(), step.written(0)};
    if (step.kind() == ExecutableProto::Step::LOOP_BEGIN) loop = position;
    if (step.kind() == ExecutableProto::Step::LOOP_END) steps_[loop].next = position + 1;
  }
}

absl::Status StepRunner::Run(const Operands& operands, int begin, int end) const {
  return Run(operands, operands.binding.symbols.data(), begin, end);
}

absl::Status StepRunner::Run(const Operands& operands, const int64_t* symbols, int begin,
                             int end) const {
  absl::InlinedVector<void*, 32> pointers;
  for (int i = begin; i < end; i = steps_[i].next) {
    const Step& step = steps_[i];
    const Binding::Step& sizes = operands.binding.steps[i];
    if (sizes.tasks == 0) continue;
    if (step.copied &&
        operands.buffers[step.copied->first] == operands.buffers[step.copied->second])
      continue;
    if (step.kernel == nullptr) {
      absl::InlinedVector<int64_t, 16> in_loop(symbols, symbols + operands.binding.symbols.size());
      for (in_loop.back() = 0; in_loop.back() < sizes.tasks; ++in_loop.back()) {
        if (in_loop.back() % kIterationsBetweenChecks == 0)
          ABSL_RETURN_IF_ERROR(CheckInterruption());
        ABSL_RETURN_IF_ERROR(Run(operands, in_loop.data(), i + 1, step.next - 1));
      }
      continue;
    }
    pointers.clear();
    if (step.kernel == RunDriver) pointers.push_back(const_cast<Driver*>(&step.driver));
    for (const int32_t buffer : step.buffers) pointers.push_back(operands.buffers[buffer]);
    using Clock = std::chrono::steady_clock;
    const Clock::time_point start =
        operands.observer != nullptr ? Clock::now() : Clock::time_point();
    const KernelCall call{step.kernel, pointers.data(), symbols, sizes.tasks, sizes.scratch_bytes};
    const int64_t work = std::max(sizes.flops, sizes.bytes_moved);
    int64_t code = 0;
    std::vector<int64_t> task_ns;
    if (operands.observer != nullptr && operands.observer->times_tasks && sizes.most_threads > 1) {
      ABSL_RETURN_IF_ERROR(CheckInterruption());
      code = RunTimed(call, sizes.most_threads, operands.scratch, task_ns);
    } else if (work < kWorkBetweenChecks) {
      code = operands.pool.Run(call, sizes.threads, operands.scratch);
    } else {
      ABSL_ASSIGN_OR_RETURN(code, RunInSlices(operands, call, sizes.threads, work));
    }
    if (operands.observer != nullptr) operands.observer->on_call(i, start, std::move(task_ns));
    if (code != 0) return IndexError(operands.cluster, step.checks.at(code - 1));
  }
  return absl::OkStatus();
}

}  // namespace clusterjit
