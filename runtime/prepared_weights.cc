#include "runtime/prepared_weights.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "absl/status/status_macros.h"
#include "frontend/model.h"
#include "proto/executable.pb.h"
#include "runtime/binding.h"
#include "runtime/memory.h"
#include "runtime/schedule.h"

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

// Gives each buffer of `kind` that has no memory a part of one new block, which is returned.
absl::StatusOr<std::shared_ptr<Block>> AllocateSlab(const ExecutableProto& executable,
                                                    Buffer::Kind kind, Memories& memories) {
  std::vector<std::pair<int, int64_t>> offsets;
  int64_t total = 0;
  for (int b = 0; b < memories.size(); ++b) {
    const Buffer& buffer = executable.buffers(b);
    if (buffer.kind() != kind || memories[b]) continue;
    offsets.emplace_back(b, total);
    const int64_t bytes = std::max<int64_t>(buffer.bytes(), std::ssize(buffer.data()));
    if (__builtin_add_overflow(total, AlignUp(bytes), &total)) {
      return absl::ResourceExhaustedError("the prepared weights are too large to address");
    }
  }
  ABSL_ASSIGN_OR_RETURN(Block block, Block::Allocate(total));
  const auto slab = std::make_shared<Block>(std::move(block));
  for (const auto& [b, offset] : offsets) {
    memories[b] = std::shared_ptr<void>(slab, slab->data() + offset);
    const std::string& data = executable.buffers(b).data();
    std::memcpy(memories[b].get(), data.data(), data.size());
  }
  return slab;
}

// One run of the chosen steps of a prologue.
class PrologueRun {
 public:
  PrologueRun(const ExecutableProto& executable, const Schedule& schedule, Arguments arguments,
              const Memories& memories, std::vector<bool> chosen)
      : executable_(executable),
        schedule_(schedule),
        arguments_(arguments),
        chosen_(std::move(chosen)),
        pointers_(memories.size()),
        staging_(memories.size()),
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

  absl::Status Run(const Graph& cluster, const WeightStore* store, ThreadPool& pool) {
    ABSL_ASSIGN_OR_RETURN(Binding binding, BindPrologue(executable_, pool));
    ABSL_ASSIGN_OR_RETURN(const Block scratch, Block::Allocate(binding.workspace_bytes));
    const std::vector<Schedule::Step>& steps = schedule_.steps();
    for (int s = 0; s < steps.size(); ++s) {
      if (steps[s].kernel != nullptr && !chosen_[s]) binding.steps[s].tasks = 0;
    }
    for (int begin = 0; begin < steps.size(); begin = steps[begin].next) {
      const int end = steps[begin].next;
      absl::Status status;
      ForEachUse(begin, end, [&](int /*s*/, int b) { status.Update(Stage(b)); });
      ABSL_RETURN_IF_ERROR(status);
      ABSL_RETURN_IF_ERROR(
          schedule_.Run({cluster, binding, pointers_, scratch.data(), pool}, begin, end));
      ForEachUse(begin, end, [&](int s, int b) {
        if (last_use_[b] != s) return;
        staging_[b] = Block();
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
      for (const int b : schedule_.steps()[s].buffers) visit(s, b);
    }
  }

  const Tensor* WeightIn(int b) const {
    const Buffer& buffer = executable_.buffers(b);
    if (buffer.kind() != Buffer::PARAMETER) return nullptr;
    const Argument& argument = arguments_[buffer.index()];
    return argument.is_weight ? argument.tensor : nullptr;
  }

  absl::Status Stage(int b) {
    const Buffer& buffer = executable_.buffers(b);
    if (buffer.kind() != Buffer::STAGING || pointers_[b] != nullptr) return absl::OkStatus();
    ABSL_ASSIGN_OR_RETURN(staging_[b], Block::Allocate(buffer.bytes()));
    pointers_[b] = staging_[b].data();
    return absl::OkStatus();
  }

  const ExecutableProto& executable_;
  const Schedule& schedule_;
  Arguments arguments_;
  std::vector<bool> chosen_;
  std::vector<void*> pointers_;
  std::vector<Block> staging_;
  std::vector<int> last_use_;  // -1 for buffers that the main steps use.
};

}  // namespace

absl::StatusOr<Memories> PreparedWeights::Prepare(const ExecutableProto& executable,
                                                  const Schedule& prologue, Arguments arguments) {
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
  ABSL_RETURN_IF_ERROR(AllocateSlab(executable, Buffer::LITERAL, memories).status());
  ABSL_ASSIGN_OR_RETURN(const std::shared_ptr<Block> slab,
                        AllocateSlab(executable, Buffer::PREPARED, memories));
  ABSL_RETURN_IF_ERROR(PrologueRun(executable, prologue, arguments, memories, std::move(chosen))
                           .Run(cluster_, store_, pool_));
  for (int b = 0; b < memories.size(); ++b) {
    if (is_shared(b)) by_content_[executable.buffers(b).content_key()] = memories[b];
  }

  const std::scoped_lock slabs_lock(slabs_mutex_);
  std::erase_if(slabs_, [](const Slab& old) { return old.memory.expired(); });
  slabs_.push_back({slab, slab->bytes()});
  return memories;
}

int64_t PreparedWeights::bytes() {
  const std::scoped_lock lock(slabs_mutex_);
  int64_t total = 0;
  for (const Slab& slab : slabs_) total += slab.memory.expired() ? 0 : slab.bytes;
  return total;
}

}  // namespace clusterjit
