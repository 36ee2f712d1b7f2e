#include "runtime/exec/prepared_weights.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "absl/status/status_macros.h"
#include "ir/weight_store.h"
#include "proto/executable.pb.h"
#include "runtime/exec/machine.h"
#include "runtime/exec/step_caller.h"
#include "runtime/exec/thread_pool.h"

namespace clusterjit {
namespace {

using Buffer = ExecutableProto::Buffer;
using Memories = std::vector<std::shared_ptr<void>>;

// The steps that must run to fill the prepared buffers that `memories` lacks. Whatever such a step
// writes is dropped from `memories` and made anew, since running code may be reading the old one.
std::vector<bool> ChooseSteps(const ExecutableProto& executable, Memories& memories) {
  std::vector<bool> wanted(memories.size());
  for (int b = 0; b < memories.size(); ++b) {
    wanted[b] = executable.buffers(b).kind() == Buffer::PREPARED && !memories[b];
  }
  std::vector<bool> chosen(executable.prologue_size());
  for (bool changed = true; std::exchange(changed, false);) {
    for (int s = executable.prologue_size() - 1; s >= 0; --s) {
      const ExecutableProto::Step& step = executable.prologue(s);
      if (chosen[s] || std::ranges::none_of(step.written(), [&](int b) { return wanted[b]; })) {
        continue;
      }
      chosen[s] = changed = true;
      for (const int b : step.buffers()) {
        if (executable.buffers(b).kind() == Buffer::STAGING) wanted[b] = true;
      }
      for (const int b : step.written()) {
        wanted[b] = true;
        memories[b] = nullptr;
      }
    }
  }
  return chosen;
}

absl::StatusOr<std::shared_ptr<void>> Allocate(int64_t bytes, const Machine& machine) {
  ABSL_ASSIGN_OR_RETURN(MemoryBudget::Charge charge, machine.budget.Take(bytes));
  const int64_t whole = core::AlignUp(bytes);
  ABSL_ASSIGN_OR_RETURN(std::shared_ptr<void> memory, AllocateShared(whole, machine.guard_pages));
  if (machine.clears_padding) std::memset(memory.get(), 0, whole);
  return std::const_pointer_cast<void>(WithCharge(std::move(memory), std::move(charge)));
}

// Gives memory to each buffer of `kind` that has none, and returns the allocations with their
// sizes. There is one for all, unless each needs its own guard pages.
absl::StatusOr<std::vector<PreparedWeights::Slab>> AllocateBuffers(
    const ExecutableProto& executable, Buffer::Kind kind, const Machine& machine,
    Memories& memories) {
  std::vector<PreparedWeights::Slab> slabs;
  std::vector<std::pair<int, int64_t>> offsets;
  int64_t total = 0;
  const auto place = [&]() -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(const std::shared_ptr<void> slab, Allocate(total, machine));
    slabs.push_back({slab, std::exchange(total, 0)});
    for (const auto& [b, offset] : std::exchange(offsets, {})) {
      memories[b] = std::shared_ptr<void>(slab, static_cast<std::byte*>(slab.get()) + offset);
      const std::string& data = executable.buffers(b).data();
      std::memcpy(memories[b].get(), data.data(), data.size());
    }
    return absl::OkStatus();
  };
  for (int b = 0; b < memories.size(); ++b) {
    const Buffer& buffer = executable.buffers(b);
    if (buffer.kind() != kind || memories[b]) continue;
    offsets.emplace_back(b, total);
    const int64_t bytes = std::max<int64_t>(buffer.bytes(), std::ssize(buffer.data()));
    if (__builtin_add_overflow(total, core::AlignUp(bytes), &total)) {
      return absl::ResourceExhaustedError("the prepared weights are too large to address");
    }
    if (machine.guard_pages != core::GuardPages::kOff) ABSL_RETURN_IF_ERROR(place());
  }
  if (!offsets.empty()) ABSL_RETURN_IF_ERROR(place());
  return slabs;
}

absl::StatusOr<Tensor> CopyGuarded(const Tensor& tensor, core::GuardPages side) {
  const int64_t bytes = MemoryOf(tensor).bytes;
  ABSL_ASSIGN_OR_RETURN(const std::shared_ptr<void> memory, AllocateShared(bytes, side));
  std::copy_n(tensor.data<std::byte>(), bytes, static_cast<std::byte*>(memory.get()));
  return Tensor::Borrow(tensor.dtype(), tensor.shape(), memory.get(), memory);
}

// One run of the chosen steps of a prologue.
class PrologueRun {
 public:
  PrologueRun(const ExecutableProto& executable, const core::LinkedExecutable& prologue,
              Arguments arguments, const Memories& memories, std::vector<bool> chosen)
      : executable_(executable),
        prologue_(prologue),
        arguments_(arguments),
        chosen_(std::move(chosen)),
        pointers_(memories.size()),
        transient_(memories.size()),
        last_use_(memories.size(), -1) {
    for (int b = 0; b < memories.size(); ++b) {
      const Tensor* weight = WeightIn(b);
      pointers_[b] = weight != nullptr ? const_cast<void*>(weight->data()) : memories[b].get();
    }
    ForEachUse(0, static_cast<int>(chosen_.size()), [&](int s, int b) { last_use_[b] = s; });
    for (const ExecutableProto::Step& step : executable.steps()) {
      for (const int b : step.buffers()) last_use_[b] = -1;
    }
  }

  absl::Status Run(const Graph& cluster, const WeightStore* store, const Machine& machine) {
    const std::vector<int64_t> unused_symbols(executable_.symbols_size());
    core::Binding binding;
    ABSL_RETURN_IF_ERROR(
        ToStatus(core::Bind(prologue_, unused_symbols.data(), machine.pool.threads(), binding)));
    ABSL_ASSIGN_OR_RETURN(const std::shared_ptr<void> scratch,
                          Allocate(binding.workspace_bytes, machine));
    const std::span steps = prologue_.image[prologue_.flat->steps];
    InterruptibleCaller caller(machine.pool);
    for (int s = 0; s < steps.size(); ++s) {
      if (steps[s].kernel >= 0 && !chosen_[s]) binding.steps[s].tasks = 0;
    }
    for (int begin = 0; begin < steps.size(); begin = steps[begin].next) {
      const int end = steps[begin].next;
      absl::Status status;
      ForEachUse(begin, end,
                 [&](int /*s*/, int b) { status.Update(AllocateIfTransient(b, machine)); });
      ABSL_RETURN_IF_ERROR(status);
      ABSL_RETURN_IF_ERROR(caller.ToStatus(
          core::RunSteps(prologue_, binding, pointers_.data(), scratch.get(), caller, begin, end),
          cluster));
      ForEachUse(begin, end, [&](int s, int b) {
        if (last_use_[b] != s) return;
        transient_[b] = nullptr;
        if (store != nullptr && WeightIn(b) != nullptr) store->ReleasePages(*WeightIn(b));
      });
    }
    return absl::OkStatus();
  }

 private:
  template <typename Visit>
  void ForEachUse(int begin, int end, Visit visit) const {
    for (int s = begin; s < end; ++s) {
      if (!chosen_[s]) continue;
      for (const int b : executable_.prologue(s).buffers()) visit(s, b);
    }
  }

  const Tensor* WeightIn(int b) const {
    const Buffer& buffer = executable_.buffers(b);
    if (buffer.kind() != Buffer::PARAMETER) return nullptr;
    const Argument& argument = arguments_[buffer.index()];
    return argument.is_weight ? argument.tensor : nullptr;
  }

  absl::Status AllocateIfTransient(int b, const Machine& machine) {
    const Buffer& buffer = executable_.buffers(b);
    if (buffer.kind() != Buffer::STAGING || pointers_[b] != nullptr) return absl::OkStatus();
    ABSL_ASSIGN_OR_RETURN(transient_[b], Allocate(buffer.bytes(), machine));
    pointers_[b] = transient_[b].get();
    return absl::OkStatus();
  }

  const ExecutableProto& executable_;
  const core::LinkedExecutable& prologue_;
  Arguments arguments_;
  std::vector<bool> chosen_;
  std::vector<void*> pointers_;
  Memories transient_;
  std::vector<int> last_use_;  // -1 for buffers that the main steps use.
};

}  // namespace

absl::StatusOr<Memories> PreparedWeights::Prepare(const ExecutableProto& executable,
                                                  const core::LinkedExecutable& prologue,
                                                  Arguments arguments) {
  const std::scoped_lock lock(prologue_mutex_);
  std::erase_if(by_content_, [](const auto& entry) { return entry.second.expired(); });
  const auto is_shared = [&](int b) {
    const Buffer& buffer = executable.buffers(b);
    return buffer.kind() == Buffer::PREPARED && buffer.content_key() != 0;
  };

  Memories memories(executable.buffers_size());
  for (int b = 0; b < memories.size(); ++b) {
    if (is_shared(b)) memories[b] = by_content_[executable.buffers(b).content_key()].lock();
  }
  std::vector<bool> chosen = ChooseSteps(executable, memories);
  ABSL_RETURN_IF_ERROR(AllocateBuffers(executable, Buffer::LITERAL, machine_, memories).status());
  ABSL_ASSIGN_OR_RETURN(const std::vector<Slab> slabs,
                        AllocateBuffers(executable, Buffer::PREPARED, machine_, memories));
  std::vector<Tensor> copies(arguments.size());
  std::vector<Argument> guarded(arguments.begin(), arguments.end());
  if (machine_.guard_pages != core::GuardPages::kOff) {
    for (size_t i = 0; i < guarded.size(); ++i) {
      if (!guarded[i].is_weight) continue;
      ABSL_ASSIGN_OR_RETURN(copies[i], CopyGuarded(*guarded[i].tensor, machine_.guard_pages));
      guarded[i].tensor = &copies[i];
    }
    arguments = guarded;
  }
  ABSL_RETURN_IF_ERROR(PrologueRun(executable, prologue, arguments, memories, std::move(chosen))
                           .Run(cluster_, store_, machine_));
  for (int b = 0; b < memories.size(); ++b) {
    if (is_shared(b)) by_content_[executable.buffers(b).content_key()] = memories[b];
  }

  const std::scoped_lock slabs_lock(slabs_mutex_);
  std::erase_if(slabs_, [](const Slab& old) { return old.memory.expired(); });
  slabs_.insert(slabs_.end(), slabs.begin(), slabs.end());
  return memories;
}

int64_t PreparedWeights::bytes() {
  const std::scoped_lock lock(slabs_mutex_);
  int64_t total = 0;
  for (const Slab& slab : slabs_) total += slab.memory.expired() ? 0 : slab.bytes;
  return total;
}

}  // namespace clusterjit
