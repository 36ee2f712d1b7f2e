#include "compiler/tiling/kernel_fusion.h"

#include <algorithm>
#include <map>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "compiler/loops/access_patterns.h"

namespace clusterjit::compiler {
namespace {

constexpr size_t kMaxLookBack = 12;
constexpr size_t kMaxStages = 12;
// A kernel should leave work for this many threads, unless it is too small for threads.
constexpr double kMinPoints = 8;
constexpr double kSmallWork = 16384;
constexpr double kLongSum = 16;
constexpr double kNegligible = 64;  // Points of work for each byte that passes between stages.

// In sizes of the L2 cache: how much of the right operands each tile may read again.
constexpr double kMaxRhs = 1.0 / 8;
constexpr double kMaxRhsIfSpilling = 2;
// Decoding a byte of it again costs as much as reading this many.
constexpr double kDecodingWeight = 16;
// How many points' worth of passed bytes the L2 cache must hold.
constexpr double kPointsInCache = 2;
constexpr double kPointsToFillRegisters = 12;

constexpr std::string_view kNotFused = "not fused with the kernel that feeds it: ";

struct Traffic {
  double work = 0;  // Points of all stages.
  // For one point of the shared variables: what stages hand on, and the contractions' right
  // operands.
  double passed_bytes = 0;
  double rhs_bytes = 0;
  bool needs_many_points = false;  // One point has too few rows for a register tile.
};

struct Objection {
  std::string_view reason;
  bool is_near_miss = false;  // Fusing was of real use, so users hear of it.
};

// How a group of stages uses each buffer.
struct Usage {
  std::vector<Shape> indices;
  bool is_read = false;
  bool is_written = false;
};
using Usages = std::map<BufferId, Usage>;

void AddUsages(const Stage& stage, Usages& usages) {
  stage.ForEachAccess([&](const Access& access, bool is_store) {
    Usage& usage = usages[access.buffer];
    usage.indices.push_back(access.index);
    (is_store ? usage.is_written : usage.is_read) = true;
  });
}

struct Group {
  Kernel kernel;
  Usages usages;
};

// The buffers that fix the order of `a` and `b`.
std::vector<BufferId> Links(const Usages& a, const Usages& b) {
  std::vector<BufferId> links;
  for (const auto& [buffer, usage] : a) {
    const auto other = b.find(buffer);
    if (other != b.end() && (usage.is_written || other->second.is_written)) links.push_back(buffer);
  }
  return links;
}

// The axis that every one of the accesses indexes with exactly `var`, or -1. A diagonal has none:
// in a tile of scratch, the variable counts from the tile's start along every axis.
int AxisOf(const Usage& usage, int var) {
  for (const Shape& index : usage.indices) {
    if (std::ranges::count_if(index, [&](const Dim& dim) { return dim.Mentions(var); }) > 1)
      return -1;
  }
  for (size_t axis = 0; axis < usage.indices[0].size(); ++axis) {
    if (std::ranges::all_of(usage.indices,
                            [&](const Shape& index) { return index[axis].symbol() == var; }))
      return static_cast<int>(axis);
  }
  return -1;
}

bool IsColumn(const Stage& stage, int var) {
  return stage.contraction && stage.contraction->column == var;
}

// Renames `stage`'s variables to those of the group that they match, and returns the matched ones.
std::vector<Var> Align(const Group& group, Stage& stage, const Usages& usages,
                       const std::vector<BufferId>& links) {
  std::vector<Var> shared;
  const std::vector<Var> own = stage.parallel;
  for (const Var& theirs : group.kernel.shared) {
    const auto match = std::ranges::find_if(own, [&](const Var& var) {
      return var.extent == theirs.extent && !IsColumn(stage, var.id) &&
             std::ranges::all_of(links, [&](BufferId buffer) {
               const int axis = AxisOf(group.usages.at(buffer), theirs.id);
               return axis >= 0 && axis == AxisOf(usages.at(buffer), var.id);
             });
    });
    if (match == own.end() || std::ranges::any_of(group.kernel.stages, [&](const Stage& s) {
          return IsColumn(s, theirs.id);
        }))
      continue;
    stage.ReplaceVar(match->id, theirs.dim(), {theirs});
    shared.push_back(theirs);
  }
  return shared;
}

class Fuser {
 public:
  explicit Fuser(Context& context) : context_(context) {}

  void Add(Stage stage) {
    Usages usages;
    AddUsages(stage, usages);
    if (stage.group >= 0 && !groups_.empty() &&
        groups_.back().kernel.stages[0].group == stage.group) {
      Group& group = groups_.back();
      AddUsages(stage, group.usages);
      std::erase_if(group.kernel.shared,
                    [&](const Var& var) { return !HasVar(stage.parallel, var.id); });
      group.kernel.stages.push_back(std::move(stage));
      return;
    }
    if (stage.group < 0 && context_.Enabled(Optimization::kKernelFusion) &&
        JoinRecentGroup(stage, usages))
      return;
    std::vector<Var> shared = stage.parallel;
    groups_.push_back({{{std::move(stage)}, std::move(shared)}, std::move(usages)});
  }

  std::vector<Kernel> Finish() {
    std::vector<Kernel> kernels;
    for (Group& group : groups_) kernels.push_back(std::move(group.kernel));
    return kernels;
  }

 private:
  bool JoinRecentGroup(const Stage& stage, const Usages& usages) {
    size_t position = groups_.size();
    for (; position > 0 && groups_.size() - position < kMaxLookBack; --position) {
      if (groups_[position - 1].kernel.stages[0].is_loop_marker()) break;
      if (TryJoin(position - 1, stage, usages)) return true;
    }
    const auto is_linked = [&](const Group& group) { return !Links(usages, group.usages).empty(); };
    if (std::any_of(groups_.begin(), groups_.begin() + static_cast<ptrdiff_t>(position),
                    is_linked)) {
      context_.Decline(stage.origin(),
                       absl::StrCat(kNotFused, "that is too far back, or outside this loop"));
    }
    return false;
  }

  // A group that gains a stage runs where that stage would have: after all the other groups. So
  // none of the later ones may depend on it.
  bool CanMoveToEnd(size_t position) const {
    return std::all_of(
        groups_.begin() + static_cast<ptrdiff_t>(position) + 1, groups_.end(),
        [&](const Group& later) { return Links(groups_[position].usages, later.usages).empty(); });
  }

  // Independent maps that stream the same input are best run together too.
  static std::vector<BufferId> CommonInputs(const Group& group, const Stage& stage,
                                            const Usages& usages) {
    const auto is_map = [](const Stage& s) { return s.reduced.empty(); };
    if (!is_map(stage) || !std::ranges::all_of(group.kernel.stages, is_map)) return {};
    for (const auto& [buffer, usage] : usages) {
      const bool is_streamed = std::ranges::all_of(
          stage.parallel, [&](const Var& var) { return AxisOf(usage, var.id) >= 0; });
      if (is_streamed && group.usages.contains(buffer)) return {buffer};
    }
    return {};
  }

  bool TryJoin(size_t position, const Stage& stage, const Usages& usages) {
    const Group& group = groups_[position];
    std::vector<BufferId> links = Links(group.usages, usages);
    const bool is_sibling = links.empty();
    if (is_sibling) links = CommonInputs(group, stage, usages);
    if (links.empty()) return false;
    const auto decline = [&](std::string_view why) {
      context_.Decline(
          stage.origin(),
          absl::StrCat(is_sibling ? "not fused with a kernel on the same input: " : kNotFused,
                       why));
      return false;
    };
    if (stage.is_isolated || group.kernel.stages[0].is_isolated)
      return decline("a packing, halo, scan, sort or scatter runs alone");
    if (group.kernel.is_group()) return decline("that has tiles of its own");
    if (group.kernel.stages.size() >= kMaxStages) return decline("that is full");
    if (!CanMoveToEnd(position)) return decline("a kernel between them depends on it");

    Group joined = group;
    Stage& added = joined.kernel.stages.emplace_back(stage);
    joined.kernel.shared = Align(group, added, usages, links);
    AddUsages(added, joined.usages);
    if (is_sibling && (joined.kernel.shared.size() != group.kernel.shared.size() ||
                       added.parallel.size() != group.kernel.shared.size())) {
      return decline("their loops differ");
    }
    if (const std::optional<Objection> objection = FindObjection(joined, group.kernel)) {
      if (!objection->is_near_miss || joined.kernel.shared.empty() || stage.origins.empty())
        return decline(objection->reason);
      context_.AddRemark({RemarkKind::kMissedFastPath, absl::StrCat(kNotFused, objection->reason),
                          stage.origin()});
      return false;
    }
    groups_.erase(groups_.begin() + static_cast<ptrdiff_t>(position));
    groups_.push_back(std::move(joined));
    return true;
  }

  // Whether a map would walk down a few columns of more rows than the cache holds. On its own, it
  // streams whole rows.
  bool IsLongStrip(const Stage& stage, const std::vector<Var>& shared) const {
    constexpr double kStripBytes = 256;
    if (!stage.reduced.empty() || shared.size() != 1) return false;
    const double rows = context_.Estimate(stage.parallel) / context_.Estimate(shared);
    return context_.Offset(stage.stores[0].access).StrideOf(shared[0].id) == 1 &&
           rows * kStripBytes >= static_cast<double>(context_.geometry().l2_bytes);
  }

  // Whether a tile of a map would be short runs far apart, as when it writes some planes of an
  // image.
  bool WritesPlanes(const Stage& stage, const std::vector<Var>& shared) const {
    if (!stage.reduced.empty()) return false;
    std::vector<Var> vars = stage.parallel;
    SortByStride(vars, stage.stores[0].access, context_);
    return !vars.empty() && vars.size() > shared.size() && HasVar(shared, vars.back().id);
  }

  Traffic EstimateTraffic(const Group& group) const {
    const Kernel& kernel = group.kernel;
    Traffic traffic;
    for (const Stage& stage : kernel.stages) {
      traffic.work += context_.Estimate(stage.AllVars());
      stage.ForEachAccess([&](const Access& access, bool is_store) {
        if (is_store && group.usages.at(access.buffer).is_read)
          traffic.passed_bytes += BytesPerPoint(access, stage, kernel.shared, context_);
      });
      if (!stage.contraction) continue;
      traffic.needs_many_points |= !FillsRegisterTiles(stage, kernel.shared, context_);
      traffic.rhs_bytes +=
          (stage.contraction->decoded >= 0 ? kDecodingWeight : 1) *
          BytesPerPoint(stage.exprs[stage.contraction->rhs].access, stage, kernel.shared, context_);
    }
    return traffic;
  }

  // Null unless `joined`, which is `before` and one more stage, would be slower than its parts.
  std::optional<Objection> FindObjection(const Group& joined, const Kernel& before) const {
    const Kernel& kernel = joined.kernel;
    const auto [work, passed_bytes, rhs_bytes, needs_many_points] = EstimateTraffic(joined);
    if (work <= kSmallWork) return std::nullopt;

    const Stage& previous = before.stages.back();
    const Stage& added = kernel.stages.back();
    const bool only_copies = added.reduced.empty() && added.exprs.size() == 1;
    if (only_copies && !previous.contraction && context_.Estimate(previous.reduced) >= kLongSum) {
      return Objection{"a long sum's loops would be tied to the order of its few results"};
    }
    const bool joins_maps_by_columns = kernel.shared.size() == 1 && previous.reduced.empty() &&
                                       before.stages.size() == 1 &&
                                       WritesPlanes(added, kernel.shared);
    if (joins_maps_by_columns || IsLongStrip(added, kernel.shared))
      return Objection{"the map would walk down columns, where alone it streams rows"};
    if (passed_bytes == 0 && WritesPlanes(added, kernel.shared))
      return Objection{"nothing passes between them, and alone each writes in one run"};

    const double points = context_.Estimate(kernel.shared);
    const double points_before = context_.Estimate(before.shared);
    const bool saves_little = passed_bytes > 0 && passed_bytes * points * kNegligible < work;
    if (!before.stages[0].reduced.empty() && saves_little && points < points_before) {
      return Objection{"it would save little traffic, and cost a reduction some of its tasks"};
    }

    // A large rhs is better streamed once, unless what passes between stages would leave the cache.
    const auto l2 = static_cast<double>(context_.geometry().l2_bytes);
    const auto fewest_points =
        static_cast<double>(Context::LowEstimate(Product(ExtentsOf(kernel.shared))));
    const bool spills_if_apart = passed_bytes * fewest_points > l2;
    if (rhs_bytes > l2 * (spills_if_apart ? kMaxRhsIfSpilling : kMaxRhs)) {
      return Objection{"every tile would read all of a large right operand"};
    }

    if (kernel.shared.empty() || points < std::min(kMinPoints, points_before)) {
      return Objection{"too few independent tiles would remain", /*is_near_miss=*/true};
    }
    if (passed_bytes * (needs_many_points ? kPointsToFillRegisters : kPointsInCache) > l2) {
      return Objection{"one tile would not fit in the cache", /*is_near_miss=*/true};
    }
    return std::nullopt;
  }

  Context& context_;
  std::vector<Group> groups_;
};

// A temporary is local if one kernel writes it and no other touches it.
void MarkLocalBuffers(const Phases<Kernel>& kernels, Context& context) {
  std::vector<const Kernel*> last_user(context.num_buffers());
  for (const std::vector<Kernel>* phase : {&kernels.prologue, &kernels.steps}) {
    for (const Kernel& kernel : *phase) {
      for (const Stage& stage : kernel.stages) {
        stage.ForEachAccess([&](const Access& access, bool is_store) {
          Buffer& buffer = context.buffer(access.buffer);
          const Kernel* previous = std::exchange(last_user[access.buffer], &kernel);
          if (previous == nullptr) {
            buffer.is_local =
                is_store && buffer.kind == Buffer::Kind::kTemporary && !buffer.has_halo();
          } else if (previous != &kernel) {
            buffer.is_local = false;
          }
        });
      }
    }
  }
}

}  // namespace

double BytesPerPoint(const Access& access, const Stage& stage, const std::vector<Var>& shared,
                     const Context& context) {
  std::vector<Var> vars = VarsOf(access, stage.AllVars(), stage, context);
  std::erase_if(vars, [&](const Var& var) { return HasVar(shared, var.id); });
  return context.Estimate(vars) * ByteSize(context.buffer(access.buffer).dtype);
}

bool FillsRegisterTiles(const Stage& stage, const std::vector<Var>& shared,
                        const Context& context) {
  constexpr double kEnoughRows = 32;
  const Dim rhs = context.Offset(stage.exprs[stage.contraction->rhs].access);
  std::vector<Var> rows = stage.parallel;
  std::erase_if(rows,
                [&](const Var& var) { return rhs.Mentions(var.id) || HasVar(shared, var.id); });
  return context.Estimate(rows) >= kEnoughRows;
}

Phases<Kernel> FuseKernels(std::vector<Stage> stages, Context& context) {
  Phases<Stage> sorted;
  for (Stage& stage : stages)
    (stage.is_constant ? sorted.prologue : sorted.steps).push_back(std::move(stage));
  const auto fuse = [&](std::vector<Stage>& phase) {
    Fuser fuser(context);
    for (Stage& stage : phase) {
      if (context.IsCancelled()) break;
      fuser.Add(std::move(stage));
    }
    return fuser.Finish();
  };
  Phases<Kernel> kernels{fuse(sorted.prologue), fuse(sorted.steps)};
  MarkLocalBuffers(kernels, context);
  return kernels;
}

}  // namespace clusterjit::compiler
