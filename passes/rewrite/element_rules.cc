// The elements of the small integer tensors in which models compute shapes.

#include <algorithm>

#include "passes/rewrite/inference.h"
#include "passes/rewrite/operands.h"

namespace clusterjit::rewrite {
namespace {

using Result = std::optional<Shape>;

Result ElementsOfShape(const Op& op) {
  const int64_t rank = op.in(0)->rank();
  if (rank < 0) return std::nullopt;
  const auto clamp = [rank](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const int64_t start = clamp(op.Int("start", 0));
  const int64_t end = std::max(start, clamp(op.Int("end", rank)));
  return Shape(op.in(0)->shape().begin() + start, op.in(0)->shape().begin() + end);
}

Result Gathered(const Shape& from, const Shape& indices) {
  Shape elements;
  for (const Dim& index : indices) {
    const std::optional<int64_t> i = AxisIn(index.constant(), static_cast<int>(from.size()));
    if (!index.is_constant() || !i) return std::nullopt;
    elements.push_back(from[*i]);
  }
  return elements;
}

Result Sliced(const Op& op, const Shape& from) {
  const std::optional<std::vector<Range>> ranges = RangesOf(op);
  if (!ranges || ranges->size() != 1) return std::nullopt;
  const auto taken = Resolve(ranges->front(), std::ssize(from));
  if (!taken || !IsStatic({taken->first, taken->second})) return std::nullopt;
  Shape elements;
  for (int64_t i = 0; i < taken->second.constant(); ++i) {
    elements.push_back(from[taken->first.constant() + i * ranges->front().step]);
  }
  return elements;
}

std::optional<Dim> IsAtMost(const Dim& a, const Dim& b) {
  if (ProvablyAtMost(a, b)) return Dim(1);
  const bool exceeds = IsStatic({a, b}) || (ProvablyAtMost(b, a) && ProvablyAtMost(1, a - b));
  return exceeds ? std::optional(Dim(0)) : std::nullopt;
}

std::optional<Dim> Negated(const std::optional<Dim>& truth) {
  return truth && truth->is_constant() ? std::optional(Dim(*truth == 0 ? 1 : 0)) : std::nullopt;
}

std::optional<Dim> Compared(const Op& op, const Dim& a, const Dim& b) {
  if (op.Is("LessOrEqual")) return IsAtMost(a, b);
  if (op.Is("GreaterOrEqual")) return IsAtMost(b, a);
  if (op.Is("Less")) return Negated(IsAtMost(b, a));
  if (op.Is("Greater")) return Negated(IsAtMost(a, b));
  if (!op.Is("Equal")) return std::nullopt;
  if (a == b) return Dim(1);
  const bool differ = IsAtMost(a, b) == Dim(0) || IsAtMost(b, a) == Dim(0);
  return differ ? std::optional(Dim(0)) : std::nullopt;
}

// One element of an elementwise op's result.
std::optional<Dim> Applied(const Op& op, const Shape& x) {
  if (op.Is("Cast")) {
    const bool to_bool = op.out()->dtype() == DType::kBool && op.in(0)->dtype() != DType::kBool;
    return to_bool ? Negated(Negated(x[0])) : x[0];
  }
  if (op.Is("Not")) return Negated(x[0]);
  if (op.Is("Neg")) return -x[0];
  if (op.Is("Where")) {
    return x[0].is_constant() ? std::optional(x[x[0] == 0 ? 2 : 1]) : std::nullopt;
  }
  if (x.size() != 2) return std::nullopt;
  if (op.Is("Add")) return x[0] + x[1];
  if (op.Is("Sub")) return x[0] - x[1];
  if (op.Is("Mul")) return x[0] * x[1];
  if (op.Is("Min")) return Min(x[0], x[1]);
  if (op.Is("Max")) return Max(x[0], x[1]);
  if (op.Is("Div") || op.Is("Mod")) {
    if (!ProvablyAtMost(0, x[0]) || !ProvablyAtMost(1, x[1])) return std::nullopt;
    return op.Is("Div") ? FloorDiv(x[0], x[1]) : Mod(x[0], x[1]);
  }
  return Compared(op, x[0], x[1]);
}

// Extents are taken to fit in an int32 where a model keeps them in one, but other numbers wrap.
bool FitsInt32(const Dim& x, const Symbols& symbols) {
  const auto is_small = [](int64_t n) { return n >= INT32_MIN && n <= INT32_MAX; };
  return is_small(x.constant()) &&
         std::ranges::all_of(x.terms(), [&](const Term& t) { return is_small(t.coefficient); }) &&
         std::ranges::all_of(x.Symbols(), [&](int id) { return symbols.IsNonNegative(id); });
}

Result Mapped(const Op& op, Symbols& symbols) {
  const Variable* output = op.out();
  for (const Variable* input : op.inputs) {
    if (input->facts.elements->size() != 1 && !HaveSameShape(input, output)) return std::nullopt;
  }
  Shape elements(Product(output->shape()).constant());
  for (size_t i = 0; i < elements.size(); ++i) {
    Shape operands;
    for (const Variable* input : op.inputs) {
      const Shape& from = *input->facts.elements;
      operands.push_back(from[from.size() == 1 ? 0 : i]);
    }
    const std::optional<Dim> result = Applied(op, operands);
    const bool holds = result && (output->dtype() != DType::kI32 || FitsInt32(*result, symbols));
    elements[i] = holds ? symbols.Abbreviate(*result) : symbols.NewInteger();
  }
  return elements;
}

}  // namespace

std::optional<Shape> ElementsByRule(const Op& op, Symbols& symbols) {
  if (op.Is("Shape")) return ElementsOfShape(op);
  if (op.Is("Size") && op.in(0)->rank() >= 0) {
    return Shape{symbols.Abbreviate(Product(op.in(0)->shape()))};
  }
  const auto is_known = [](const Variable* input) {
    return input == nullptr || input->facts.elements;
  };
  if (op.in(0) == nullptr || !std::ranges::all_of(op.inputs, is_known)) return std::nullopt;
  const Shape& first = *op.in(0)->facts.elements;
  if (OnlyReshapes(op) || op.Is("Identity")) return first;
  if (Broadcasts(op) || op.IsAnyOf({"Cast", "Neg", "Not"})) return Mapped(op, symbols);
  if (op.in(0)->rank() != 1) return std::nullopt;
  if (op.Is("Gather")) return Gathered(first, *op.in(1)->facts.elements);
  if (op.Is("Slice")) return Sliced(op, first);
  if (op.Is("ReduceProd") && op.out()->dtype() == DType::kI64 &&
      op.Int("noop_with_empty_axes", 0) == 0) {
    Dim product = 1;
    for (const Dim& factor : first) product = symbols.Abbreviate(product * factor);
    return Shape{product};
  }
  if (!op.Is("Concat")) return std::nullopt;
  Shape elements;
  for (const Variable* part : op.inputs) {
    elements.insert(elements.end(), part->facts.elements->begin(), part->facts.elements->end());
  }
  return elements;
}

}  // namespace clusterjit::rewrite
