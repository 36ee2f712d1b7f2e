// Chains and no-ops of the ops that only rearrange or repeat elements.

#include <algorithm>

#include "passes/rewrite/patterns/patterns.h"

namespace clusterjit::rewrite {
namespace {

bool RemoveIfShapeStays(Rewriter& r, Op& op) {
  return HaveSameShape(op.in(0), op.out()) && r.Forward(op.out(), op.in(0));
}

bool RemoveTranspose(Rewriter& r, Op& op) {
  const std::optional<Ints> permutation = PermutationOf(op);
  return permutation && std::ranges::is_sorted(*permutation) && r.Forward(op.out(), op.in(0));
}

bool MergeTransposes(Rewriter& r, Op& op) {
  const Op* inner = r.Producer(op.in(0), "Transpose");
  if (inner == nullptr) return false;
  const std::optional<Ints> first = PermutationOf(*inner);
  std::optional<Ints> both = PermutationOf(op);
  if (!first || !both || first->size() != both->size()) return false;
  for (int64_t& axis : *both) axis = (*first)[axis];
  if (std::ranges::is_sorted(*both)) return r.Forward(op.out(), inner->in(0));
  return r.Replace(op, {"Transpose", {inner->in(0)}, {{"perm", *both}}});
}

// The axes of extent 1 that `longer` has beyond `shorter`, if it differs in nothing else.
std::optional<Ints> ExtraAxes(const Variable* longer, const Variable* shorter) {
  if (shorter->rank() < 0 || longer->rank() <= shorter->rank()) return std::nullopt;
  Ints axes;
  int matched = 0;
  for (int axis = 0; axis < longer->rank(); ++axis) {
    if (matched < shorter->rank() && longer->dim(axis) == shorter->dim(matched)) {
      ++matched;
    } else if (longer->dim(axis) == 1) {
      axes.push_back(axis);
    } else {
      return std::nullopt;
    }
  }
  return matched == shorter->rank() ? std::optional(axes) : std::nullopt;
}

// The attributes with which `reshape` can take `source` for its input, whose extents a 0 in the
// target would otherwise copy.
std::optional<Attributes> RetargetedAttributes(const Rewriter& r, const Op& reshape,
                                               const Variable* source) {
  if (reshape.Int("allowzero", 0) != 0) return reshape.node.attributes;
  const std::optional<Shape> target = DimsOperand(reshape, 1, "shape");
  if (!target) return std::nullopt;
  const Variable* input = reshape.in(0);
  bool copies_the_same = true;
  for (int i = 0; i < std::ssize(*target); ++i) {
    const Dim& dim = (*target)[i];
    if (dim == -1 || ProvablyAtMost(1, dim)) continue;
    copies_the_same &= i < source->rank() && i < input->rank() && source->dim(i) == input->dim(i);
  }
  if (copies_the_same) return reshape.node.attributes;
  const auto is_extent = [](const Dim& dim) { return dim != 0 && ProvablyAtMost(0, dim); };
  if (r.opset() < kFirstOpsetWithAllowZero || !std::ranges::all_of(*target, is_extent)) {
    return std::nullopt;
  }
  return Attributes{{"allowzero", int64_t{1}}};
}

bool MergeReshapes(Rewriter& r, Op& op) {
  const Op* inner = r.Producer(op.in(0));
  if (inner == nullptr || !OnlyReshapes(*inner)) return false;
  Variable* source = inner->in(0);
  if (HaveSameShape(source, op.out())) return r.Forward(op.out(), source);
  if (const std::optional<Ints> axes = ExtraAxes(op.out(), source)) {
    return r.Replace(op,
                     r.WithInts({"Unsqueeze", {source}}, kFirstOpsetWithAxesInputs, "axes", *axes));
  }
  if (const std::optional<Ints> axes = ExtraAxes(source, op.out())) {
    return r.Replace(op,
                     r.WithInts({"Squeeze", {source}}, kFirstOpsetWithAxesInputs, "axes", *axes));
  }
  if (const std::optional<Ints> target = ConstantTarget(source, op)) {
    return r.Replace(op, {"Reshape", {source, r.IntsConstant(*target)}});
  }
  if (!op.Is("Reshape")) return false;
  const std::optional<Attributes> attributes = RetargetedAttributes(r, op, source);
  return attributes && r.Replace(op, {"Reshape", {source, op.in(1)}, *attributes});
}

// Whether `op` gives the same elements if its input, in the shape of `source`, keeps that shape.
bool IgnoresShape(const Op& op, const Variable* source) {
  if (!op.IsAnyOf({"Softmax", "LogSoftmax", "Hardmax"})) {
    return op.IsAnyOf({"Abs", "Cast", "Elu", "Erf", "Exp", "Gelu", "HardSigmoid", "HardSwish",
                       "LeakyRelu", "Log", "Mish", "Neg", "Reciprocal", "Relu", "Selu", "Sigmoid",
                       "Softplus", "Sqrt", "Tanh"});
  }
  // Converting an older Softmax flattens its input.
  const int rank = op.in(0)->rank();
  return op.node.opset >= kFirstOpsetWithOneSoftmaxAxis && source->rank() > 0 &&
         AxisIn(op.Int("axis", -1), rank) == rank - 1 && op.in(0)->dim(-1) == source->dim(-1);
}

bool RemoveReshapesAround(Rewriter& r, Op& op) {
  const Op* middle = op.in(0)->users.size() == 1 ? r.Producer(op.in(0)) : nullptr;
  const Op* first = middle != nullptr ? r.Producer(middle->in(0)) : nullptr;
  if (first == nullptr || !OnlyReshapes(*first) || !HaveSameShape(first->in(0), op.out()) ||
      !IgnoresShape(*middle, first->in(0))) {
    return false;
  }
  NewOp direct{middle->node.op, {first->in(0)}, middle->node.attributes};
  if (middle->Has("axis")) direct.attributes["axis"] = int64_t{-1};
  return r.Replace(op, direct);
}

bool MergeExpands(Rewriter& r, Op& op) {
  const Op* inner = r.Producer(op.in(0), "Expand");
  if (inner == nullptr || op.out()->rank() < 0 || inner->in(0)->rank() < 0) return false;
  const std::optional<Shape> target = DimsOperand(op, 1, "shape");
  if (target &&
      r.inference().symbols().Broadcast(inner->in(0)->shape(), *target) == op.out()->shape()) {
    return r.Replace(op, {"Expand", {inner->in(0), op.in(1)}});
  }
  const std::optional<Shape> first = DimsOperand(*inner, 1, "shape");
  if (!first || !target || !IsStatic(*first) || !IsStatic(*target)) return false;
  const Ints both = Evaluate(r.inference().symbols().Broadcast(*first, *target));
  return r.Replace(op, {"Expand", {inner->in(0), r.IntsConstant(both)}});
}

bool SkipExpandBeforeBroadcast(Rewriter& r, Op& op) {
  if (!Broadcasts(op) || op.out()->rank() < 0) return false;
  for (size_t i = 0; i < op.inputs.size(); ++i) {
    const Op* expand = r.Producer(op.in(i), "Expand");
    if (expand == nullptr || expand->in(0)->rank() < 0) continue;
    std::vector<Variable*> inputs = op.inputs;
    inputs[i] = expand->in(0);
    if (std::ranges::any_of(inputs, [](const Variable* input) { return input->rank() < 0; }))
      continue;
    Shape shape;
    for (const Variable* input : inputs)
      shape = r.inference().symbols().Broadcast(shape, input->shape());
    if (shape == op.out()->shape()) return r.Replace(op, {op.node.op, inputs, op.node.attributes});
  }
  return false;
}

}  // namespace

void AddLayoutPatterns(Patterns& patterns) {
  constexpr int kAny = kFirstNumpyOpset;
  const std::vector<std::string_view> reshapes = {"Reshape", "Flatten", "Squeeze", "Unsqueeze"};
  patterns.insert(patterns.end(),
                  {{"transpose-no-op",
                    "Removes a Transpose that keeps the order",
                    1,
                    {"Transpose"},
                    RemoveTranspose},
                   {"transpose-chain", "Merges two Transposes", 1, {"Transpose"}, MergeTransposes},
                   {"reshape-no-op", "Removes a Reshape, Flatten or Squeeze that keeps the shape",
                    kAny, reshapes, RemoveIfShapeStays},
                   {"reshape-chain", "Merges any two of Reshape, Flatten, Squeeze and Unsqueeze",
                    kAny, reshapes, MergeReshapes},
                   {"reshape-around",
                    "Removes a reshape before an activation or Softmax, and its undoing after",
                    kAny, reshapes, RemoveReshapesAround},
                   {"expand-no-op",
                    "Removes an Expand or Tile that keeps the shape",
                    kAny,
                    {"Expand", "Tile"},
                    RemoveIfShapeStays},
                   {"expand-chain", "Merges two Expands", 8, {"Expand"}, MergeExpands},
                   {"expand-before-broadcast",
                    "Skips an Expand whose work the next op's broadcasting does",
                    8,
                    {},
                    SkipExpandBeforeBroadcast}});
}

}  // namespace clusterjit::rewrite
