#include "frontend/einsum/decompose.h"

#include <algorithm>
#include <limits>
#include <map>
#include <utility>

#include "frontend/einsum/graph_writer.h"
#include "frontend/ops/op_context.h"
#include "ir/status.h"

namespace clusterjit {
namespace {

// What the planner assumes of an extent that is not declared.
constexpr double kTypicalExtent = 64;

// An axis of a tensor. One of unknown extent is as long as axis `position` of `source`.
struct Axis {
  int64_t label = -1;
  int64_t extent = 1;
  ValueId source = kNoValue;
  int64_t position = 0;
};

struct Term {
  ValueId value = kNoValue;
  std::vector<Axis> axes;

  Labels labels() const {
    Labels labels;
    for (const Axis& axis : axes) labels.push_back(axis.label);
    return labels;
  }
  std::vector<Axis> Pick(const Labels& wanted) const {
    std::vector<Axis> picked;
    for (const int64_t label : wanted) picked.push_back(axes[PositionOf(labels(), label)]);
    return picked;
  }
};

// The axes that each axis of a reshaped tensor is made of. None make an axis of extent 1.
using Groups = std::vector<std::vector<Axis>>;

Groups Singly(const std::vector<Axis>& axes) {
  Groups groups;
  for (const Axis& axis : axes) groups.push_back({axis});
  return groups;
}

std::vector<std::vector<int64_t>> ShapesOf(absl::Span<const ValueType> inputs) {
  std::vector<std::vector<int64_t>> shapes;
  for (const ValueType& input : inputs) {
    std::vector<int64_t>& shape = shapes.emplace_back();
    for (const DeclaredDim& dim : input.shape.value_or(std::vector<DeclaredDim>())) {
      shape.push_back(std::max(dim.extent, kUnknownExtent));
    }
  }
  return shapes;
}

// Without the axes that are known to have extent 1, and the diagonals through them.
Labels FullLabels(const Labels& labels, const std::vector<int64_t>& shape) {
  Labels full = labels;
  for (size_t axis = 0; axis < labels.size(); ++axis) {
    if (shape[axis] == 1) std::erase(full, labels[axis]);
  }
  return full;
}

EinsumProblem ProblemOf(const EinsumEquation& equation,
                        const std::vector<std::vector<int64_t>>& shapes,
                        const std::vector<int64_t>& extents) {
  EinsumProblem problem;
  Labels all;
  for (size_t i = 0; i < shapes.size(); ++i) {
    all = Union(all, problem.operands.emplace_back(FullLabels(equation.operands[i], shapes[i])));
  }
  problem.result = Intersection(equation.result, all);
  for (const int64_t extent : extents) {
    problem.extents.push_back(extent < 0 ? kTypicalExtent : static_cast<double>(extent));
  }
  return problem;
}

class Decomposer {
 public:
  Decomposer(const EinsumEquation& equation, absl::Span<const ValueType> inputs,
             std::vector<int64_t> extents, DType dtype, int opset)
      : equation_(equation),
        inputs_(inputs),
        extents_(std::move(extents)),
        problem_(ProblemOf(equation, ShapesOf(inputs), extents_)),
        dtype_(dtype),
        out_(opset) {}

  absl::StatusOr<Graph> Run(const EinsumPlan& plan) && {
    std::vector<Term> terms;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      Term& term = terms.emplace_back(out_.Input(inputs_[i]));
      const std::vector<int64_t> shape = ShapesOf(inputs_.subspan(i, 1))[0];
      for (int64_t axis = 0; axis < shape.size(); ++axis) {
        term.axes.push_back({equation_.operands[i][axis], shape[axis], term.value, axis});
      }
    }
    if (std::ranges::count(extents_, 0) > 0) return std::move(*this).Zeros();

    const DType working = EinsumWorkingType(dtype_);
    for (size_t i = 0; i < terms.size(); ++i) {
      Term& term = terms[i];
      term.value = out_.Cast(out_.Cast(term.value, inputs_[i].dtype, dtype_), dtype_, working);
      std::vector<Axis> full = term.axes;
      std::erase_if(full,
                    [&](const Axis& axis) { return !HasLabel(problem_.operands[i], axis.label); });
      if (full.size() < term.axes.size()) term = {Reshape(term.value, Singly(full)), full};
    }
    for (const EinsumStep& step : plan.steps) {
      const bool is_last = &step == &plan.steps.back();
      Term term = step.rhs < 0 ? Simplify(terms[step.lhs], step.result)
                               : Multiply(terms[step.lhs], terms[step.rhs],
                                          is_last ? problem_.result : step.result, is_last);
      if (dtype_ == DType::kBool && !is_last) term.value = out_.Saturate(term.value);
      terms.push_back(std::move(term));
    }
    const ValueId result = out_.Cast(Spread(terms.back(), equation_.result), working, dtype_);
    return std::move(out_).Finish(result, ResultType());
  }

 private:
  ValueType ResultType() const {
    std::vector<DeclaredDim> shape;
    for (const int64_t label : equation_.result) shape.push_back({extents_[label]});
    return {.kind = ValueType::Kind::kTensor, .dtype = dtype_, .shape = shape};
  }

  // An empty sum is zero whatever the other operands hold, and runtimes mishandle empty products.
  absl::StatusOr<Graph> Zeros() && {
    std::vector<int64_t> shape;
    for (const int64_t label : equation_.result) {
      CLUSTERJIT_REQUIRE(extents_[label] >= 0, "an operand is empty, and the size of ",
                         equation_.Describe(label), " is unknown");
      shape.push_back(extents_[label]);
    }
    const ValueId zeros = out_.Add("ConstantOfShape", {out_.Ints(shape)});
    const ValueId result = out_.Cast(zeros, DType::kF32, dtype_);
    return std::move(out_).Finish(result, ResultType());
  }

  // The product of the known extents, which wraps if the operands could not exist.
  static int64_t KnownExtent(const std::vector<Axis>& group) {
    uint64_t product = 1;
    for (const Axis& axis : group) product *= axis.extent < 0 ? 1 : axis.extent;
    return static_cast<int64_t>(product);
  }

  static bool IsKnown(const std::vector<Axis>& group) {
    return std::ranges::all_of(group, [](const Axis& axis) { return axis.extent >= 0; });
  }

  // A vector of one element.
  ValueId Extent(const std::vector<Axis>& group) {
    const int64_t known = KnownExtent(group);
    ValueId product = known != 1 || IsKnown(group) ? out_.Ints({known}) : kNoValue;
    for (const Axis& axis : group) {
      if (axis.extent >= 0) continue;
      const auto [shape, is_new] = shapes_.try_emplace(axis.source);
      if (is_new) shape->second = out_.Add("Shape", {axis.source});
      const ValueId extent = out_.Add("Gather", {shape->second, out_.Ints({axis.position})});
      product = product == kNoValue ? extent : out_.Add("Mul", {product, extent});
    }
    return product;
  }

  ValueId Reshape(ValueId value, const Groups& groups) {
    if (std::ranges::all_of(groups, IsKnown)) {
      std::vector<int64_t> shape;
      for (const std::vector<Axis>& group : groups) shape.push_back(KnownExtent(group));
      return out_.Add("Reshape", {value, out_.Ints(shape)});
    }
    std::vector<ValueId> extents;
    for (const std::vector<Axis>& group : groups) extents.push_back(Extent(group));
    const ValueId shape = out_.Add("Concat", extents, {{"axis", int64_t{0}}});
    if (out_.opset() < 14) return out_.Add("Reshape", {value, shape});
    return out_.Add("Reshape", {value, shape}, {{"allowzero", int64_t{1}}});
  }

  ValueId Transpose(ValueId value, const std::vector<int64_t>& permutation) {
    if (std::ranges::is_sorted(permutation)) return value;
    return out_.Add("Transpose", {value}, {{"perm", permutation}});
  }

  // Puts the axes of `term` in the order of `parts`, and makes one axis of each part.
  ValueId Regroup(const Term& term, const std::vector<Labels>& parts) {
    std::vector<int64_t> permutation;
    Groups groups;
    for (const Labels& part : parts) {
      for (const int64_t label : part) permutation.push_back(PositionOf(term.labels(), label));
      groups.push_back(term.Pick(part));
    }
    const ValueId value = Transpose(term.value, permutation);
    const bool is_same = std::ranges::all_of(parts, [](const Labels& p) { return p.size() == 1; });
    return is_same ? value : Reshape(value, groups);
  }

  // Gives `term` an axis for each of `labels`, of extent 1 where it has none.
  ValueId Spread(const Term& term, const Labels& labels) {
    std::vector<Labels> parts;
    for (const int64_t label : labels) parts.push_back(Intersection({label}, term.labels()));
    return Regroup(term, parts);
  }

  // Slices a diagonal out of its flattened square: a mask would spread NaNs that lie off it.
  Term TakeDiagonals(Term term) {
    for (int64_t second = 0; second < term.axes.size(); ++second) {
      const int64_t first = PositionOf(term.labels(), term.axes[second].label);
      if (first == second) continue;
      const Axis side = term.axes[first];
      std::vector<int64_t> permutation;
      std::vector<Axis> others;
      for (int64_t axis = 0; axis < term.axes.size(); ++axis) {
        if (axis == first || axis == second) continue;
        permutation.push_back(axis);
        others.push_back(term.axes[axis]);
      }
      permutation.insert(permutation.begin() + first, {first, second});
      Groups groups = Singly(others);
      groups.insert(groups.begin() + first, {side, side});
      const ValueId step = side.extent < 0 ? out_.Add("Add", {Extent({side}), out_.Ints({1})})
                                           : out_.Ints({std::min(side.extent, kEnd - 1) + 1});
      term.value = out_.Add("Slice", {Reshape(Transpose(term.value, permutation), groups),
                                      out_.Ints({0}), out_.Ints({kEnd}), out_.Ints({first}), step});
      term.axes.erase(term.axes.begin() + second--);
    }
    return term;
  }

  Term Simplify(Term term, const Labels& result) {
    term = TakeDiagonals(std::move(term));
    const Labels labels = term.labels();
    std::vector<int64_t> summed;
    for (const int64_t label : Difference(labels, result)) {
      summed.push_back(PositionOf(labels, label));
    }
    if (summed.empty()) return term;
    const ValueId sum =
        out_.opset() < 13
            ? out_.Add("ReduceSum", {term.value}, {{"axes", summed}, {"keepdims", int64_t{0}}})
            : out_.Add("ReduceSum", {term.value, out_.Ints(summed)}, {{"keepdims", int64_t{0}}});
    return {sum, term.Pick(Intersection(labels, result))};
  }

  // The roles of a matrix product's labels.
  struct Roles {
    Labels batch, rows, depth, columns;
    double transposed = 0;  // The elements that must be moved.

    Labels result() const { return Union(batch, Union(rows, columns)); }
  };

  Roles Assign(const Labels& lhs, const Labels& rhs, const Labels& result, bool is_last) const {
    const Labels& larger = problem_.Size(lhs) >= problem_.Size(rhs) ? lhs : rhs;
    const Labels shared = Intersection(larger, Intersection(lhs, rhs));
    Roles roles{Intersection(shared, result), Difference(lhs, rhs), Difference(shared, result),
                Difference(rhs, lhs)};
    const auto expect = [&](const Labels& given, const Labels& needed) {
      if (given != needed) roles.transposed += problem_.Size(given);
    };
    expect(lhs, Union(roles.batch, Union(roles.rows, roles.depth)));
    expect(rhs, Union(roles.batch, Union(roles.depth, roles.columns)));
    if (is_last) expect(roles.result(), result);
    return roles;
  }

  // The axes of a product `value` whose first ones are `labels`, of which both terms may have some.
  static std::vector<Axis> Broadcast(const Term& lhs, const Term& rhs, const Labels& labels,
                                     ValueId value) {
    std::vector<Axis> axes;
    for (const int64_t label : labels) {
      Axis& axis = axes.emplace_back(label, kUnknownExtent, value, std::ssize(axes));
      for (const Term* term : {&lhs, &rhs}) {
        if (!HasLabel(term->labels(), label)) continue;
        axis.extent = std::max(axis.extent, term->Pick({label})[0].extent);
      }
    }
    return axes;
  }

  // Intermediates stay in the order that their product leaves, and not in the plan's.
  Term Multiply(const Term& lhs, const Term& rhs, const Labels& result, bool is_last) {
    const Roles roles = Assign(lhs.labels(), rhs.labels(), result, is_last);
    if (roles.depth.empty()) {
      const Labels labels = is_last ? result : Union(lhs.labels(), rhs.labels());
      const auto spread = [&](const Term& term) {
        // Leading axes broadcast by themselves.
        const auto first = std::ranges::find_first_of(labels, term.labels());
        return Spread(term, {first, labels.end()});
      };
      const ValueId product = out_.Add("Mul", {spread(lhs), spread(rhs)});
      return {product, Broadcast(lhs, rhs, labels, product)};
    }
    const Roles swapped = Assign(rhs.labels(), lhs.labels(), result, is_last);
    return swapped.transposed < roles.transposed ? MatMul(rhs, lhs, swapped)
                                                 : MatMul(lhs, rhs, roles);
  }

  Term MatMul(const Term& lhs, const Term& rhs, const Roles& roles) {
    std::vector<Labels> left;
    for (const int64_t label : roles.batch) left.push_back({label});
    std::vector<Labels> right = left;
    // Against one matrix, the rows need not be merged.
    const bool merges_rows = !roles.batch.empty() || roles.rows.empty();
    if (merges_rows) left.push_back(roles.rows);
    for (const int64_t label : merges_rows ? Labels() : roles.rows) left.push_back({label});
    left.push_back(roles.depth);
    right.insert(right.end(), {roles.depth, roles.columns});

    Term product{out_.Add("MatMul", {Regroup(lhs, left), Regroup(rhs, right)})};
    product.axes = Broadcast(lhs, rhs, roles.batch, product.value);
    for (const Axis& axis : lhs.Pick(roles.rows)) product.axes.push_back(axis);
    for (const Axis& axis : rhs.Pick(roles.columns)) product.axes.push_back(axis);
    if (roles.columns.size() != 1 || (merges_rows && roles.rows.size() != 1)) {
      product.value = Reshape(product.value, Singly(product.axes));
    }
    return product;
  }

  static constexpr int64_t kEnd = std::numeric_limits<int64_t>::max();

  const EinsumEquation& equation_;
  const absl::Span<const ValueType> inputs_;
  const std::vector<int64_t> extents_;
  const EinsumProblem problem_;
  const DType dtype_;
  EinsumGraphWriter out_;
  std::map<ValueId, ValueId> shapes_;
};

}  // namespace

absl::StatusOr<Graph> DecomposeEinsum(const Node& node, absl::Span<const ValueType> inputs) {
  std::vector<int> ranks;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const ValueType& input = inputs[i];
    CLUSTERJIT_REQUIRE(input.shape && input.dtype != DType::kUnknown,
                       "the rank or element type of operand ", i, " is unknown");
    CLUSTERJIT_REQUIRE(input.dtype == inputs[0].dtype, "operand ", i, " is ",
                       DTypeName(input.dtype), ", but operand 0 is ", DTypeName(inputs[0].dtype));
    ranks.push_back(static_cast<int>(input.shape->size()));
  }
  ABSL_ASSIGN_OR_RETURN(const EinsumEquation equation,
                        ParseEinsum(NodeView(node).String("equation", ""), ranks));
  const std::vector<std::vector<int64_t>> shapes = ShapesOf(inputs);
  ABSL_ASSIGN_OR_RETURN(const std::vector<int64_t> extents, EinsumExtents(equation, shapes));
  EinsumProblem problem = ProblemOf(equation, shapes, extents);
  problem.element_bytes = ByteSize(EinsumWorkingType(inputs[0].dtype));
  return DecomposeEinsum(equation, inputs, inputs[0].dtype, PlanEinsum(problem), node.opset);
}

absl::StatusOr<Graph> DecomposeEinsum(const EinsumEquation& equation,
                                      absl::Span<const ValueType> inputs, DType dtype,
                                      const EinsumPlan& plan, int opset) {
  CLUSTERJIT_REQUIRE(opset >= kOldestDecompositionOpset, "an einsum needs opset ",
                     kOldestDecompositionOpset, " or later, not ", opset);
  CLUSTERJIT_REQUIRE(IsFloat(dtype) || IsInteger(dtype) || dtype == DType::kBool,
                     "an einsum cannot multiply ", DTypeName(dtype));
  const std::vector<std::vector<int64_t>> shapes = ShapesOf(inputs);
  ABSL_ASSIGN_OR_RETURN(std::vector<int64_t> extents, EinsumExtents(equation, shapes));
  // MatMul broadcasts its batch but not its sum.
  for (size_t i = 0; i < shapes.size() && shapes.size() > 1; ++i) {
    for (size_t axis = 0; axis < shapes[i].size(); ++axis) {
      const int64_t label = equation.operands[i][axis];
      CLUSTERJIT_REQUIRE(shapes[i][axis] >= 0 || equation.letters[label] != '.' ||
                             HasLabel(equation.result, label),
                         equation.Describe(label), " is summed, and may broadcast in operand ", i);
    }
  }
  return Decomposer(equation, inputs, std::move(extents), dtype, opset).Run(plan);
}

}  // namespace clusterjit
