#include "compiler/loops/loop_ir.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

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

DType Stage::FactorType() const {
  const DType lhs = exprs[contraction->lhs].dtype;
  const DType rhs = exprs[contraction->rhs].dtype;
  return ByteSize(rhs) > ByteSize(lhs) ? rhs : lhs;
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
  for (const Store& store : inner_stores) roots.push_back(store.value);
  return Needed(roots);
}

void Stage::RemoveDeadExprs() {
  std::vector<ExprId*> references;
  if (reduced_value >= 0) references.push_back(&reduced_value);
  if (contraction) references.insert(references.end(), {&contraction->lhs, &contraction->rhs});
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

Shape ExtentsOf(const std::vector<Var>& vars) {
  Shape extents;
  for (const Var& var : vars) extents.push_back(var.extent);
  return extents;
}

std::string ToString(const Dim& dim, int first_variable) {
  return dim.ToString([&](int id) {
    return id < first_variable ? absl::StrCat("s", id) : absl::StrCat("v", id - first_variable);
  });
}

std::string ToString(const Stage& stage, int first_variable) {
  const auto show = [&](const Dim& dim) { return ToString(dim, first_variable); };
  const auto name = [&](int id) { return id < 0 ? "none" : show(Dim::Symbol(id)); };
  const auto show_vars = [&](const std::vector<Var>& vars) {
    return absl::StrJoin(vars, ", ", [&](std::string* out, const Var& var) {
      absl::StrAppend(out, name(var.id), " < ", show(var.extent));
      if (!var.possible_extents.empty())
        absl::StrAppend(out, " {", absl::StrJoin(var.possible_extents, ","), "}");
    });
  };
  const auto show_access = [&](const Access& access) {
    return absl::StrCat(
        "b", access.buffer, "[",
        absl::StrJoin(access.index, ", ",
                      [&](std::string* out, const Dim& dim) { out->append(show(dim)); }),
        "]");
  };

  std::string text = absl::StrCat(stage.kind == Stage::Kind::kSort ? "  sort (" : "  for (",
                                  show_vars(stage.parallel), ")");
  if (!stage.reduced.empty()) {
    absl::StrAppend(&text, stage.is_ordered ? " in order (" : " reduce (", show_vars(stage.reduced),
                    ") %", stage.reduced_value, " reducer=", static_cast<int>(stage.reducer));
  }
  if (stage.kind == Stage::Kind::kSort) absl::StrAppend(&text, " first=", show(stage.trips));
  absl::StrAppend(&text, " workspace=", show(stage.workspace), "\n    ");
  if (const std::optional<Contraction>& c = stage.contraction) {
    absl::StrAppend(&text, "micro-kernel %", c->lhs, " * %", c->rhs, " row=", name(c->row),
                    " column=", name(c->column), " tile=", c->rows, "x", c->vectors, "x", c->lanes,
                    " block=", c->block, c->is_packed ? " packed" : "",
                    c->prefetches ? " prefetch" : "", c->copies_panels ? " copied" : "",
                    c->in_groups ? " groups" : "", "\n");
  } else {
    absl::StrAppend(&text, "vector=", name(stage.vector_var), " ", stage.unroll, "x", stage.lanes,
                    " jam=", name(stage.jam_var), " ", stage.jam, "\n");
  }
  for (const Requirement& requirement : stage.requirements) {
    absl::StrAppend(&text, "    require ", show(requirement.slack), " >= 0 #", requirement.origin,
                    "\n");
  }
  for (size_t id = 0; id < stage.exprs.size(); ++id) {
    const Expr& expr = stage.exprs[id];
    absl::StrAppend(&text, "    %", id, " = ", DTypeName(expr.dtype), " ");
    switch (expr.kind) {
      case Expr::Kind::kConstant:
        absl::StrAppend(&text, "0x", absl::Hex(expr.bits));
        break;
      case Expr::Kind::kIndex:
        absl::StrAppend(&text, show(expr.dim));
        break;
      case Expr::Kind::kLoad:
        absl::StrAppend(&text, show_access(expr.access));
        break;
      case Expr::Kind::kOp:
        absl::StrAppend(&text, prim::OpName(expr.op), expr.may_fuse ? ".unrounded" : "");
        break;
      case Expr::Kind::kLookup:
        absl::StrAppend(&text, name(expr.number), " < ", show(expr.dim), " from");
        break;
      case Expr::Kind::kReduced:
        absl::StrAppend(&text, "reduced");
        break;
    }
    for (ExprId operand : expr.operands) absl::StrAppend(&text, " %", operand);
    if (expr.op == prim::Op::kCheckIndex)
      absl::StrAppend(&text, " < ", show(expr.dim), " #", expr.number);
    text += "\n";
  }
  for (const Store& store : stage.inner_stores) {
    absl::StrAppend(&text, "    inside: ", show_access(store.access), " = %", store.value,
                    " merge=", static_cast<int>(store.merge), "\n");
  }
  for (const Store& store : stage.stores) {
    absl::StrAppend(&text, "    ", show_access(store.access), " = %", store.value, "\n");
  }
  return text;
}

}  // namespace clusterjit::compiler
