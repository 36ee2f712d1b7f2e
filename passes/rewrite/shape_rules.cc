// The shapes of the ops whose lowering has to ask questions about extents.

#include <algorithm>

#include "passes/rewrite/inference.h"
#include "passes/rewrite/operands.h"

namespace clusterjit::rewrite {
namespace {

using Result = std::optional<Shape>;

Dim AsExtent(const Dim& element, Symbols& symbols) {
  return ProvablyAtMost(0, element) ? element : symbols.NewExtent();
}

Result ShapeOperand(const Op& op, size_t input, Symbols& symbols) {
  Result shape = DimsOperand(op, input, "shape");
  if (!shape) return std::nullopt;
  for (Dim& dim : *shape) dim = AsExtent(dim, symbols);
  return shape;
}

Result BroadcastShape(const Op& op, Symbols& symbols) {
  Shape shape;
  for (const Variable* input : op.inputs) {
    if (input->rank() < 0) return std::nullopt;
    shape = symbols.Broadcast(shape, input->shape());
  }
  return shape;
}

Result MatMulShape(const Op& op, Symbols& symbols) {
  const Variable* a = op.in(0);
  const Variable* b = op.in(1);
  if (a->rank() < 1 || b->rank() < 1) return std::nullopt;
  const auto batch = [](const Variable* x) {
    return Shape(x->shape().begin(), x->shape().end() - std::min(x->rank(), 2));
  };
  Shape shape = symbols.Broadcast(batch(a), batch(b));
  if (a->rank() > 1) shape.push_back(a->dim(-2));
  if (b->rank() > 1) shape.push_back(b->dim(-1));
  return shape;
}

// A computed extent is taken as it is, though without `allowzero` one that turns out to be 0
// copies the input's. Where those differ, the model's author did not mean that either.
Result ReshapeShape(const Op& op, Symbols& symbols) {
  const Variable* x = op.in(0);
  Result shape = DimsOperand(op, 1, "shape");
  if (!shape) return std::nullopt;
  std::optional<int> inferred;
  for (int i = 0; i < std::ssize(*shape); ++i) {
    Dim& dim = (*shape)[i];
    if (dim == 0 && op.Int("allowzero", 0) == 0) {
      dim = i < x->rank() ? x->dim(i) : symbols.NewExtent();
    } else if (dim == -1 && !inferred) {
      inferred = i;
      dim = 1;
    } else {
      dim = AsExtent(dim, symbols);
    }
  }
  if (inferred) {
    const Dim others = Product(*shape);
    (*shape)[*inferred] =
        x->rank() < 0 || others == 0 ? symbols.NewExtent() : FloorDiv(Product(x->shape()), others);
  }
  return shape;
}

Result SqueezeShape(const Op& op) {
  const Variable* x = op.in(0);
  const std::optional<Ints> axes = AxesIn(IntsOperand(op, 1, "axes"), x->rank());
  if (!axes) return std::nullopt;
  // Runtimes disagree on what an empty list of axes means.
  if (axes->empty() && (op.in(1) || op.Has("axes") || !IsStatic(x->shape()))) return std::nullopt;
  Shape shape;
  for (int i = 0; i < x->rank(); ++i) {
    const bool is_dropped = axes->empty() ? x->dim(i) == 1 : std::ranges::count(*axes, i) > 0;
    if (!is_dropped) shape.push_back(x->dim(i));
  }
  return shape;
}

Result SliceShape(const Op& op, Symbols& symbols) {
  const Variable* x = op.in(0);
  if (x->rank() < 0) return std::nullopt;
  const std::optional<std::vector<Range>> ranges = RangesOf(op);
  if (!ranges) return symbols.NewShape(x->rank());
  Shape shape = x->shape();
  for (const Range& range : *ranges) {
    const auto taken = Resolve(range, shape[range.axis]);
    shape[range.axis] = taken ? taken->second : symbols.NewExtent();
  }
  return shape;
}

Result ConcatShape(const Op& op) {
  const int rank = op.in(0)->rank();
  const std::optional<int64_t> axis = AxisIn(op.Int("axis", 1), rank);
  if (!axis) return std::nullopt;
  Shape shape = op.in(0)->shape();
  shape[*axis] = 0;
  for (const Variable* part : op.inputs) {
    if (part->rank() != rank) return std::nullopt;
    for (int i = 0; i < rank; ++i) {
      if (i == *axis) {
        shape[i] += part->dim(i);
      } else if (part->dim(i).is_constant() && !shape[i].is_constant()) {
        shape[i] = part->dim(i);
      }
    }
  }
  return shape;
}

Result RangeShape(const Op& op, Symbols& symbols) {
  Shape bounds;
  for (const Variable* input : op.inputs) {
    const Result& elements = input->facts.elements;
    if (!elements || elements->size() != 1) return symbols.NewShape(1);
    bounds.push_back(elements->front());
  }
  const bool is_small = std::ranges::all_of(
      bounds, [](const Dim& x) { return x.constant() > INT32_MIN && x.constant() < INT32_MAX; });
  if (!is_small || !ProvablyAtMost(1, bounds[2])) return symbols.NewShape(1);
  return Shape{CeilDiv(Max(bounds[1] - bounds[0], 0), bounds[2])};
}

}  // namespace

bool HasShapeRule(const Op& op) {
  return Broadcasts(op) || op.IsAnyOf({"Concat", "ConstantOfShape", "Expand", "MatMul",
                                       "MatMulInteger", "Range", "Reshape", "Slice", "Squeeze"});
}

std::optional<Shape> ShapeByRule(const Op& op, Symbols& symbols) {
  if (op.Is("Concat")) return ConcatShape(op);
  if (op.Is("ConstantOfShape")) return ShapeOperand(op, 0, symbols);
  if (op.Is("MatMul") || op.Is("MatMulInteger")) return MatMulShape(op, symbols);
  if (op.Is("Range")) return RangeShape(op, symbols);
  if (op.Is("Reshape")) return ReshapeShape(op, symbols);
  if (op.Is("Slice")) return SliceShape(op, symbols);
  if (op.Is("Squeeze")) return SqueezeShape(op);
  if (!op.Is("Expand")) return BroadcastShape(op, symbols);
  const Result target = ShapeOperand(op, 1, symbols);
  if (!target || op.in(0)->rank() < 0) return std::nullopt;
  return symbols.Broadcast(op.in(0)->shape(), *target);
}

}  // namespace clusterjit::rewrite
