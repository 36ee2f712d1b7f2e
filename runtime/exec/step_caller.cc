#include "runtime/exec/step_caller.h"

#include <algorithm>
#include <utility>

#include "runtime/base/interruption.h"
#include "runtime/base/names.h"
#include "runtime/exec/memory.h"

namespace clusterjit {
namespace {

using Clock = std::chrono::steady_clock;

// In FLOPs and bytes, which is enough of a measure of time for deciding when to look for a stop.
constexpr int64_t kWorkBetweenChecks = int64_t{1} << 18;
constexpr int64_t kWorkPerThreadInOneCall = int64_t{1} << 34;
constexpr int64_t kFewestTasksPerThread = 8;

// Runs a step on this thread, in the units that 64 threads would take.
int64_t RunTimed(const core::KernelCall& call, int most_threads, void* scratch,
                 std::vector<int64_t>& task_ns) {
  using core::ThreadPool;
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

}  // namespace

bool InterruptibleCaller::ShouldStop() {
  interruption_ = CheckInterruption();
  return !interruption_.ok();
}

// For a step that may take seconds. The run can stop between the slices.
int64_t InterruptibleCaller::RunInSlices(core::KernelCall call, int threads, int64_t work,
                                         void* scratch) {
  const int64_t tasks = call.tasks;
  const int64_t slices = std::max<int64_t>(
      std::min(work / kWorkPerThreadInOneCall, tasks / kFewestTasksPerThread) / threads, 1);
  // Whole rounds, so that no thread idles at the end of each slice.
  const int64_t round = threads * kFewestTasksPerThread;
  const int64_t slice_tasks = ((tasks + slices - 1) / slices + round - 1) / round * round;
  int64_t least = 0;
  for (; call.first_task < tasks; call.first_task += slice_tasks) {
    if (ShouldStop()) return kStop;
    call.tasks = std::min(slice_tasks, tasks - call.first_task);
    const int64_t code =
        pool_.Run(call, static_cast<int>(std::min<int64_t>(threads, call.tasks)), scratch);
    if (code != 0 && (least == 0 || code < least)) least = code;
  }
  return least;
}

int64_t InterruptibleCaller::Call(int step, const core::KernelCall& call,
                                  const core::Binding::Step& sizes, void* scratch) {
  const Clock::time_point start = observer_ != nullptr ? Clock::now() : Clock::time_point();
  const int64_t work = std::max(sizes.flops, sizes.bytes_moved);
  int64_t code = 0;
  std::vector<int64_t> task_ns;
  if (observer_ != nullptr && observer_->times_tasks && sizes.most_threads > 1) {
    code = ShouldStop() ? kStop : RunTimed(call, sizes.most_threads, scratch, task_ns);
  } else if (work < kWorkBetweenChecks) {
    code = pool_.Run(call, sizes.threads, scratch);
  } else {
    code = RunInSlices(call, sizes.threads, work, scratch);
  }
  if (observer_ != nullptr && code != kStop) observer_->on_call(step, start, std::move(task_ns));
  return code;
}

absl::Status InterruptibleCaller::ToStatus(core::Failure failure, const Graph& cluster) const {
  if (failure.kind == core::Failure::Kind::kStopped) return interruption_;
  if (failure.kind != core::Failure::Kind::kBadIndex) return clusterjit::ToStatus(failure);
  const absl::Status error = absl::InvalidArgumentError("an index is out of range");
  if (failure.detail < 0 || failure.detail >= cluster.nodes.size()) return error;
  return WithContext(Describe(cluster.nodes[failure.detail]), error);
}

absl::Status ToStatus(core::Failure failure) {
  if (!failure) return absl::OkStatus();
  if (failure.kind == core::Failure::Kind::kOutOfMemory) return OutOfMemoryError(failure.detail);
  return absl::InvalidArgumentError("its tensors are too large to address at these shapes");
}

}  // namespace clusterjit
