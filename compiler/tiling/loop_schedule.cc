#include "compiler/tiling/loop_schedule.h"

#include <algorithm>
#include <bit>
#include <functional>

#include "absl/types/span.h"
#include "compiler/loops/access_patterns.h"

namespace clusterjit::compiler {
namespace {

// Beyond this many elements, scalar code is worth a remark.
constexpr double kNoticeableWork = 1 << 16;
// Classes of PointCost(): the most of a light stage, and of a medium and a heavy one.
constexpr int64_t kLightCost = 12;
constexpr int64_t kMediumCost = 48;
constexpr int64_t kHeavyCost = 160;
constexpr double kLargeWindow = 25;

bool CanCollapse(Stage& stage, const Var& outer, const Var& inner) {
  if (stage.contraction &&
      (stage.contraction->column == outer.id || stage.contraction->column == inner.id))
    return false;
  bool contiguous = true;
  stage.ForEachIndex([&](Dim& index) {
    const std::optional<Dim> step = index.StrideOf(inner.id);
    contiguous = contiguous && step && !step->Mentions(outer.id) &&
                 index.StrideOf(outer.id) == *step * inner.extent;
  });
  return contiguous;
}

// Collapses one pair of `vars`, which all of `stages` have.
bool CollapseOnce(absl::Span<Stage> stages, std::vector<Var>& vars, Context& context) {
  for (size_t i = 0; i < vars.size(); ++i) {
    for (size_t j = 0; j < vars.size(); ++j) {
      if (i == j || !std::ranges::all_of(
                        stages, [&](Stage& stage) { return CanCollapse(stage, vars[i], vars[j]); }))
        continue;
      const Var merged = context.NewVar(vars[i].extent * vars[j].extent);
      for (Stage& stage : stages) {
        stage.ReplaceVar(vars[i].id, 0, {});
        stage.ReplaceVar(vars[j].id, merged.dim(), {merged});
      }
      vars[j] = merged;
      vars.erase(vars.begin() + static_cast<ptrdiff_t>(i));
      return true;
    }
  }
  return false;
}

// Returns the variables that remain.
std::vector<Var> CollapseAll(absl::Span<Stage> stages, std::vector<Var> vars, Context& context) {
  while (CollapseOnce(stages, vars, context)) {
  }
  return vars;
}

void MoveLast(std::vector<Var>& vars, int id) {
  std::ranges::stable_partition(vars, [id](const Var& var) { return var.id != id; });
}

// The innermost parallel variable, other than the vector axis, along which some load passes `test`.
int FindJamVar(const Stage& stage, int64_t min_extent, const Context& context,
               const std::function<bool(const std::optional<Dim>& along_vector,
                                        const std::optional<Dim>& along_var)>& test) {
  const Dependence vector(stage, stage.vector_var);
  const std::vector<bool> inside = stage.NeededInside();
  for (auto var = stage.parallel.rbegin(); var != stage.parallel.rend(); ++var) {
    if (var->id == stage.vector_var || context.Estimate(var->extent) < min_extent) continue;
    const Dependence dependence(stage, var->id);
    for (size_t id = 0; id < stage.exprs.size(); ++id) {
      const Expr& load = stage.exprs[id];
      if (load.kind != Expr::Kind::kLoad || (!stage.reduced.empty() && !inside[id])) continue;
      if (test(vector.Stride(load.access.index[0]), dependence.Stride(load.access.index[0])))
        return var->id;
    }
  }
  return -1;
}

// Whether folding a row's lanes costs more than the row, so that neighbours should fold together.
bool HasShortRows(const Stage& stage, int64_t cost, const Context& context) {
  constexpr int64_t kMaxCost = 6;
  return cost <= kMaxCost && stage.reduced.size() == 1 && stage.inner_stores.empty() &&
         ProvablyAtMost(stage.reduced[0].extent, int64_t{2} * stage.lanes) &&
         !stage.parallel.empty() && context.Estimate(stage.parallel.back().extent) >= 3 &&
         std::ranges::all_of(stage.stores, [&](const Store& store) {
           return store.access.index[0].StrideOf(stage.parallel.back().id) == 1;
         });
}

// Whether the stage sums long rows of far more than the cache holds, and reads nothing twice.
bool OnlyStreams(const Stage& stage, int64_t cost, const Context& context) {
  constexpr int64_t kLongRow = 8192;
  const std::vector<Var> vars = stage.AllVars();
  const auto streams = [&](const Expr& load) {
    return load.kind != Expr::Kind::kLoad ||
           (VarsOf(load.access, vars, stage, context).size() == vars.size() &&
            context.Estimate(vars) * ByteSize(load.dtype) >=
                4 * static_cast<double>(context.geometry().l2_bytes));
  };
  return cost <= 4 && HasVar(stage.reduced, stage.vector_var) &&
         context.Estimate(stage.FindVar(stage.vector_var)->extent) >= kLongRow &&
         std::ranges::all_of(stage.exprs, streams);
}

// A large window's neighbours share most of their loads. Those left over take a step each.
int ChooseSharingJam(const Stage& stage, const Context& context) {
  constexpr int kMostNeighbours = 8;
  const auto slides = [&](const Expr& load) {
    return load.kind == Expr::Kind::kLoad && load.access.index[0].Mentions(stage.jam_var) &&
           load.access.index[0].StrideOf(stage.jam_var) ==
               load.access.index[0].StrideOf(stage.reduced.back().id);
  };
  if (!context.geometry().has_many_registers() || context.Estimate(stage.reduced) < kLargeWindow ||
      std::ranges::none_of(stage.exprs, slides))
    return kSharingJam;
  const int64_t extent = context.Estimate(stage.FindVar(stage.jam_var)->extent);
  const auto steps = [&](int jam) { return extent / jam + extent % jam; };
  int best = kSharingJam;
  for (int jam = best + 1; jam <= kMostNeighbours; ++jam)
    best = steps(jam) <= steps(best) ? jam : best;
  return best;
}

// Unroll-and-jam: each step handles several neighbours along a parallel variable.
void ChooseJam(Stage& stage, int64_t cost, Context& context) {
  constexpr int64_t kMaxJammedCost = 24;
  constexpr int kSmallestSquare = 4;
  if (!context.Enabled(Optimization::kUnrollAndJam)) return;
  const auto decline = [&](const std::string& why) {
    context.Decline(stage.origin(), "no unroll-and-jam: " + why);
  };
  if (stage.is_ordered) return decline("the stage runs in order");
  if (const Var* var = InterleavedVar(stage, stage.vector_var, context)) {
    stage.jam_var = var->id;
    stage.jam = static_cast<int>(var->extent.constant());
    return;
  }
  if (cost > kMaxJammedCost) return decline("each point is too much code to repeat");
  if (stage.reduced.empty()) {
    // A square of neighbours can be loaded by rows and transposed in registers.
    const int64_t width = context.Estimate(stage.FindVar(stage.vector_var)->extent);
    for (int side = stage.lanes; side >= std::min(stage.lanes, kSmallestSquare); side /= 2) {
      if (side > width) continue;
      stage.jam_var =
          FindJamVar(stage, side, context, [](const auto& along_vector, const auto& along_var) {
            const bool is_short =
                along_vector && along_vector->is_constant() && along_vector->constant() <= 4;
            return along_vector && !is_short && along_var == 1;
          });
      if (stage.jam_var < 0) continue;
      stage.jam = stage.lanes = side;
      break;
    }
  } else if (HasVar(stage.parallel, stage.vector_var)) {
    // Neighbours share the vectors of an operand, such as a depthwise filter.
    stage.jam_var = FindJamVar(stage, kSharingJam, context,
                               [](const auto& along_vector, const auto& along_var) {
                                 return along_vector == 1 && along_var == 0;
                               });
    if (stage.jam_var >= 0) stage.jam = ChooseSharingJam(stage, context);
  } else if (HasShortRows(stage, cost, context)) {
    stage.jam_var = stage.parallel.back().id;
    stage.jam = stage.lanes;
  }
  if (stage.jam_var < 0)
    decline("neighbours have no load to transpose or share, and no short rows");
}

// The vectors of one step: enough independent work to hide each operation's latency, in bounded
// code.
int ChooseUnroll(const Stage& stage, int64_t cost, const Context& context) {
  constexpr double kLongColumn = 256;
  const double terms = context.Estimate(stage.reduced);
  const bool has_many_registers = context.geometry().has_many_registers();
  // A step of four times a register's float32 lanes fills it with bytes.
  const auto is_byte = [](const Expr& expr) { return ByteSize(expr.dtype) == 1; };
  if (cost <= kLightCost && (stage.jam == 1 || !stage.reduced.empty()) &&
      std::ranges::all_of(stage.exprs, is_byte))
    return 4;
  // Jammed neighbours are independent work already.
  if (stage.jam > 1) return terms > kLargeWindow && stage.jam <= kSharingJam ? 2 : 1;
  if (cost > kHeavyCost) return 1;
  if (cost > kLightCost) return has_many_registers && cost > kMediumCost ? 2 : 4;
  if (stage.reduced.empty()) return 2;
  // Reducing across memory, a wider step reads longer runs of it.
  const bool reduces_across = HasVar(stage.parallel, stage.vector_var) &&
                              stage.FindVar(stage.vector_var)->extent.is_constant();
  return reduces_across && has_many_registers && terms >= kLongColumn ? 8 : 4;
}

}  // namespace

void CollapseVars(Kernel& kernel, Context& context) {
  if (!kernel.is_group())
    kernel.shared = CollapseAll(absl::MakeSpan(kernel.stages), kernel.shared, context);
  for (Stage& stage : kernel.stages) {
    if (stage.steers_kernel()) continue;
    std::vector<Var> own = stage.parallel;
    std::erase_if(own, [&](const Var& var) { return HasVar(kernel.shared, var.id); });
    CollapseAll({&stage, 1}, own, context);
    if (!stage.is_ordered) CollapseAll({&stage, 1}, stage.reduced, context);
  }
}

void FlattenRows(Stage& stage, Context& context) {
  Contraction& contraction = *stage.contraction;
  std::vector<Var> rows = stage.parallel;
  std::erase_if(rows, [&](const Var& var) {
    return var.id == contraction.column ||
           stage.exprs[contraction.rhs].access.index[0].Mentions(var.id);
  });
  if (rows.empty()) return;
  SortByStride(rows, stage.exprs[contraction.lhs].access, context);
  contraction.row = rows[0].id;
  if (rows.size() == 1) return;

  Var flat = context.NewVar(Product(ExtentsOf(rows)));
  if (IsStatic(ExtentsOf({rows.begin() + 1, rows.end()}))) {
    for (int64_t outer : rows[0].possible_extents) {
      flat.possible_extents.push_back(
          outer * Product(ExtentsOf({rows.begin() + 1, rows.end()})).constant());
    }
  }
  Dim rest = flat.dim();
  for (size_t i = rows.size() - 1; i > 0; --i) {
    stage.ReplaceVar(rows[i].id, Mod(rest, rows[i].extent), {});
    rest = FloorDiv(rest, rows[i].extent);
  }
  stage.ReplaceVar(rows[0].id, rest, {flat});
  contraction.row = flat.id;
}

void ScheduleLoops(Stage& stage, Context& context) {
  const Access* dominant = DominantLoad(stage, context);
  const bool has_store = !stage.stores.empty() || !stage.inner_stores.empty();
  if (has_store)
    SortByStride(stage.parallel,
                 (stage.stores.empty() ? stage.inner_stores : stage.stores)[0].access, context);
  if (dominant != nullptr && !stage.is_ordered) SortByStride(stage.reduced, *dominant, context);
  stage.vector_var = ChooseVectorVar(stage, context, /*may_repack=*/false);
  if (stage.vector_var < 0) {
    const std::string scalar = "runs in scalar code: no axis is laid out for vectors";
    context.Decline(stage.origin(), scalar);
    if (!stage.is_ordered && !stage.is_constant &&
        context.Estimate(stage.AllVars()) > kNoticeableWork) {
      context.AddRemark({RemarkKind::kSlow, scalar, stage.origin()});
    }
    return;
  }
  const Dim extent = stage.FindVar(stage.vector_var)->extent;
  const int64_t most = extent.is_constant() ? extent.constant() : INT32_MAX;
  stage.lanes = static_cast<int>(std::min<int64_t>(
      RegisterLanes(stage, context), static_cast<int64_t>(std::bit_ceil<uint64_t>(most))));
  const int64_t cost = PointCost(stage);
  // Whole cache lines at a time stream about a tenth slower from beyond the L2 cache.
  if (context.geometry().vector_bytes > 32 && OnlyStreams(stage, cost, context)) stage.lanes /= 2;
  ChooseJam(stage, cost, context);

  stage.unroll = ChooseUnroll(stage, cost, context);
  while (stage.unroll > 1 && int64_t{stage.unroll} * stage.lanes > most) stage.unroll /= 2;

  MoveLast(stage.parallel, stage.jam_var);
  MoveLast(stage.parallel, stage.vector_var);
  MoveLast(stage.reduced, stage.vector_var);
}

void ChooseBlock(Stage& stage, const Context& context) {
  Contraction& contraction = *stage.contraction;
  if (contraction.code_bits != 0) return;  // A whole panel of them fits in the L1 cache.
  const int64_t step_bytes =
      int64_t{contraction.panel()} * ByteSize(stage.exprs[stage.reduced_value].dtype);
  // A block of one panel stays in the L1 cache while the rows pass over it.
  const int64_t steps = std::min<int64_t>(context.geometry().l1_bytes * 2 / 3 / step_bytes, 256);
  const Dim& outer = stage.reduced[0].extent;
  const auto inner = std::max<int64_t>(
      static_cast<int64_t>(context.Estimate({stage.reduced.begin() + 1, stage.reduced.end()})), 1);
  contraction.block = std::max<int64_t>(steps / inner, 1);
  if (outer.is_constant()) {
    const int64_t blocks = (outer.constant() + contraction.block * 2 / 5) / contraction.block;
    contraction.block = blocks <= 1 ? 0 : CeilDiv(outer, blocks).constant();
  }
  // So that the micro-kernel's loop can be unrolled.
  if (stage.reduced.size() == 1) contraction.block = CeilDiv(contraction.block, 16).constant() * 16;
}

}  // namespace clusterjit::compiler
