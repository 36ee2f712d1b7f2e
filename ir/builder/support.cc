#include "ir/builder/support.h"

#include <numeric>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"

namespace clusterjit::build {

int64_t Complexity(const Dim& dim) {
  int64_t count = 0;
  for (const Term& term : dim.terms()) {
    for (const AtomPtr& atom : term.atoms) {
      count += atom->kind == Atom::Kind::kSymbol
                   ? 1
                   : 2 + Complexity(atom->left) + Complexity(atom->right);
    }
  }
  return count;
}

Value Invalid(Builder& builder, prim::Type type, const std::string& message) {
  builder.Fail(message);
  return builder.Append(
      {.op = prim::Op::kParameter, .type = std::move(type), .number = kInvalidValue});
}

prim::Reducer ReducerFor(prim::Reducer reducer, DType dtype) {
  if (dtype != DType::kBool) return reducer;
  if (reducer == prim::Reducer::kSum) return prim::Reducer::kMax;
  return reducer == prim::Reducer::kProduct ? prim::Reducer::kMin : reducer;
}

bool ExpectAtMost(ShapeEnv& env, const Dim& a, const Dim& b) {
  return !env.Example(a) || !env.Example(b) || env.AtMost(a, b);
}

bool ExpectEqualShapes(ShapeEnv& env, const Shape& a, const Shape& b) {
  if (a.size() != b.size()) return false;
  for (size_t i = 0; i < a.size(); ++i) {
    if (!env.ExpectEqual(a[i], b[i])) return false;
  }
  return true;
}

const Dim& Simpler(const Dim& a, const Dim& b) {
  const int64_t excess = Complexity(a) - Complexity(b);
  return excess < 0 || (excess == 0 && Compare(a, b) <= 0) ? a : b;
}

std::optional<Stretch> BroadcastExtents(ShapeEnv& env, const Dim& a, const Dim& b) {
  if (a == b) return Stretch{a};
  if (a == 1) return Stretch{.extent = b, .first = true};
  if (b == 1) return Stretch{.extent = a, .second = true};
  // Equality comes first, so that an example of 1 for both does not pin either to 1.
  if (env.ExpectEqual(a, b)) return Stretch{Simpler(a, b)};
  if (env.Example(a).value_or(1) == 1 && env.Equal(a, 1))
    return Stretch{.extent = b, .first = true};
  if (env.Equal(b, 1)) return Stretch{.extent = a, .second = true};
  return std::nullopt;
}

bool AreDistinctAxes(const Axes& axes, int64_t rank) {
  std::vector<bool> seen(rank);
  for (int64_t axis : axes) {
    if (axis < 0 || axis >= rank || seen[axis]) return false;
    seen[axis] = true;
  }
  return true;
}

Axes AxisRange(int64_t count, int64_t first) {
  Axes axes(count);
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

std::string AxesToString(const Axes& axes) {
  return absl::StrCat("[", absl::StrJoin(axes, ","), "]");
}

}  // namespace clusterjit::build
