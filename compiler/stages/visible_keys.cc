#include "compiler/stages/visible_keys.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <optional>
#include <utility>

#include "compiler/stages/expr_writer.h"

namespace clusterjit::compiler {
namespace {

using prim::Op;

// Beside any score of a key that is not hidden, one this low has the weight 0.
constexpr float kHiddenScore = -1e30F;
// Positions beyond this are not reasoned about, so that their differences cannot overflow.
constexpr int64_t kMaxPosition = int64_t{1} << 40;
// An added mask may hide nothing, so it is searched only if this many heads share the cost.
constexpr double kMinSharers = 4;

class KeyRangeFinder {
 public:
  KeyRangeFinder(AttentionPoint& attention, Context& context, std::vector<Stage>& stages)
      : a_(attention),
        stage_(attention.stage),
        write_(stage_, context),
        context_(context),
        stages_(stages) {}

  VisibleKeys Run() {
    // From the outermost mask inwards. One that leaves a finite score must be the last.
    ExprId id = a_.score;
    while (IsOp(id, Op::kSelect) || IsOp(id, Op::kAdd)) {
      const std::vector<ExprId> operands = stage_.exprs[id].operands;
      const size_t count = operands.size();
      const bool is_first = HasProduct(operands[count - 2]);
      const ExprId mask = operands[is_first ? count - 1 : count - 2];
      if (HasProduct(mask) || (count == 3 && HasProduct(operands[0]))) break;
      if (count == 2) {
        SearchAdded(mask);
        break;
      }
      if (stage_.exprs[mask].kind != Expr::Kind::kConstant) break;
      const auto fill = std::bit_cast<float>(static_cast<uint32_t>(stage_.exprs[mask].bits));
      if (!(fill <= kHiddenScore)) break;
      if (fill != -std::numeric_limits<float>::infinity()) {
        SearchAlone(is_first ? operands[0] : write_.Apply(Op::kNot, {operands[0]}));
        break;
      }
      Require(operands[0], is_first);
      id = operands[is_first ? 1 : 2];
    }
    return keys_;
  }

 private:
  bool IsOp(ExprId id, Op op) const {
    return stage_.exprs[id].kind == Expr::Kind::kOp && stage_.exprs[id].op == op;
  }
  bool HasProduct(ExprId id) const { return stage_.Needed({id})[a_.product]; }
  bool Varies(ExprId id, const Var& var) const { return Dependence(stage_, var.id).Varies(id); }

  // How much an int64 grows from one key to the next, if that is constant.
  std::optional<int64_t> SlopeOf(ExprId id) const {
    const Expr& expr = stage_.exprs[id];
    if (expr.dtype != DType::kI64) return std::nullopt;
    if (!Varies(id, a_.key)) return 0;
    if (expr.kind == Expr::Kind::kIndex) {
      const std::optional<Dim> stride = Dependence(stage_, a_.key.id).Stride(expr.dim);
      return stride && stride->is_constant() ? std::optional(stride->constant()) : std::nullopt;
    }
    if (!IsOp(id, Op::kAdd) && !IsOp(id, Op::kSub)) return std::nullopt;
    const std::optional<int64_t> a = SlopeOf(expr.operands[0]), b = SlopeOf(expr.operands[1]);
    return a && b ? std::optional(expr.op == Op::kAdd ? *a + *b : *a - *b) : std::nullopt;
  }

  ExprId AtFirstKey(ExprId id) {
    if (!Varies(id, a_.key)) return id;
    Expr expr = stage_.exprs[id];
    for (ExprId& operand : expr.operands) operand = AtFirstKey(operand);
    expr.dim = expr.dim.Substitute(a_.key.id, 0);
    return stage_.Add(std::move(expr));
  }

  void Narrow(ExprId& known, ExprId bound, Op op) {
    known = known < 0 ? bound : write_.Apply(op, {known, bound});
  }

  // A key is hidden unless `condition` has the value `holds`.
  void Require(ExprId condition, bool holds) {
    const std::vector<ExprId> operands = stage_.exprs[condition].operands;
    if (IsOp(condition, Op::kNot)) return Require(operands[0], !holds);
    if (IsOp(condition, holds ? Op::kAnd : Op::kOr)) {
      Require(operands[0], holds);
      return Require(operands[1], holds);
    }
    if (!Varies(condition, a_.key)) return;
    if (IsOp(condition, Op::kLt) || IsOp(condition, Op::kLe)) {
      const bool is_strict = IsOp(condition, Op::kLt) == holds;
      if (RequireOrder(operands[holds ? 0 : 1], operands[holds ? 1 : 0], is_strict)) return;
    }
    Search(holds ? condition : write_.Apply(Op::kNot, {condition}), /*is_finite=*/false);
  }

  // Returns whether it could be solved for the key.
  bool RequireOrder(ExprId lesser, ExprId greater, bool is_strict) {
    const std::optional<int64_t> a = SlopeOf(lesser), b = SlopeOf(greater);
    if (!a || !b || std::abs(*a - *b) != 1) return false;
    lesser = AtFirstKey(lesser);
    greater = AtFirstKey(greater);
    const auto is_small = [&](ExprId x) {
      return write_.Apply(Op::kAnd, {write_.Apply(Op::kLt, {x, write_.Index(kMaxPosition)}),
                                     write_.Apply(Op::kLt, {write_.Index(-kMaxPosition), x})});
    };
    const bool ends = *a > *b;
    const ExprId gap = ends ? write_.Apply(Op::kSub, {greater, lesser})
                            : write_.Apply(Op::kSub, {lesser, greater});
    ExprId bound = write_.Apply(Op::kAdd, {gap, write_.Index(ends != is_strict ? 1 : 0)});
    bound = write_.Apply(
        Op::kMin, {write_.Apply(Op::kMax, {bound, write_.Index(0)}), write_.Index(a_.key.extent)});
    bound =
        write_.Apply(Op::kSelect, {write_.Apply(Op::kAnd, {is_small(lesser), is_small(greater)}),
                                   bound, write_.Index(ends ? a_.key.extent : 0)});
    Narrow(ends ? keys_.end : keys_.begin, bound, ends ? Op::kMin : Op::kMax);
    return true;
  }

  std::vector<Var> VarsAlong(ExprId id) const {
    std::vector<Var> vars = stage_.parallel;
    vars.push_back(a_.query);
    std::erase_if(vars, [&](const Var& var) { return !Varies(id, var); });
    return vars;
  }

  void SearchAdded(ExprId mask) {
    const double queries = context_.Estimate(stage_.parallel) *
                           static_cast<double>(context_.Estimate(a_.query.extent));
    if (context_.Estimate(VarsAlong(mask)) * kMinSharers > queries) return;
    SearchAlone(
        write_.Apply(Op::kNot, {write_.Apply(Op::kLe, {mask, write_.Float(kHiddenScore)})}));
  }

  // A finite score counts where no higher one is left, which an earlier mask would have a say in.
  void SearchAlone(ExprId visible) {
    if (keys_.begin < 0 && keys_.end < 0 && Varies(visible, a_.key))
      Search(visible, /*is_finite=*/true);
  }

  void Search(ExprId visible, bool is_finite) {
    const ExprId count = write_.Index(a_.key.extent);
    // Each is 0 if no key is visible.
    ExprId end = Furthest(visible, a_.key.dim() + 1);
    ExprId begin = write_.Apply(Op::kSub, {count, Furthest(visible, a_.key.extent - a_.key.dim())});
    if (is_finite) {
      const ExprId is_none = write_.Apply(Op::kEq, {end, write_.Index(0)});
      begin = write_.Apply(Op::kSelect, {is_none, write_.Index(0), begin});
      end = write_.Apply(Op::kSelect, {is_none, count, end});
    }
    Narrow(keys_.begin, begin, Op::kMax);
    Narrow(keys_.end, end, Op::kMin);
  }

  // The greatest `distance` of a visible key.
  ExprId Furthest(ExprId visible, const Dim& distance) {
    Stage search = stage_;
    ExprWriter write(search, context_);
    search.parallel = VarsAlong(visible);
    search.reduced = {a_.key};
    search.reducer = prim::Reducer::kMax;
    search.is_isolated = true;
    search.reduced_value =
        write.Apply(Op::kSelect, {visible, write.Index(distance), write.Index(0)});
    const Access found{
        context_.AddBuffer({.dtype = DType::kI64, .shape = ExtentsOf(search.parallel)}),
        DimsOf(search.parallel)};
    search.stores = {{found, write.Apply(Op::kMax, {write.Reduced(DType::kI64), write.Index(0)})}};
    search.RemoveDeadExprs();
    stages_.push_back(std::move(search));
    return write_.Load(found);
  }

  AttentionPoint& a_;
  Stage& stage_;
  ExprWriter write_;
  Context& context_;
  std::vector<Stage>& stages_;
  VisibleKeys keys_;
};

}  // namespace

VisibleKeys FindVisibleKeys(AttentionPoint& attention, Context& context,
                            std::vector<Stage>& stages) {
  return KeyRangeFinder(attention, context, stages).Run();
}

}  // namespace clusterjit::compiler
