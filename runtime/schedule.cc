#include "runtime/schedule.h"

#include "absl/container/inlined_vector.h"
#include "absl/status/status_macros.h"
#include "proto/executable.pb.h"
#include "runtime/names.h"
#include "runtime/thread_pool.h"

namespace clusterjit {
namespace {

absl::Status IndexError(const Graph& cluster, int32_t origin) {
  const absl::Status error = absl::InvalidArgumentError("an index is out of range");
  if (origin < 0 || origin >= cluster.nodes.size()) return error;
  return WithContext(Describe(cluster.nodes[origin]), error);
}

}  // namespace

Schedule::Schedule(const ExecutableProto& executable, Part part,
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
    if (step.kind() == ExecutableProto::Step::LOOP_BEGIN) loop = position;
    if (step.kind() == ExecutableProto::Step::LOOP_END) steps_[loop].next = position + 1;
  }
}

absl::Status Schedule::Run(const Frame& frame, int begin, int end) const {
  return Run(frame, frame.binding.symbols.data(), begin, end);
}

absl::Status Schedule::Run(const Frame& frame, const int64_t* symbols, int begin, int end) const {
  absl::InlinedVector<void*, 32> pointers;
  for (int i = begin; i < end; i = steps_[i].next) {
    const Step& step = steps_[i];
    const Binding::Step& sizes = frame.binding.steps[i];
    if (sizes.tasks == 0) continue;
    if (step.kernel == nullptr) {
      absl::InlinedVector<int64_t, 16> in_loop(symbols, symbols + frame.binding.symbols.size());
      for (in_loop.back() = 0; in_loop.back() < sizes.tasks; ++in_loop.back()) {
        ABSL_RETURN_IF_ERROR(Run(frame, in_loop.data(), i + 1, step.next - 1));
      }
      continue;
    }
    pointers.resize(step.buffers.size());
    for (size_t b = 0; b < pointers.size(); ++b) pointers[b] = frame.buffers[step.buffers[b]];
    using Clock = std::chrono::steady_clock;
    const Clock::time_point start = frame.observer != nullptr ? Clock::now() : Clock::time_point();
    const int64_t code =
        frame.pool.Run({step.kernel, pointers.data(), symbols, sizes.tasks, sizes.scratch_bytes},
                       sizes.threads, frame.scratch);
    if (frame.observer != nullptr) (*frame.observer)(i, start);
    if (code != 0) return IndexError(frame.cluster, step.checks.at(code - 1));
  }
  return absl::OkStatus();
}

}  // namespace clusterjit
