#include "compiler/tiling/scratch_sharing.h"

#include <algorithm>

namespace clusterjit::compiler {
namespace {

// Whether `stage` reads each element of `source` only where, and just before, it writes `target`.
bool WritesInPlace(const Stage& stage, BufferId source, const Store& target) {
  // A ragged edge of a jammed stage repeats points, which would read what they have written.
  bool in_place = !stage.contraction && !stage.is_ordered && stage.jam == 1;
  stage.ForEachAccess([&](const Access& access, bool is_store) {
    if (access.buffer == source || access.buffer == target.access.buffer) {
      in_place = in_place && access.index == target.access.index &&
                 is_store == (access.buffer == target.access.buffer);
    }
  });
  const auto load =
      std::ranges::find(stage.exprs, source, [](const Expr& expr) { return expr.access.buffer; });
  return in_place && load != stage.exprs.end() &&
         ByteSize(load->dtype) == ByteSize(stage.exprs[target.value].dtype);
}

}  // namespace

std::map<BufferId, BufferId> ShareScratch(const std::vector<Stage>& stages,
                                          const std::map<BufferId, Dim>& bytes) {
  std::map<BufferId, size_t> last_use;
  for (size_t position = 0; position < stages.size(); ++position) {
    stages[position].ForEachAccess(
        [&](const Access& access, bool) { last_use[access.buffer] = position; });
  }
  // What a tile loop uses may be state for its next pass.
  if (std::ranges::any_of(stages, &Stage::steers_kernel)) {
    for (auto& [buffer, position] : last_use) position = stages.size();
  }
  std::map<BufferId, BufferId> first_user;
  std::vector<BufferId> occupants;
  for (size_t position = 0; position < stages.size(); ++position) {
    std::vector<Store> stores = stages[position].inner_stores;
    stores.insert(stores.end(), stages[position].stores.begin(), stages[position].stores.end());
    for (const Store& store : stores) {
      const Access& access = store.access;
      if (!bytes.contains(access.buffer) || first_user.contains(access.buffer)) continue;
      const auto place = std::ranges::find_if(occupants, [&](BufferId other) {
        return bytes.at(other) == bytes.at(access.buffer) &&
               (last_use[other] < position ||
                (last_use[other] == position && WritesInPlace(stages[position], other, store)));
      });
      if (place == occupants.end()) {
        first_user[access.buffer] = occupants.emplace_back(access.buffer);
      } else {
        first_user[access.buffer] = first_user[*place];
        *place = access.buffer;
      }
    }
  }
  return first_user;
}

}  // namespace clusterjit::compiler
