#include "runtime/core/steps.h"

#include <algorithm>

#include "runtime/core/driver.h"
#include "runtime/core/heap.h"

namespace clusterjit::core {
namespace {

constexpr int64_t kIterationsBetweenChecks = 64;

struct StepRunner {
  Failure Run(const int64_t* symbols, int begin, int end) const {
    const std::span steps = executable.image[executable.flat->steps];
    for (int i = begin; i < end; i = steps[i].next) {
      const FlatExecutable::Step& step = steps[i];
      if (binding.steps[i].tasks == 0) continue;
      if (step.copies_from >= 0 && buffers[step.copies_from] == buffers[step.copies_to]) continue;
      if (const Failure failure = step.kernel < 0 ? Loop(i, step.next - 1) : Call(i, step, symbols))
        return failure;
    }
    return {};
  }

  // The loop's body lies between steps `start` and `end`.
  Failure Loop(int start, int end) const {
    const size_t count = binding.symbols.size();
    auto* symbols = static_cast<int64_t*>(__builtin_alloca(count * sizeof(int64_t)));
    std::ranges::copy(binding.symbols, symbols);
    for (int64_t& trip = symbols[count - 1]; trip < binding.steps[start].tasks; ++trip) {
      if (trip % kIterationsBetweenChecks == 0 && caller.ShouldStop())
        return {Failure::Kind::kStopped};
      if (const Failure failure = Run(symbols, start + 1, end)) return failure;
    }
    return {};
  }

  Failure Call(int position, const FlatExecutable::Step& step, const int64_t* symbols) const {
    const auto& [image, flat, functions] = executable;
    Driver driver{image[step.driver], functions + flat->kernels};
    auto* pointers = static_cast<void**>(__builtin_alloca((1 + step.buffers.size) * sizeof(void*)));
    pointers[0] = &driver;
    std::ranges::transform(image[step.buffers], pointers + 1, [&](int b) { return buffers[b]; });
    const bool is_general = !driver.words.empty();
    const Binding::Step& sizes = binding.steps[position];
    const KernelCall call{is_general ? RunDriver : functions[step.kernel],
                          is_general ? pointers : pointers + 1, symbols, sizes.tasks,
                          sizes.scratch_bytes};
    const int64_t code = caller.Call(position, call, sizes, scratch);
    if (code == 0) return {};
    if (code == StepCaller::kStop) return {Failure::Kind::kStopped};
    return {Failure::Kind::kBadIndex, image[step.checks][code - 1]};
  }

  const LinkedExecutable& executable;
  const Binding& binding;
  void* const* buffers;
  void* scratch;
  StepCaller& caller;
};

Failure RunGuarded(const LinkedExecutable& executable, const Binding& binding,
                   const Operands& operands, void** buffers, GuardPages side, StepCaller& caller) {
  const auto& [image, flat, functions] = executable;
  const size_t slots = binding.slot_offsets.size();
  Array<Allocation> arguments, results, parts;
  if (!arguments.Reset(operands.arguments.size()) || !results.Reset(operands.results.size()) ||
      !parts.Reset(slots + 1)) {
    return OutOfMemory(flat->buffers * sizeof(Allocation));
  }
  for (size_t i = 0; i < arguments.size(); ++i) {
    const auto [data, bytes] = operands.arguments[i];
    if (!(arguments[i] = Allocation::Of(bytes, side))) return OutOfMemory(bytes);
    std::copy_n(static_cast<const std::byte*>(data), bytes, arguments[i].data());
  }
  // The workspace is the scratch, then the slots.
  for (size_t i = 0; i <= slots; ++i) {
    const int64_t bytes = (i < slots ? binding.slot_offsets[i] : binding.workspace_bytes) -
                          (i > 0 ? binding.slot_offsets[i - 1] : 0);
    if (!(parts[i] = Allocation::Of(bytes, side))) return OutOfMemory(bytes);
  }
  for (size_t i = 0; i < results.size(); ++i) {
    const int64_t bytes = binding.results[i].bytes;
    if (!(results[i] = Allocation::Of(bytes, side))) return OutOfMemory(bytes);
  }
  const auto place_of = [&](size_t result) {
    const int alias = binding.results[result].alias;
    const bool is_in_place =
        alias >= 0 && operands.results[result] == operands.arguments[alias].data;
    return (is_in_place ? arguments[alias] : results[result]).data();
  };
  for (const auto [b, i] : image[flat->parameter_places]) buffers[b] = arguments[i].data();
  for (const auto [b, i] : image[flat->result_places]) buffers[b] = place_of(i);
  for (const auto [b, i] : image[flat->slot_places]) buffers[b] = parts[i + 1].data();
  const Failure failure =
      RunSteps(executable, binding, buffers, parts[0].data(), caller, 0, flat->steps.size);
  for (size_t i = 0; i < results.size() && !failure; ++i)
    std::copy_n(place_of(i), binding.results[i].bytes,
                static_cast<std::byte*>(operands.results[i]));
  return failure;
}

}  // namespace

Failure RunSteps(const LinkedExecutable& executable, const Binding& binding, void* const* buffers,
                 void* scratch, StepCaller& caller, int begin, int end) {
  return StepRunner{executable, binding, buffers, scratch, caller}.Run(binding.symbols.data(),
                                                                       begin, end);
}

Failure Run(const LinkedExecutable& executable, const Binding& binding, const Operands& operands,
            WorkspacePool& workspaces, GuardPages guard_pages, StepCaller& caller) {
  const auto& [image, flat, functions] = executable;
  Array<void*> buffers;
  if (!buffers.Reset(flat->buffers)) return OutOfMemory(flat->buffers * sizeof(void*));
  std::ranges::copy(operands.constants, buffers.data());
  if (guard_pages != GuardPages::kOff)
    return RunGuarded(executable, binding, operands, buffers.data(), guard_pages, caller);

  WorkspacePool::Loan workspace;
  if (binding.workspace_bytes > 0 && !(workspace = workspaces.Borrow(binding.workspace_bytes)))
    return OutOfMemory(binding.workspace_bytes);
  std::byte* memory = workspace ? workspace->data() : nullptr;
  for (const auto [b, i] : image[flat->parameter_places])
    buffers[b] = const_cast<void*>(operands.arguments[i].data);
  for (const auto [b, i] : image[flat->result_places]) buffers[b] = operands.results[i];
  for (const auto [b, i] : image[flat->slot_places]) buffers[b] = memory + binding.slot_offsets[i];
  return RunSteps(executable, binding, buffers.data(), memory, caller, 0, flat->steps.size);
}

}  // namespace clusterjit::core
