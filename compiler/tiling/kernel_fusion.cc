#include "compiler/tiling/kernel_fusion.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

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
    if (!stage.is_isolated && context_.Enabled(Optimization::kKernelFusion)) {
      for (size_t back = 1; back <= std::min(groups_.size(), kMaxLookBack); ++back) {
        const size_t position = groups_.size() - back;
        if (groups_[position].kernel.stages[0].is_loop_marker()) break;
        if (TryJoin(position, stage, usages)) return;
      }
    }
    std::vector<Var> shared = stage.parallel;
    groups_.push_back({{{std::move(stage)}, std::move(shared)}, std::move(usages)});
  }

  std::vector<Kernel> Finish() {
    std::vector<Kernel> kernels;
    for (Group& group : groups_) kernels.push_back(std::move(group.kernel));
    return kernels;
  }

 private:
  // Joining moves the group to the end, past the groups that follow it.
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
    if (group.kernel.stages[0].is_isolated || group.kernel.stages.size() >= kMaxStages)
      return false;
    std::vector<BufferId> links = Links(group.usages, usages);
    const bool is_sibling = links.empty();
    if (is_sibling) links = CommonInputs(group, stage, usages);
    if (links.empty() || !CanMoveToEnd(position)) return false;

    Group joined = group;
    Stage& added = joined.kernel.stages.emplace_back(stage);
    joined.kernel.shared = Align(group, added, usages, links);
    AddUsages(added, joined.usages);
    if (is_sibling && (joined.kernel.shared.size() != group.kernel.shared.size() ||
                       added.parallel.size() != group.kernel.shared.size()))
      return false;
    if (const char* reason = Objection(joined, group.kernel)) {
      if (!joined.kernel.shared.empty() && *reason != '\0' && !stage.origins.empty()) {
        context_.AddNote(Note::Kind::kMissedFastPath, stage,
                         std::string("not fused with the kernel that feeds it: ") + reason);
      }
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

  // Why `joined` would be slower than its parts: null if not, and empty if it was never close.
  const char* Objection(const Group& joined, const Kernel& before) const {
    const Kernel& kernel = joined.kernel;
    const auto l2 = static_cast<double>(context_.geometry().l2_bytes);
    double work = 0;
    double reread_bytes = 0;
    double passed_bytes = 0;
    bool needs_many_points = false;
    for (const Stage& stage : kernel.stages) {
      work += context_.Estimate(stage.AllVars());
      stage.ForEachAccess([&](const Access& access, bool is_store) {
        if (is_store && joined.usages.at(access.buffer).is_read)
          passed_bytes += BytesPerPoint(access, stage, kernel.shared, context_);
      });
      if (!stage.contraction) continue;
      needs_many_points |= !FillsRegisterTiles(stage, kernel.shared, context_);
      // Every tile reads all of the rhs.
      reread_bytes +=
          BytesPerPoint(stage.exprs[stage.contraction->rhs].access, stage, kernel.shared, context_);
    }
    if (work <= kSmallWork) return nullptr;
    const double points = context_.Estimate(kernel.shared);
    // Transposing the few results of a long sum would tie its loops to their order.
    const Stage& first = kernel.stages[0];
    const Stage& previous = kernel.stages.end()[-2];
    const Stage& added = kernel.stages.back();
    if (!previous.contraction && added.reduced.empty() && added.exprs.size() == 1 &&
        context_.Estimate(previous.reduced) >= kLongSum)
      return "";
    if (IsLongStrip(added, kernel.shared)) return "";
    // Merging a few partial sums would cost their producer its tasks, and save no traffic.
    if (!first.reduced.empty() && passed_bytes > 0 && points < context_.Estimate(before.shared) &&
        passed_bytes * points * kNegligible < work)
      return "";
    // A large rhs is better streamed once, unless what passes between stages would leave the cache.
    const auto sure_points =
        static_cast<double>(Context::LowEstimate(Product(ExtentsOf(kernel.shared))));
    if (reread_bytes > (passed_bytes * sure_points > l2 ? l2 * 2 : l2 / 8)) return "";
    if (points < std::min(kMinPoints, context_.Estimate(before.shared)) || kernel.shared.empty())
      return "too few independent tiles would remain";
    if (passed_bytes * (needs_many_points ? 12 : 2) > l2)
      return "one tile would not fit in the cache";
    return nullptr;
  }

  Context& context_;
  std::vector<Group> groups_;
};

}  // namespace

double BytesPerPoint(const Access& access, const Stage& stage, const std::vector<Var>& shared,
                     const Context& context) {
  std::vector<Var> vars = VarsOf(access, stage.AllVars(), stage, context);
  std::erase_if(vars,
                [&](const Var& var) { return std::ranges::count(shared, var.id, &Var::id) > 0; });
  return context.Estimate(vars) * ByteSize(context.buffer(access.buffer).dtype);
}

bool FillsRegisterTiles(const Stage& stage, const std::vector<Var>& shared,
                        const Context& context) {
  constexpr double kEnoughRows = 32;
  const Dim rhs = context.Offset(stage.exprs[stage.contraction->rhs].access);
  std::vector<Var> rows = stage.parallel;
  std::erase_if(rows, [&](const Var& var) {
    return rhs.Mentions(var.id) || std::ranges::count(shared, var.id, &Var::id) > 0;
  });
  return context.Estimate(rows) >= kEnoughRows;
}

std::vector<Kernel> FuseKernels(std::vector<Stage> stages, Context& context) {
  Fuser fuser(context);
  for (Stage& stage : stages) fuser.Add(std::move(stage));
  return fuser.Finish();
}

}  // namespace clusterjit::compiler
