#include "compiler/tiling/loop_fusion.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <utility>

namespace clusterjit::compiler {
namespace {

constexpr size_t kMaxExprs = 160;

// `map` over the variables of `next`, if those of the two correspond one to one.
std::optional<Stage> InVarsOf(Stage map, const Stage& next, const std::vector<Var>& shared) {
  std::map<int, const Var*> match;
  for (const Var& var : shared) match[var.id] = next.FindVar(var.id);
  for (const Store& store : map.stores) {
    for (const Expr& load : next.exprs) {
      if (load.kind != Expr::Kind::kLoad || load.access.buffer != store.access.buffer) continue;
      for (size_t axis = 0; axis < load.access.index.size(); ++axis) {
        const std::optional<int> from = store.access.index[axis].symbol();
        const std::optional<int> to = load.access.index[axis].symbol();
        if (from && to && map.FindVar(*from) != nullptr)
          match.try_emplace(*from, next.FindVar(*to));
      }
    }
  }
  std::set<const Var*> targets;
  for (const Var& var : map.parallel) {
    const Var* target = match[var.id];
    if (target == nullptr || target->extent != var.extent || !targets.insert(target).second)
      return std::nullopt;
  }
  if (targets.size() != next.AllVars().size()) return std::nullopt;
  map.ForEachIndex([&](Dim& index) {
    index = index.Substitute([&](int id) {
      return match.contains(id) ? std::optional(match[id]->dim()) : std::nullopt;
    });
  });
  return map;
}

std::optional<Stage> MergeLoops(const Stage& first, const Stage& next,
                                const std::vector<Var>& shared, Context& context) {
  const auto decline = [&](const std::string& why) {
    return context.Decline(next.origin(), "no loop fusion with the stage before: " + why);
  };
  if (!first.reduced.empty()) return decline("that is no map");
  if (next.contraction) return decline("the micro-kernel reads only memory");
  if (first.exprs.size() + next.exprs.size() > kMaxExprs)
    return decline("the loop would be too long");
  const std::optional<Stage> map = InVarsOf(first, next, shared);
  if (!map) return decline("they run over different points");

  // `next` may read what `map` writes only at the same point, and may write nothing that it uses.
  bool conflicts = false;
  next.ForEachAccess([&](const Access& later, bool later_stores) {
    map->ForEachAccess([&](const Access& earlier, bool earlier_stores) {
      conflicts |=
          later.buffer == earlier.buffer && (later_stores || (earlier_stores && later != earlier));
    });
  });
  if (conflicts) return decline("one point needs the results of others");

  Stage merged = next;
  merged.exprs = map->exprs;
  std::vector<ExprId> moved;
  for (Expr expr : next.exprs) {
    const auto source = std::ranges::find(map->stores, expr.access, &Store::access);
    for (ExprId& operand : expr.operands) operand = moved[operand];
    moved.push_back(source != map->stores.end() ? source->value : merged.Add(std::move(expr)));
  }
  if (merged.reduced_value >= 0) merged.reduced_value = moved[merged.reduced_value];
  for (Store& store : merged.inner_stores) store.value = moved[store.value];
  for (Store& store : merged.stores) store.value = moved[store.value];
  std::vector<Store>& stores = merged.reduced.empty() ? merged.stores : merged.inner_stores;
  stores.insert(stores.begin(), map->stores.begin(), map->stores.end());
  merged.requirements.insert(merged.requirements.end(), map->requirements.begin(),
                             map->requirements.end());
  merged.origins.insert(map->origins.begin(), map->origins.end());
  return merged;
}

void FuseLoopsOf(Kernel& kernel, Context& context) {
  if (kernel.is_group()) return;
  std::vector<Stage> stages;
  for (Stage& stage : kernel.stages) {
    while (!stages.empty()) {
      std::optional<Stage> merged = MergeLoops(stages.back(), stage, kernel.shared, context);
      if (!merged) break;
      stage = *std::move(merged);
      stages.pop_back();
    }
    stages.push_back(std::move(stage));
  }
  kernel.stages = std::move(stages);
}

}  // namespace

Phases<Kernel> FuseLoops(Phases<Kernel> kernels, Context& context) {
  if (!context.Enabled(Optimization::kLoopFusion)) return kernels;
  for (Kernel& kernel : kernels.prologue) FuseLoopsOf(kernel, context);
  for (Kernel& kernel : kernels.steps) FuseLoopsOf(kernel, context);
  return kernels;
}

}  // namespace clusterjit::compiler
