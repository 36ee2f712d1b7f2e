#include "compiler/loops/access_patterns.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace clusterjit::compiler {
namespace {

constexpr int64_t kNoStride = int64_t{1} << 60;
constexpr int kMaxSplits = 8;
constexpr int64_t kMaxShuffledStride = 4;
constexpr double kShuffleCost = 4;

// A factor of `var`'s extent by which `dim` divides it.
std::optional<Dim> DividingFactor(const Dim& dim, const Var& var) {
  for (const Term& term : dim.terms()) {
    for (const AtomPtr& atom : term.atoms) {
      if (atom->kind != Atom::Kind::kFloorDiv || !atom->left.Mentions(var.id)) continue;
      const std::optional<Dim> stride = atom->left.StrideOf(var.id);
      if (!stride) return DividingFactor(atom->left, var);
      const Dim factor = FloorDiv(atom->right, *stride);
      if (factor * *stride == atom->right && ProvablyAtMost(0, factor) && factor != 1 &&
          factor != var.extent && FloorDiv(var.extent, factor) * factor == var.extent) {
        return factor;
      }
    }
  }
  return std::nullopt;
}

bool SplitOneVar(Stage& stage, Context& context) {
  Shape offsets;
  stage.ForEachAccess([&](Access& access, bool) { offsets.push_back(context.Offset(access)); });
  for (const Var& var : stage.kind == Stage::Kind::kSort ? stage.parallel : stage.AllVars()) {
    for (const Dim& offset : offsets) {
      const std::optional<Dim> factor = DividingFactor(offset, var);
      if (!factor) continue;
      const Var high = context.NewVar(FloorDiv(var.extent, *factor));
      const Var low = context.NewVar(*factor);
      stage.ReplaceVar(var.id, high.dim() * *factor + low.dim(), {high, low});
      return true;
    }
  }
  return false;
}

// The cost of one vector access, in instructions. In a sum, no arithmetic hides a gather.
double AccessCost(const std::optional<Dim>& stride, bool is_store, bool is_summed, double lanes) {
  if (stride == 0 || stride == 1) return 1;
  if (!is_store && stride && stride->is_constant() && stride->constant() >= -1 &&
      stride->constant() <= kMaxShuffledStride)
    return kShuffleCost;
  return is_store ? 3 * lanes : (is_summed ? 3 : 1.5) * lanes;
}

int64_t ExprCost(const Expr& expr) {
  return expr.kind == Expr::Kind::kOp     ? TraitsOf(expr.op).cost
         : expr.kind == Expr::Kind::kLoad ? 1
                                          : 0;
}

// The cost per point of the stage's whole space, with vectors along `var`, or none if null.
double VectorCost(const Stage& stage, const Var* var, const Context& context, bool may_repack) {
  const double extent = var == nullptr ? 1 : static_cast<double>(context.Estimate(var->extent));
  const double lanes = extent / std::ceil(extent / RegisterLanes(stage, context));
  const bool is_reduced = var != nullptr && HasVar(stage.reduced, var->id);
  const Dependence dependence(stage, var == nullptr ? -1 : var->id);
  const std::vector<bool> inside = stage.NeededInside();
  double inner = stage.reduced.empty() ? 0 : 1;
  double outer = is_reduced ? 12 : 0;
  const bool interleaves = var != nullptr && InterleavedVar(stage, var->id, context) != nullptr;
  const auto access_cost = [&](const Access& access, bool is_store) {
    if (is_store && interleaves) return kShuffleCost;
    if (!is_store && may_repack && IsWorthRepacking(access, stage, context)) return 1.0;
    return AccessCost(dependence.Stride(context.Offset(access)), is_store, !stage.reduced.empty(),
                      lanes);
  };
  for (size_t id = 0; id < stage.exprs.size(); ++id) {
    const Expr& expr = stage.exprs[id];
    (inside[id] ? inner : outer) += expr.kind == Expr::Kind::kLoad
                                        ? access_cost(expr.access, false)
                                        : static_cast<double>(ExprCost(expr));
  }
  for (const Store& store : stage.inner_stores) inner += access_cost(store.access, true);
  for (const Store& store : stage.stores) outer += access_cost(store.access, true);
  return inner / lanes +
         outer / (is_reduced ? 1 : lanes) / std::max(context.Estimate(stage.reduced), 1.0);
}

}  // namespace

void SplitDividedVars(Stage& stage, Context& context) {
  for (int splits = 0; splits < kMaxSplits && SplitOneVar(stage, context); ++splits) {
  }
}

std::vector<Var> VarsOf(const Access& access, const std::vector<Var>& vars, const Stage& stage,
                        const Context& context) {
  const Dim offset = context.Offset(access);
  std::vector<Var> moving = vars;
  std::erase_if(moving, [&](const Var& var) { return !Dependence(stage, var.id).Varies(offset); });
  return moving;
}

const Access* DominantLoad(const Stage& stage, const Context& context) {
  const Access* dominant = nullptr;
  double most = 0;
  for (const Expr& expr : stage.exprs) {
    if (expr.kind != Expr::Kind::kLoad) continue;
    double size = context.Estimate(VarsOf(expr.access, stage.AllVars(), stage, context));
    // Between equals, follow a layout that was chosen rather than one that was given.
    if (!expr.access.is_linear &&
        context.buffer(expr.access.buffer).kind == Buffer::Kind::kTemporary)
      size += 0.5;
    if (size > most) {
      most = size;
      dominant = &expr.access;
    }
  }
  return dominant;
}

int64_t StrideEstimate(const Access& access, int var, const Context& context) {
  const std::optional<Dim> stride = context.Offset(access).StrideOf(var);
  return !stride || *stride == 0 ? kNoStride : context.Estimate(*stride);
}

void SortByStride(std::vector<Var>& vars, const Access& access, const Context& context) {
  std::ranges::stable_sort(vars, std::greater(),
                           [&](const Var& var) { return StrideEstimate(access, var.id, context); });
}

std::vector<int64_t> ChooseOrder(const Stage& stage, const Shape& index, int innermost,
                                 const Context& context) {
  const Access* dominant = stage.contraction ? nullptr : DominantLoad(stage, context);
  std::vector<int64_t> strides(index.size(), kNoStride);
  bool is_covered = dominant != nullptr;
  for (size_t axis = 0; axis < index.size() && is_covered; ++axis) {
    for (int var : index[axis].Symbols()) {
      if (stage.FindVar(var) == nullptr) continue;
      const int64_t stride = StrideEstimate(*dominant, var, context);
      is_covered &= stride != kNoStride;
      strides[axis] = std::min(strides[axis], stride);
    }
  }
  std::vector<int64_t> order(index.size());
  std::iota(order.begin(), order.end(), 0);
  if (is_covered)
    std::ranges::stable_sort(order, std::greater(), [&](int64_t axis) { return strides[axis]; });
  std::ranges::stable_partition(order,
                                [&](int64_t axis) { return !index[axis].Mentions(innermost); });
  return order;
}

bool IsWorthRepacking(const Access& load, const Stage& stage, const Context& context) {
  constexpr double kMinReuse = 16;
  const std::vector<Var> vars = VarsOf(load, stage.AllVars(), stage, context);
  const bool is_indirect = std::ranges::any_of(context.Offset(load).Symbols(), [&](int id) {
    return id >= context.iteration_symbol() && stage.FindVar(id) == nullptr;
  });
  const double size = context.Estimate(vars);
  const Buffer& buffer = context.buffer(load.buffer);
  // A window's overlapping reads would be copied once each.
  const bool overlaps =
      size * ByteSize(buffer.dtype) > static_cast<double>(context.Estimate(buffer.Bytes()));
  return !is_indirect && !overlaps && !stage.is_constant &&
         size * kMinReuse <= context.Estimate(stage.AllVars());
}

int RegisterLanes(const Stage& stage, const Context& context) {
  const bool has_wide_data = std::ranges::any_of(stage.exprs, [](const Expr& expr) {
    return expr.dtype == DType::kF64 ||
           (expr.kind == Expr::Kind::kReduced && ByteSize(expr.dtype) == 8);
  });
  return context.geometry().vector_bytes / (has_wide_data ? 8 : 4);
}

int GroupSize(const Stage& stage, const Target& target) {
  const DType a = stage.exprs[stage.contraction->lhs].dtype;
  const DType b = stage.exprs[stage.contraction->rhs].dtype;
  if (ByteSize(stage.exprs[stage.reduced_value].dtype) != 4) return 1;
  const Capabilities can = target.capabilities();
  if (ByteSize(a) == 1 && ByteSize(b) == 1)
    return (can.multiplies_signed_bytes() ? a == DType::kI8 && b == a : a != b) ? 4 : 1;
  return a == b && (a == DType::kBF16 || (a == DType::kI16 && can.multiplies_word_pairs)) ? 2 : 1;
}

int RegisterTileRows(int vectors, DType sum_type, const Target& target) {
  constexpr int kMaxRows = 12;
  constexpr int kMaxRowsByLane = 8;
  constexpr int kRegistersForProducts = 2;
  const Capabilities can = target.capabilities();
  const int registers = target.geometry.vector_registers;
  // Three quarters of the registers accumulate, and the rest hold operands.
  int accumulators = registers * 3 / 4;
  if (IsInteger(sum_type) && can.byte_products == Capabilities::ByteProducts::kSignedWords)
    return std::min(accumulators / 2 / vectors, kMaxRowsByLane);  // Each sum takes two.
  // Each row keeps its next factors in a register, and the columns pass through two.
  if (can.multiplies_by_lane) return std::min((registers - 2) / (vectors + 1), kMaxRowsByLane);
  if (!(can.has_fma && IsFloat(sum_type)) && !target.geometry.has_many_registers())
    accumulators -= kRegistersForProducts;
  return std::min(accumulators / vectors, kMaxRows);
}

int64_t PointCost(const Stage& stage) {
  int64_t cost = static_cast<int64_t>(stage.stores.size() + stage.inner_stores.size());
  const std::vector<bool> inside = stage.NeededInside();
  for (size_t id = 0; id < stage.exprs.size(); ++id) {
    if (stage.reduced.empty() || inside[id]) cost += ExprCost(stage.exprs[id]);
  }
  return cost;
}

const Var* InterleavedVar(const Stage& stage, int vector_var, const Context& context) {
  constexpr int64_t kMaxCost = 64;
  if (!stage.reduced.empty() || stage.stores.empty() ||
      !context.Enabled(Optimization::kUnrollAndJam))
    return nullptr;
  const int64_t lanes = std::min<int64_t>(RegisterLanes(stage, context),
                                          context.Estimate(stage.FindVar(vector_var)->extent));
  for (const Var& var : stage.parallel) {
    const auto alternates = [&](const Store& store) {
      const Dim offset = context.Offset(store.access);
      return offset.StrideOf(var.id) == 1 && offset.StrideOf(vector_var) == var.extent;
    };
    if (var.id != vector_var && var.extent.is_constant() && var.extent.constant() > 1 &&
        var.extent.constant() <= std::min(kMaxShuffledStride, lanes - 1) &&
        PointCost(stage) <= kMaxCost && std::ranges::all_of(stage.stores, alternates)) {
      return &var;
    }
  }
  return nullptr;
}

int ChooseVectorVar(const Stage& stage, const Context& context, bool may_repack) {
  if (stage.kind != Stage::Kind::kLoops || !context.Enabled(Optimization::kVectors)) return -1;
  int best = -1;
  double least = VectorCost(stage, nullptr, context, may_repack);
  for (const Var& var : stage.is_ordered ? stage.parallel : stage.AllVars()) {
    if (context.Estimate(var.extent) < 2) continue;
    const double cost = VectorCost(stage, &var, context, may_repack);
    if (cost <= least) {
      least = cost;
      best = var.id;
    }
  }
  return best;
}

}  // namespace clusterjit::compiler
