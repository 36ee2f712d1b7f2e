#include <algorithm>

#include "frontend/einsum/cost.h"
#include "frontend/einsum/plan.h"
#include "frontend/ops/families.h"
#include "frontend/ops/op_context.h"

namespace clusterjit {
namespace {

// What the planner assumes of an extent that has no example.
constexpr int64_t kTypicalExtent = 64;

struct Factor {
  Value value;
  Labels labels;
};

// A node's equation and its plan, less the axes of extent 1.
struct PlannedNode {
  EinsumProblem problem;
  std::vector<Value> operands;
  Shape extents;  // By label.
  Shape result_shape;
  EinsumPlan plan;
};

Shape ShapeOf(const Labels& labels, const Shape& extents) {
  Shape shape;
  for (const int64_t label : labels) shape.push_back(extents[label]);
  return shape;
}

// EinsumExtents(), for symbolic shapes.
absl::StatusOr<Shape> LabelExtents(const OpContext& c, const EinsumEquation& equation) {
  ShapeEnv& env = c.env();
  Shape extents(equation.letters.size(), 1);
  for (int i = 0; i < c.num_inputs(); ++i) {
    const Labels& labels = equation.operands[i];
    for (int axis = 0; axis < labels.size(); ++axis) {
      const Dim extent = c.input(i).dim(axis);
      Dim& known = extents[labels[axis]];
      CLUSTERJIT_REQUIRE(env.ExpectEqual(extent, c.input(i).dim(PositionOf(labels, labels[axis]))),
                         "the diagonal of ", equation.Describe(labels[axis]), " in operand ", i,
                         " is not square");
      if (extent == 1 || (known != 1 && env.ExpectEqual(known, extent))) continue;
      if (env.Equal(known, 1)) {
        known = extent;
      } else {
        CLUSTERJIT_REQUIRE(env.ExpectEqual(extent, 1), equation.Describe(labels[axis]),
                           " has size ", extent, " in operand ", i, ", but ", known, " before");
      }
    }
  }
  return extents;
}

absl::StatusOr<PlannedNode> PlanNode(const OpContext& c) {
  std::vector<int> ranks;
  for (const Value operand : c.inputs()) {
    CLUSTERJIT_REQUIRE(operand, "no input may be omitted");
    ranks.push_back(operand.rank());
  }
  ABSL_ASSIGN_OR_RETURN(const EinsumEquation equation,
                        ParseEinsum(c.String("equation", ""), ranks));
  PlannedNode node;
  ABSL_ASSIGN_OR_RETURN(node.extents, LabelExtents(c, equation));
  EinsumProblem& problem = node.problem;
  for (int i = 0; i < c.num_inputs(); ++i) {
    const Value operand = c.input(i);
    Labels& full = problem.operands.emplace_back();
    for (int axis = 0; axis < operand.rank(); ++axis) {
      const int64_t label = equation.operands[i][axis];
      const Dim& extent = node.extents[label];
      if (operand.dim(axis) != 1 && extent != 1 && c.env().ExpectEqual(operand.dim(axis), extent)) {
        full.push_back(label);
      }
    }
    node.operands.push_back(Reshape(operand, ShapeOf(full, node.extents)));
  }
  node.result_shape = ShapeOf(equation.result, node.extents);
  problem.result =
      LabelsWhere(equation.result, [&](int64_t label) { return node.extents[label] != 1; });
  for (const Dim& extent : node.extents) {
    problem.extents.push_back(static_cast<double>(
        std::max<int64_t>(c.env().Example(extent).value_or(kTypicalExtent), 0)));
  }
  problem.element_bytes = std::max(ByteSize(c.input(0).dtype()), 4);
  node.plan = PlanEinsum(problem);
  return node;
}

// Transposes and broadcasts `term` to `labels`, which include its own.
Value Arrange(const Factor& term, const Labels& labels, const Shape& extents) {
  Axes permutation, axes;
  for (int axis = 0; axis < labels.size(); ++axis) {
    if (!HasLabel(term.labels, labels[axis])) continue;
    permutation.push_back(PositionOf(term.labels, labels[axis]));
    axes.push_back(axis);
  }
  return BroadcastInDim(Transpose(term.value, permutation), ShapeOf(labels, extents), axes);
}

// Takes the diagonals of `term` and sums it down to `result`.
Value Simplify(const Factor& term, const Labels& result, const Shape& extents) {
  const Labels distinct = Union(term.labels);
  Axes read_at, summed;
  for (const int64_t label : term.labels) read_at.push_back(PositionOf(distinct, label));
  for (const int64_t label : Difference(distinct, result)) {
    summed.push_back(PositionOf(distinct, label));
  }
  Value value = term.value;
  if (distinct != term.labels) value = Gather(value, ShapeOf(distinct, extents), read_at, {});
  value = Reduce(value, prim::Reducer::kSum, summed, false);
  return Arrange({value, Intersection(distinct, result)}, result, extents);
}

// Makes one axis of `columns`, which takes the place and the label of the last of them.
Factor MergeColumns(const Factor& term, const Labels& columns, const Shape& extents) {
  if (!HasLabel(term.labels, columns.back())) return term;
  const Labels merged = Difference(term.labels, {columns.begin(), columns.end() - 1});
  const int64_t axis = PositionOf(merged, columns.back());
  Labels adjacent = merged;
  adjacent.insert(adjacent.begin() + axis, columns.begin(), columns.end() - 1);
  Shape shape = ShapeOf(merged, extents);
  shape[axis] = Product(ShapeOf(columns, extents));
  return {Reshape(Arrange(term, adjacent, extents), shape), merged};
}

Value Multiply(const Factor& lhs, const Factor& rhs, const Labels& result,
               const PlannedNode& node) {
  const Shape& extents = node.extents;
  const Labels all = Union(lhs.labels, rhs.labels);
  if (all.size() == result.size()) {
    return Arrange(lhs, result, extents) * Arrange(rhs, result, extents);
  }
  // A contraction's operands are stored, which is wasted on a computed one that is read once.
  for (const Factor* term : {&lhs, &rhs}) {
    const Value value = term->value;
    if (term->labels.size() < all.size() ||
        !prim::IsElementwise(value.builder().instruction(value.id()).op)) {
      continue;
    }
    const Value products =
        Arrange(lhs, term->labels, extents) * Arrange(rhs, term->labels, extents);
    return Simplify({products, term->labels}, result, extents);
  }
  const Labels columns = EstimateProduct(node.problem, {lhs.labels}, {rhs.labels}, result).columns;
  if (columns.size() < 2) return Contract(lhs.value, lhs.labels, rhs.value, rhs.labels, result);
  const Factor a = MergeColumns(lhs, columns, extents);
  const Factor b = MergeColumns(rhs, columns, extents);
  const Labels written = Union(Difference(result, columns), columns);
  const Labels merged = Difference(written, {columns.begin(), columns.end() - 1});
  const Value product = Contract(a.value, a.labels, b.value, b.labels, merged);
  return Arrange({Reshape(product, ShapeOf(written, extents)), written}, result, extents);
}

absl::Status LowerEinsum(OpContext& c) {
  ABSL_ASSIGN_OR_RETURN(const PlannedNode node, PlanNode(c));
  const DType dtype = c.input(0).dtype();
  std::vector<Factor> terms;
  for (int i = 0; i < c.num_inputs(); ++i) {
    Value operand = node.operands[i];
    CLUSTERJIT_REQUIRE(operand.dtype() == dtype, "operand ", i, " is ", DTypeName(operand.dtype()),
                       ", but operand 0 is ", DTypeName(dtype));
    // Wrapping once, at the end, gives the same as wrapping at each step.
    if (IsInteger(dtype) && ByteSize(dtype) < 4) operand = Convert(operand, DType::kI32);
    terms.push_back({operand, node.problem.operands[i]});
  }
  for (const auto& [lhs, rhs, result, flops] : node.plan.steps) {
    terms.push_back({rhs < 0 ? Simplify(terms[lhs], result, node.extents)
                             : Multiply(terms[lhs], terms[rhs], result, node),
                     result});
  }
  return c.Return(Convert(Reshape(terms.back().value, node.result_shape), dtype));
}

Dim EinsumFlops(const OpContext& c) {
  const absl::StatusOr<PlannedNode> node = PlanNode(c);
  if (!node.ok()) return 0;
  const std::vector<Labels> terms = TermsOf(node->problem, node->plan);
  Dim flops = 0;
  for (const EinsumStep& step : node->plan.steps) {
    const bool multiplies = step.rhs >= 0;
    const Labels all = Union(terms[step.lhs], multiplies ? terms[step.rhs] : Labels());
    const bool sums = all.size() > step.result.size();
    flops += Product(ShapeOf(all, node->extents)) * (int{multiplies} + int{sums});
  }
  return flops;
}

}  // namespace

void AddEinsumOps(OpTable& table) {
  table.Add(
      {.name = "Einsum", .kind = OpKind::kContraction, .lower = LowerEinsum, .flops = EinsumFlops});
}

}  // namespace clusterjit
