#include "compiler/executable/buffer_assignment.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "ir/dim_proto.h"

namespace clusterjit::compiler {
namespace {

using Step = ExecutableProto::Step;

struct Lifetime {
  int buffer;
  int first;
  int last;
};

// In the order of their first steps.
std::vector<Lifetime> FindLifetimes(const ExecutableProto& executable) {
  std::map<int, Lifetime> by_buffer;
  std::vector<std::pair<int, int>> loops;
  for (int position = 0; position < executable.steps_size(); ++position) {
    const Step& step = executable.steps(position);
    if (step.kind() == Step::LOOP_BEGIN) loops.emplace_back(position, position);
    if (step.kind() == Step::LOOP_END) loops.back().second = position;
    for (int buffer : step.buffers()) {
      if (executable.buffers(buffer).kind() != ExecutableProto::Buffer::ARENA) continue;
      by_buffer.try_emplace(buffer, Lifetime{buffer, position, position}).first->second.last =
          position;
    }
  }
  std::vector<Lifetime> lifetimes;
  for (auto [buffer, lifetime] : by_buffer) {
    // What enters or leaves a loop lives through all of it.
    for (const auto& [begin, end] : loops) {
      if (lifetime.first < begin && lifetime.last > begin)
        lifetime.last = std::max(lifetime.last, end);
      if (lifetime.first < end && lifetime.last > end)
        lifetime.first = std::min(lifetime.first, begin);
    }
    lifetimes.push_back(lifetime);
  }
  std::ranges::stable_sort(lifetimes, {}, &Lifetime::first);
  return lifetimes;
}

struct Slot {
  std::vector<Dim> sizes;
  int64_t estimate = 0;
  int busy_until = -1;
};

}  // namespace

void AssignBuffers(ExecutableProto& executable, const std::vector<Dim>& bytes,
                   const Context& context) {
  std::vector<Slot> slots;
  for (const Lifetime& lifetime : FindLifetimes(executable)) {
    const Dim& size = bytes[lifetime.buffer];
    const int64_t estimate = context.Estimate(size);
    // The slot that grows least, then the tightest, then the one most likely still in cache.
    const auto rank = [&](const Slot& slot) {
      return std::tuple(slot.busy_until >= lifetime.first,
                        std::max<int64_t>(estimate - slot.estimate, 0), slot.estimate,
                        -slot.busy_until);
    };
    auto slot = std::ranges::min_element(slots, {}, rank);
    if (slot == slots.end() || slot->busy_until >= lifetime.first)
      slot = slots.emplace(slots.end());
    if (std::ranges::none_of(slot->sizes,
                             [&](const Dim& other) { return ProvablyAtMost(size, other); }))
      slot->sizes.push_back(size);
    slot->estimate = std::max(slot->estimate, estimate);
    slot->busy_until = lifetime.last;
    executable.mutable_buffers(lifetime.buffer)->set_index(static_cast<int>(slot - slots.begin()));
  }
  for (const Slot& slot : slots) {
    ExecutableProto::Slot& proto = *executable.add_slots();
    for (const Dim& size : slot.sizes) *proto.add_bytes() = ToProto(size);
  }
}

}  // namespace clusterjit::compiler
