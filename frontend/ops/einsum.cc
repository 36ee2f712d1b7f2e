#include <algorithm>

#include "frontend/ops/einsum_plan.h"
#include "frontend/ops/families.h"
#include "frontend/ops/numeric.h"
#include "frontend/ops/op_context.h"

namespace clusterjit {
namespace {

// What the planner assumes of an extent that has no example.
constexpr int64_t kTypicalExtent = 64;

struct Factor {
  Value value;
  Labels labels;
};

// A node's equation, less the axes of extent 1 that broadcast.
struct Problem {
  EinsumEquation equation;
  std::vector<Value> operands;
  Shape extents;  // By label.
  EinsumPlan plan;
};

int64_t PositionOf(const Labels& labels, int64_t label) {
  return std::ranges::find(labels, label) - labels.begin();
}

bool Contains(const Labels& labels, int64_t label) {
  return PositionOf(labels, label) < labels.size();
}

Shape ShapeOf(const Labels& labels, const Shape& extents) {
  Shape shape;
  for (const int64_t label : labels) shape.push_back(extents[label]);
  return shape;
}

absl::StatusOr<Shape> LabelExtents(const OpContext& c, const EinsumEquation& equation) {
  ShapeEnv& env = c.env();
  Shape extents(equation.letters.size(), 1);
  for (int i = 0; i < c.num_inputs(); ++i) {
    const Labels& labels = equation.operands[i];
    for (int axis = 0; axis < labels.size(); ++axis) {
      const Dim extent = c.input(i).dim(axis);
      Dim& known = extents[labels[axis]];
      const std::string letter(1, equation.letters[labels[axis]]);
      CLUSTERJIT_REQUIRE(env.ExpectEqual(extent, c.input(i).dim(PositionOf(labels, labels[axis]))),
                         "the diagonal '", letter, "' of operand ", i, " is not square");
      if (extent == 1 || (known != 1 && env.ExpectEqual(known, extent))) continue;
      if (env.Equal(known, 1)) {
        known = extent;
      } else {
        CLUSTERJIT_REQUIRE(env.ExpectEqual(extent, 1), "the label '", letter, "' has extent ",
                           extent, " in operand ", i, ", but ", known, " before");
      }
    }
  }
  return extents;
}

absl::StatusOr<Problem> ReadProblem(const OpContext& c) {
  std::vector<int> ranks;
  for (const Value operand : c.inputs()) {
    CLUSTERJIT_REQUIRE(operand, "no input may be omitted");
    ranks.push_back(operand.rank());
  }
  Problem problem;
  ABSL_ASSIGN_OR_RETURN(problem.equation, ParseEinsum(c.String("equation", ""), ranks));
  ABSL_ASSIGN_OR_RETURN(problem.extents, LabelExtents(c, problem.equation));
  for (int i = 0; i < c.num_inputs(); ++i) {
    const Value operand = c.input(i);
    Labels& labels = problem.equation.operands[i];
    Labels full;
    for (int axis = 0; axis < labels.size(); ++axis) {
      const Dim& extent = problem.extents[labels[axis]];
      const bool broadcasts =
          operand.dim(axis) == 1 ? extent != 1 : !c.env().ExpectEqual(operand.dim(axis), extent);
      if (!broadcasts) full.push_back(labels[axis]);
    }
    labels = full;
    problem.operands.push_back(Reshape(operand, ShapeOf(labels, problem.extents)));
  }
  std::vector<double> examples;
  for (const Dim& extent : problem.extents) {
    examples.push_back(static_cast<double>(c.env().Example(extent).value_or(kTypicalExtent)));
  }
  problem.plan = PlanEinsum(problem.equation, examples);
  return problem;
}

// Takes the diagonals of `term` and sums it down to the labels `kept`.
Factor Simplify(const Factor& term, const Labels& kept, const Shape& extents) {
  Labels distinct;
  Axes read_at, summed;
  for (const int64_t label : term.labels) {
    read_at.push_back(PositionOf(distinct, label));
    if (Contains(distinct, label)) continue;
    if (!Contains(kept, label)) summed.push_back(read_at.back());
    distinct.push_back(label);
  }
  Value value = term.value;
  if (distinct != term.labels) value = Gather(value, ShapeOf(distinct, extents), read_at, {});
  return {Reduce(value, prim::Reducer::kSum, summed, false), kept};
}

// Transposes and broadcasts `term` to `labels`, which include its own.
Value Arrange(const Factor& term, const Labels& labels, const Shape& extents) {
  Axes permutation, axes;
  for (int axis = 0; axis < labels.size(); ++axis) {
    if (!Contains(term.labels, labels[axis])) continue;
    permutation.push_back(PositionOf(term.labels, labels[axis]));
    axes.push_back(axis);
  }
  return BroadcastInDim(Transpose(term.value, permutation), ShapeOf(labels, extents), axes);
}

Factor Multiply(const Factor& lhs, const Factor& rhs, const Labels& result, const Shape& extents) {
  if (std::ranges::all_of(lhs.labels, [&](int64_t label) { return Contains(result, label); })) {
    return {Arrange(lhs, result, extents) * Arrange(rhs, result, extents), result};
  }
  return {Contract(lhs.value, lhs.labels, rhs.value, rhs.labels, result), result};
}

absl::Status LowerEinsum(OpContext& c) {
  ABSL_ASSIGN_OR_RETURN(const Problem problem, ReadProblem(c));
  const DType dtype = c.input(0).dtype();
  std::vector<Factor> terms;
  for (int i = 0; i < c.num_inputs(); ++i) {
    Value operand = problem.operands[i];
    CLUSTERJIT_REQUIRE(operand.dtype() == dtype, "operand ", i, " is ", DTypeName(operand.dtype()),
                       ", but operand 0 is ", DTypeName(dtype));
    // Wrapping once, at the end, gives the same as wrapping at each step.
    if (IsInteger(dtype) && ByteSize(dtype) < 4) operand = Convert(operand, DType::kI32);
    terms.push_back(Simplify({operand, problem.equation.operands[i]}, problem.plan.operands[i],
                             problem.extents));
  }
  for (const EinsumStep& step : problem.plan.steps) {
    terms.push_back(Multiply(terms[step.lhs], terms[step.rhs], step.result, problem.extents));
  }
  return c.Return(Convert(Arrange(terms.back(), problem.equation.result, problem.extents), dtype));
}

Dim EinsumFlops(const OpContext& c) {
  const absl::StatusOr<Problem> problem = ReadProblem(c);
  if (!problem.ok()) return 0;
  const auto size = [&](Labels labels) {
    std::ranges::sort(labels);
    labels.erase(std::unique(labels.begin(), labels.end()), labels.end());
    return Product(ShapeOf(labels, problem->extents));
  };
  Dim flops = 0;
  std::vector<Labels> terms = problem->plan.operands;
  for (size_t i = 0; i < terms.size(); ++i) {
    const Dim whole = size(problem->equation.operands[i]);
    if (whole != size(terms[i])) flops += whole;
  }
  for (const EinsumStep& step : problem->plan.steps) {
    const Dim products = size(Joined(terms[step.lhs], terms[step.rhs]));
    flops += products * (products == size(step.result) ? 1 : 2);
    terms.push_back(step.result);
  }
  return flops;
}

}  // namespace

void AddEinsumOps(OpTable& table) {
  table.Add(
      {.name = "Einsum", .kind = OpKind::kContraction, .lower = LowerEinsum, .flops = EinsumFlops});
}

}  // namespace clusterjit
