#include "compiler/stages/operand_packing.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "compiler/loops/access_patterns.h"

namespace clusterjit::compiler {
namespace {

// With fewer rows, a copy of an operand that changes between runs costs more than it saves.
constexpr double kMinRowsToTranspose = 3;
constexpr double kMinRowsToCompact = 24;
// So many rows make one tile, which copies each panel for itself as it goes.
constexpr double kMaxRowsToCopyPanels = 128;
// Transposing an element takes as long as this many multiply-adds in the micro-kernel.
constexpr double kTransposeCost = 32;

// Whether the elements that `load` reads are the same in every run.
bool ReadsConstants(const Access& load, const Stage& stage, const Context& context) {
  return context.buffer(load.buffer).is_constant &&
         IsStatic(ExtentsOf(VarsOf(load, stage.AllVars(), stage, context))) &&
         std::ranges::all_of(context.Offset(load).Symbols(),
                             [&](int id) { return stage.FindVar(id) != nullptr; });
}

// A stage that copies what `load` reads, over `vars`, to `destination`.
Stage CopyStage(const Stage& reader, const Expr& load, std::vector<Var> vars, Access destination,
                const Context& context) {
  Stage copy{.parallel = std::move(vars),
             .is_constant = context.buffer(destination.buffer).is_constant,
             .is_isolated = true,
             .origins = reader.origins};
  copy.stores.push_back({std::move(destination), copy.Add(load)});
  // A variable that cancels out of the offset may still appear in the index.
  for (const Var& var : reader.AllVars()) {
    if (copy.FindVar(var.id) == nullptr) copy.Substitute(var.id, 0);
  }
  return copy;
}

// How many vectors wide a register tile is, where `needed` vectors cover the columns.
int ChooseVectors(int widest, int64_t needed, bool has_fma) {
  // From this many vectors on, the narrow strip that threes leave over costs less than they gain.
  const int64_t enough_for_a_remainder = needed % 2 == 0 ? 32 : 5;
  // Beside a width of four, three must pad less. Beside two it also takes fewer loads.
  const bool prefers_three = widest == 4
                                 ? needed % 4 != 0 && (needed % 3 == 0 || needed == 5)
                                 : has_fma && (needed % 3 == 0 || needed >= enough_for_a_remainder);
  return static_cast<int>(std::min<int64_t>(prefers_three ? 3 : widest, needed));
}

// Splits the innermost reduced variable, if narrow numbers can be multiplied 32 bits at a time.
std::optional<Var> SplitGroups(Stage& stage, Context& context) {
  const Expr& lhs = stage.exprs[stage.contraction->lhs];
  const int size = GroupSize(stage, context.target());
  const Var inner = stage.reduced.back();
  if (size == 1 || Mod(inner.extent, size) != 0 ||
      context.Offset(lhs.access).StrideOf(inner.id) != 1)
    return std::nullopt;
  const Var high = context.NewVar(FloorDiv(inner.extent, size));
  const Var group = context.NewVar(size);
  stage.ReplaceVar(inner.id, high.dim() * size + group.dim(), {high, group});
  return group;
}

// On some CPUs, pairs of products are first added in int16. That is exact for any unsigned bytes
// unless a pair of the signed ones totals over 128, which this marks for each step of each panel.
void FindSaturatingSteps(Stage& stage, Context& context, std::vector<Stage>& stages) {
  constexpr int kMaxPairTotal = 128;
  const Access packed = stage.exprs[stage.contraction->rhs].access;
  Shape steps = context.buffer(packed.buffer).shape;
  steps.resize(steps.size() - 2);  // Those of the column in its panel, and of the group.
  Stage find{.reducer = prim::Reducer::kMax,
             .is_constant = context.buffer(packed.buffer).is_constant,
             .is_isolated = true};
  for (const Dim& extent : steps) find.parallel.push_back(context.NewVar(extent));
  find.reduced = {context.NewVar(stage.contraction->panel()), context.NewVar(2)};
  const auto apply = [&](prim::Op op, DType dtype, std::vector<ExprId> operands) {
    return find.Add(
        {.kind = Expr::Kind::kOp, .dtype = dtype, .op = op, .operands = std::move(operands)});
  };
  const auto byte = [&](int place) {
    Access access{packed.buffer, DimsOf(find.AllVars())};
    access.index.back() = access.index.back() * 2 + place;
    return apply(prim::Op::kConvert, DType::kI32,
                 {find.Add({.kind = Expr::Kind::kLoad, .dtype = DType::kI8, .access = access})});
  };
  find.reduced_value =
      apply(prim::Op::kAbs, DType::kI32, {apply(prim::Op::kAdd, DType::kI32, {byte(0), byte(1)})});
  const ExprId is_large = apply(prim::Op::kLt, DType::kBool,
                                {find.Add({.dtype = DType::kI32, .bits = kMaxPairTotal}),
                                 find.Add({.kind = Expr::Kind::kReduced, .dtype = DType::kI32})});
  const BufferId marks =
      context.AddBuffer({.dtype = DType::kBool, .shape = steps, .is_constant = find.is_constant});
  find.stores.push_back({{marks, DimsOf(find.parallel)}, is_large});
  stages.push_back(std::move(find));
  stage.contraction->saturates =
      stage.Add({.kind = Expr::Kind::kLoad,
                 .dtype = DType::kBool,
                 .access = {marks, {packed.index.begin(), packed.index.end() - 2}}});
}

// The multiply-adds that the stage is worth with `column` of `rhs`, idle lanes and copies included.
double ColumnCost(const Stage& stage, const Var& column, const Access& rhs, bool suits_result,
                  const Context& context) {
  const auto extent = static_cast<double>(context.Estimate(column.extent));
  const double lanes = RegisterLanes(stage, context);
  double moved = suits_result ? 0 : context.Estimate(stage.parallel);
  if (context.Offset(rhs).StrideOf(column.id) != 1)
    moved += context.Estimate(VarsOf(rhs, stage.AllVars(), stage, context));
  return context.Estimate(stage.AllVars()) * std::ceil(extent / lanes) * lanes / extent +
         moved * kTransposeCost;
}

// A column of the other operand, `lhs`, if that spares transposing a much larger `rhs` in each run.
std::optional<Var> CheaperColumn(const Stage& stage, const Var& column, const Access& lhs,
                                 const Access& rhs, const std::vector<Var>& preferred,
                                 const Context& context) {
  if (ReadsConstants(rhs, stage, context) || !IsStatic(ExtentsOf(stage.AllVars())) ||
      context.Offset(rhs).StrideOf(column.id) == 1) {
    return std::nullopt;
  }
  std::optional<Var> best;
  double least = 0.9 * ColumnCost(stage, column, rhs, column.id == preferred[0].id, context);
  for (const Var& var : preferred) {
    if (context.Offset(rhs).Mentions(var.id) || !context.Offset(lhs).Mentions(var.id) ||
        context.Estimate(var.extent) < kMinColumns) {
      continue;
    }
    const double cost = ColumnCost(stage, var, lhs, var.id == preferred[0].id, context);
    if (cost < least) {
      least = cost;
      best = var;
    }
  }
  return best;
}

// A sum that must gather a large operand does better to transpose it first, square by square.
bool IsWorthTransposing(const Access& load, int vector_var, const Stage& stage,
                        const Context& context) {
  constexpr double kMinElements = 4096;
  const Dim offset = context.Offset(load);
  const std::vector<Var> vars = VarsOf(load, stage.AllVars(), stage, context);
  const auto is_long = [&](const Var& var) { return context.Estimate(var.extent) >= 8; };
  const Buffer& buffer = context.buffer(load.buffer);
  const double size = context.Estimate(vars);
  const bool is_direct = std::ranges::all_of(offset.Symbols(), [&](int id) {
    return id < context.iteration_symbol() || (stage.FindVar(id) != nullptr && offset.StrideOf(id));
  });
  return !stage.reduced.empty() && !stage.is_constant && is_direct && size >= kMinElements &&
         size * ByteSize(buffer.dtype) <= static_cast<double>(context.Estimate(buffer.Bytes())) &&
         offset.Mentions(vector_var) && is_long(*stage.FindVar(vector_var)) &&
         StrideEstimate(load, vector_var, context) > 4 &&
         std::ranges::any_of(
             vars, [&](const Var& var) { return is_long(var) && offset.StrideOf(var.id) == 1; });
}

// The best of `preferred` for the columns, with `a` and `b` swapped so that `b` moves along it.
std::optional<Var> ChooseColumn(const Stage& stage, ExprId& a, ExprId& b,
                                const std::vector<Var>& preferred, const Context& context) {
  std::optional<Var> best;
  double best_score = 0;
  ExprId rhs = b;
  double preference = 4;
  for (const Var& var : preferred) {
    const bool in_a = context.Offset(stage.exprs[a].access).Mentions(var.id);
    const bool in_b = context.Offset(stage.exprs[b].access).Mentions(var.id);
    const int64_t extent = context.Estimate(var.extent);
    const double weight = std::exchange(preference, 1);
    if (in_a == in_b || extent < kMinColumns) continue;
    const ExprId owner = in_a ? a : b;
    const bool packs_once = ReadsConstants(stage.exprs[owner].access, stage, context);
    const double score =
        weight * (packs_once ? 2 : 1) * static_cast<double>(std::min<int64_t>(extent, 32));
    if (score > best_score) {
      best = var;
      best_score = score;
      rhs = owner;
    }
  }
  if (rhs == a) std::swap(a, b);
  if (!best) return best;
  const std::optional<Var> cheaper =
      CheaperColumn(stage, *best, stage.exprs[a].access, stage.exprs[b].access, preferred, context);
  if (cheaper) std::swap(a, b);
  return cheaper ? cheaper : best;
}

}  // namespace

void ChooseRegisterTile(Contraction& contraction, const Dim& columns, DType sum_type,
                        const Context& context) {
  constexpr int64_t kMinLanes = 4;
  const CpuGeometry& geometry = context.geometry();
  const bool has_fma = context.target().capabilities().has_fma && IsFloat(sum_type);
  contraction.lanes = geometry.vector_bytes / ByteSize(sum_type);
  contraction.vectors = geometry.has_many_registers() ? 4 : 2;
  if (columns.is_constant()) {
    const auto covering = static_cast<int64_t>(std::bit_ceil<uint64_t>(columns.constant()));
    contraction.lanes =
        static_cast<int>(std::min<int64_t>(contraction.lanes, std::max(covering, kMinLanes)));
    contraction.vectors =
        ChooseVectors(contraction.vectors, CeilDiv(columns, contraction.lanes).constant(), has_fma);
  }
  contraction.rows = RegisterTileRows(contraction.vectors, sum_type, context.target());
}

void PackPanels(Stage& stage, ExprId rhs, const std::optional<Var>& group, Context& context,
                std::vector<Stage>& stages) {
  Contraction& contraction = *stage.contraction;
  const Expr load = stage.exprs[rhs];
  const Var column = *stage.FindVar(contraction.column);
  const int width = contraction.panel();
  std::vector<Var> batch = VarsOf(load.access, stage.parallel, stage, context);
  std::erase_if(batch, [&](const Var& var) { return var.id == column.id; });
  const std::vector<Var> summed = contraction.decoded >= 0 || contraction.code_bits != 0
                                      ? VarsOf(load.access, stage.reduced, stage, context)
                                      : stage.reduced;
  std::vector<Var> reduced = summed;
  if (group) reduced.pop_back();

  const auto arrange = [&](Shape (*part)(const std::vector<Var>&), const Dim& panel,
                           const Dim& lane) {
    Shape dims = part(batch);
    dims.push_back(panel);
    for (const Dim& dim : part(reduced)) dims.push_back(dim);
    dims.push_back(lane);
    if (group) dims.push_back(part({*group})[0]);
    return dims;
  };
  const BufferId packed =
      context.AddBuffer({.dtype = load.dtype,
                         .shape = arrange(ExtentsOf, CeilDiv(column.extent, width), width),
                         .is_constant = ReadsConstants(load.access, stage, context)});
  const Access access{packed,
                      arrange(DimsOf, FloorDiv(column.dim(), width), Mod(column.dim(), width))};

  std::vector<Var> vars = batch;
  vars.push_back(column);
  vars.insert(vars.end(), summed.begin(), summed.end());
  const Dim whole_panels = FloorDiv(column.extent, width);
  const Var panel = context.NewVar(whole_panels);
  const Var lane = context.NewVar(width);
  const Var last_lane = context.NewVar(Mod(column.extent, width));
  if (whole_panels != 0) {
    Stage copy = CopyStage(stage, load, vars, access, context);
    copy.ReplaceVar(column.id, panel.dim() * width + lane.dim(), {panel, lane});
    stages.push_back(std::move(copy));
  }
  if (last_lane.extent != 0) {
    Stage copy = CopyStage(stage, load, vars, access, context);
    copy.ReplaceVar(column.id, whole_panels * width + last_lane.dim(), {last_lane});
    copy.stores[0].access.index = arrange(DimsOf, whole_panels, last_lane.dim());
    stages.push_back(std::move(copy));
  }
  stage.exprs[rhs].access = access;
  contraction.is_packed = true;
}

std::string UseMicroKernel(Stage& stage, ExprId a, ExprId b, const std::vector<Var>& preferred,
                           Context& context, std::vector<Stage>& stages) {
  if (!context.Enabled(Optimization::kMicroKernels)) return "";
  const std::optional<Var> column = ChooseColumn(stage, a, b, preferred, context);
  if (!column) {
    return absl::StrCat("no register tiling: neither operand has an axis of ", kMinColumns,
                        " or more elements that the other lacks");
  }
  const Access rhs = stage.exprs[b].access;
  const double rows = context.Estimate(stage.parallel) /
                      context.Estimate(VarsOf(rhs, stage.parallel, stage, context));
  const bool is_contiguous = context.Offset(rhs).StrideOf(column->id) == 1;
  const bool is_constant = ReadsConstants(rhs, stage, context) && !stage.is_constant;
  if (!is_contiguous && !is_constant && rows < kMinRowsToTranspose) {
    return "no register tiling: too few rows to repay transposing an operand that is not a weight";
  }

  Contraction& contraction =
      stage.contraction.emplace(Contraction{.lhs = a, .rhs = b, .column = column->id});
  ChooseRegisterTile(contraction, column->extent, stage.exprs[stage.reduced_value].dtype, context);
  SortByStride(stage.reduced, stage.exprs[a].access, context);
  const std::optional<Var> group = SplitGroups(stage, context);

  // Rows of the rhs that lie far apart crowd a few of the cache's sets.
  const double row_bytes =
      static_cast<double>(StrideEstimate(rhs, stage.reduced.back().id, context)) *
      ByteSize(stage.exprs[b].dtype);
  const bool is_spread = rows >= kMinRowsToCompact && row_bytes > 1024 &&
                         row_bytes * context.Estimate(stage.reduced) >
                             static_cast<double>(context.geometry().l2_bytes) / 2;
  // Under many rows it matters even in the L1 cache, where a panel would get a quarter of the sets.
  const bool is_crowded = rows > kMaxRowsToCopyPanels &&
                          row_bytes >= 4.0 * contraction.panel() * ByteSize(stage.exprs[b].dtype) &&
                          row_bytes * context.Estimate(stage.reduced) >
                              static_cast<double>(context.geometry().l1_bytes);
  const bool must_pack = !is_contiguous || is_constant || group || is_crowded;
  contraction.copies_panels = is_spread && !must_pack && rows <= kMaxRowsToCopyPanels &&
                              IsStatic(ExtentsOf(stage.parallel));
  if (must_pack || (is_spread && !contraction.copies_panels))
    PackPanels(stage, b, group, context, stages);
  if (group) stage.ReplaceVar(group->id, 0, {});
  contraction.in_groups = group.has_value();
  if (group && stage.exprs[b].dtype == DType::kI8 &&
      context.target().capabilities().byte_products == Capabilities::ByteProducts::kMixedPairs)
    FindSaturatingSteps(stage, context, stages);
  if (group || GroupSize(stage, context.target()) == 1) return "";
  return absl::StrCat("narrow numbers are multiplied one at a time: the summed axis is not known ",
                      "to be a contiguous multiple of ", GroupSize(stage, context.target()));
}

int RepackSmallOperands(Stage& stage, Context& context, std::vector<Stage>& stages) {
  const bool may_repack = context.Enabled(Optimization::kRepacking);
  const int vector_var = ChooseVectorVar(stage, context, may_repack);
  if (vector_var < 0 || !may_repack) return vector_var;
  const Access* found = DominantLoad(stage, context);
  const Access dominant = found == nullptr ? Access() : *found;
  for (Expr& load : stage.exprs) {
    if (load.kind != Expr::Kind::kLoad) continue;
    const std::optional<Dim> stride = context.Offset(load.access).StrideOf(vector_var);
    if (stride == 0 || stride == 1) continue;
    if (!IsWorthRepacking(load.access, stage, context) &&
        !IsWorthTransposing(load.access, vector_var, stage, context)) {
      context.Decline(stage.origin(),
                      absl::StrCat("b", load.access.buffer,
                                   " is not repacked: it is read too seldom to repay a copy"));
      continue;
    }
    std::vector<Var> vars = VarsOf(load.access, stage.AllVars(), stage, context);
    SortByStride(vars, dominant, context);
    std::ranges::stable_partition(vars, [&](const Var& var) { return var.id != vector_var; });
    const Access copy{
        context.AddBuffer({.dtype = load.dtype,
                           .shape = ExtentsOf(vars),
                           .is_constant = ReadsConstants(load.access, stage, context)}),
        DimsOf(vars)};
    stages.push_back(CopyStage(stage, load, vars, copy, context));
    load.access = copy;
  }
  return vector_var;
}

}  // namespace clusterjit::compiler
