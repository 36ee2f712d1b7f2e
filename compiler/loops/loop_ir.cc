#include "compiler/loops/loop_ir.h"

#include <algorithm>
#include <utility>

namespace clusterjit::compiler {
namespace {

int64_t AxisAt(const Buffer& buffer, size_t position) {
  return buffer.order.empty() ? static_cast<int64_t>(position) : buffer.order[position];
}

Dim PaddedExtent(const Buffer& buffer, int64_t axis) {
  const Dim& extent = buffer.shape[axis];
  return buffer.has_halo() ? buffer.halo_before[axis] + extent + buffer.halo_after[axis] : extent;
}

template <typename StageType, typename Visit>
void VisitAccesses(StageType& stage, const Visit& visit) {
  for (auto& expr : stage.exprs) {
    if (expr.kind == Expr::Kind::kLoad) visit(expr.access, false);
  }
  for (auto& store : stage.inner_stores) visit(store.access, true);
  for (auto& store : stage.stores) visit(store.access, true);
}

}  // namespace

bool Buffer::IsRowMajor() const {
  std::vector<int64_t> axes = order;
  std::erase_if(axes, [&](int64_t axis) { return shape[axis] == 1; });
  return !has_halo() && std::ranges::is_sorted(axes);
}

int Buffer::InnermostAxis() const {
  for (size_t position = shape.size(); position-- > 0;) {
    const int64_t axis = AxisAt(*this, position);
    if (PaddedExtent(*this, axis) != 1) return static_cast<int>(axis);
  }
  return -1;
}

Dim Buffer::Offset(const Shape& index) const {
  Dim offset = 0;
  for (size_t position = 0; position < shape.size(); ++position) {
    const int64_t axis = AxisAt(*this, position);
    offset =
        offset * PaddedExtent(*this, axis) + index[axis] + (has_halo() ? halo_before[axis] : 0);
  }
  return offset;
}

Dim Buffer::Bytes() const {
  Dim bytes = ByteSize(dtype);
  for (size_t axis = 0; axis < shape.size(); ++axis) bytes *= PaddedExtent(*this, axis);
  return bytes;
}

ExprId Stage::Add(Expr expr) {
  exprs.push_back(std::move(expr));
  return static_cast<ExprId>(exprs.size()) - 1;
}

std::vector<Var> Stage::AllVars() const {
  std::vector<Var> vars = parallel;
  vars.insert(vars.end(), reduced.begin(), reduced.end());
  return vars;
}

const Var* Stage::FindVar(int id) const {
  for (const std::vector<Var>* vars : {&parallel, &reduced}) {
    if (const auto found = std::ranges::find(*vars, id, &Var::id); found != vars->end())
      return &*found;
  }
  return nullptr;
}

void Stage::ForEachAccess(const std::function<void(Access&, bool)>& visit) {
  VisitAccesses(*this, visit);
}
void Stage::ForEachAccess(const std::function<void(const Access&, bool)>& visit) const {
  VisitAccesses(*this, visit);
}

void Stage::ForEachIndex(const std::function<void(Dim&)>& visit) {
  ForEachAccess([&](Access& access, bool) { std::ranges::for_each(access.index, visit); });
  for (Expr& expr : exprs) {
    if (expr.kind == Expr::Kind::kIndex) visit(expr.dim);
  }
}

void Stage::Substitute(int id, const Dim& replacement) {
  ForEachIndex([&](Dim& index) { index = index.Substitute(id, replacement); });
}

void Stage::ReplaceVar(int id, const Dim& replacement, const std::vector<Var>& vars) {
  Substitute(id, replacement);
  for (std::vector<Var>* list : {&parallel, &reduced}) {
    const auto found = std::ranges::find(*list, id, &Var::id);
    if (found != list->end()) list->insert(list->erase(found), vars.begin(), vars.end());
  }
  if (contraction && contraction->column == id)
    contraction->column = vars.empty() ? -1 : vars.back().id;
}

std::vector<bool> Stage::Needed(const std::vector<ExprId>& roots) const {
  std::vector<bool> needed(exprs.size());
  for (ExprId root : roots) needed[root] = true;
  std::set<int> symbols;
  for (size_t id = exprs.size(); id-- > 0;) {
    const Expr& expr = exprs[id];
    if (expr.kind == Expr::Kind::kLookup && symbols.contains(expr.number)) needed[id] = true;
    if (!needed[id]) continue;
    for (ExprId operand : expr.operands) needed[operand] = true;
    for (const Dim& index : expr.access.index) {
      for (int symbol : index.Symbols()) symbols.insert(symbol);
    }
    for (int symbol : expr.dim.Symbols()) symbols.insert(symbol);
  }
  return needed;
}

std::vector<bool> Stage::NeededInside() const {
  std::vector<ExprId> roots;
  if (reduced_value >= 0) roots.push_back(reduced_value);
  if (contraction && contraction->saturates >= 0) roots.push_back(contraction->saturates);
  for (const Store& store : inner_stores) roots.push_back(store.value);
  return Needed(roots);
}

void Stage::RemoveDeadExprs() {
  std::vector<ExprId*> references;
  if (reduced_value >= 0) references.push_back(&reduced_value);
  for (ExprId& load : prefetches) references.push_back(&load);
  if (contraction) references.insert(references.end(), {&contraction->lhs, &contraction->rhs});
  if (contraction && contraction->decoded >= 0) references.push_back(&contraction->decoded);
  if (contraction && contraction->saturates >= 0) references.push_back(&contraction->saturates);
  for (Store& store : inner_stores) references.push_back(&store.value);
  for (Store& store : stores) references.push_back(&store.value);
  std::vector<ExprId> roots;
  for (const ExprId* reference : references) roots.push_back(*reference);
  // A store's index may use a lookup, and an unused one may still have an index to check.
  for (size_t id = 0; id < exprs.size(); ++id) {
    if (exprs[id].kind == Expr::Kind::kLookup) roots.push_back(static_cast<ExprId>(id));
  }
  const std::vector<bool> needed = Needed(roots);
  std::vector<Expr> all = std::exchange(exprs, {});
  std::vector<ExprId> renumbered(all.size());
  for (size_t id = 0; id < all.size(); ++id) {
    if (!needed[id]) continue;
    for (ExprId& operand : all[id].operands) operand = renumbered[operand];
    renumbered[id] = Add(std::move(all[id]));
  }
  for (ExprId* reference : references) *reference = renumbered[*reference];
}

Dependence::Dependence(const Stage& stage, int var) : var_(var) {
  for (const Expr& expr : stage.exprs) {
    const bool varies =
        expr.kind == Expr::Kind::kReduced || Varies(expr.dim) ||
        std::ranges::any_of(expr.operands, [&](ExprId id) { return Varies(id); }) ||
        std::ranges::any_of(expr.access.index, [&](const Dim& dim) { return Varies(dim); });
    varies_.push_back(varies);
    if (varies && expr.kind == Expr::Kind::kLookup) lookups_.push_back(expr.number);
  }
}

bool Dependence::Varies(const Dim& dim) const {
  return dim.Mentions(var_) ||
         std::ranges::any_of(lookups_, [&](int id) { return dim.Mentions(id); });
}

std::optional<Dim> Dependence::Stride(const Dim& offset) const {
  if (std::ranges::any_of(lookups_, [&](int id) { return offset.Mentions(id); }))
    return std::nullopt;
  return offset.StrideOf(var_);
}

Shape DimsOf(const std::vector<Var>& vars) {
  Shape dims;
  for (const Var& var : vars) dims.push_back(var.dim());
  return dims;
}

Shape ExtentsOf(const std::vector<Var>& vars) {
  Shape extents;
  for (const Var& var : vars) extents.push_back(var.extent);
  return extents;
}

}  // namespace clusterjit::compiler
