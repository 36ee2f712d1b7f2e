#include "ir/shape_env.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"

namespace clusterjit {
namespace {

using Relation = Guard::Relation;

// Stands in for a missing example. It has many divisors, so that reshapes and strides come out
// even.
constexpr int64_t kGuessedExtent = 3840;

// No extent comes near this, but ONNX writes "no limit" as the ends of int64.
bool IsHuge(int64_t value) { return value > (int64_t{1} << 61) || value < -(int64_t{1} << 61); }

bool ProvablyDiffer(const Dim& a, const Dim& b) {
  const Dim gap = b - a;
  return gap.is_constant() ? gap != 0 : ProvablyAtMost(1, gap) || ProvablyAtMost(gap, -1);
}

}  // namespace

bool Guard::Holds(absl::Span<const int64_t> values) const {
  const int64_t value = expression.Evaluate(values);
  if (relation == Relation::kNonNegative) return value >= 0;
  return (value == 0) == (relation == Relation::kZero);
}

std::string Guard::ToString() const {
  if (relation == Relation::kNonNegative) return absl::StrCat(expression, " >= 0");
  return absl::StrCat(expression, relation == Relation::kZero ? " == 0" : " != 0");
}

Dim ShapeEnv::AddSymbol(std::optional<int64_t> example, bool nonnegative) {
  symbols_.push_back({.has_example = example.has_value(), .nonnegative = nonnegative});
  values_.push_back(example.value_or(kGuessedExtent));
  return Dim::Symbol(num_symbols() - 1, nonnegative);
}

bool ShapeEnv::Equal(const Dim& a, const Dim& b) {
  if (a == b) return true;
  if (ProvablyDiffer(a, b)) return false;
  if (oracle_) return oracle_({a - b, Relation::kZero});
  const bool equal = ValueOf(a) == ValueOf(b);
  Record(a - b, equal ? Relation::kZero : Relation::kNonZero);
  return equal;
}

bool ShapeEnv::ExpectEqual(const Dim& a, const Dim& b) {
  if (a == b) return true;
  if (oracle_ || (Example(a) && Example(b)) || ProvablyDiffer(a, b)) return Equal(a, b);
  guessed_ = true;
  return true;
}

bool ShapeEnv::AtMost(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return a.constant() <= b.constant();
  if (a.is_constant() && IsHuge(a.constant()) && !MayBeHuge(b)) return a.constant() < 0;
  if (b.is_constant() && IsHuge(b.constant()) && !MayBeHuge(a)) return b.constant() > 0;
  if (ProvablyAtMost(a, b)) return true;
  const bool may_wrap = a != 0 && (MayBeHuge(a) || MayBeHuge(b));
  if (!may_wrap && ProvablyAtMost(b + 1, a)) return false;
  if (oracle_) {
    return oracle_(IsHuge(a.constant()) || IsHuge(b.constant())
                       ? Guard{Max(a, b) - b, Relation::kZero}
                       : Guard{b - a, Relation::kNonNegative});
  }

  const bool at_most = ValueOf(a) <= ValueOf(b);
  if (may_wrap) {
    Record(Max(a, b) - b, at_most ? Relation::kZero : Relation::kNonZero);
  } else {
    Record(at_most ? b - a : a - b - 1, Relation::kNonNegative);
  }
  return at_most;
}

std::optional<int64_t> ShapeEnv::Specialize(const Dim& dim) {
  const std::optional<int64_t> example = Example(dim);
  if (example) Record(dim - *example, Relation::kZero);
  return example;
}

std::optional<int64_t> ShapeEnv::Example(const Dim& dim) const {
  for (int id : dim.Symbols()) {
    if (!symbols_[id].has_example) return std::nullopt;
  }
  return dim.Evaluate(values_);
}

int ShapeEnv::num_symbols() const { return static_cast<int>(symbols_.size()); }

int64_t ShapeEnv::ValueOf(const Dim& dim) {
  if (const std::optional<int64_t> example = Example(dim)) return *example;
  guessed_ = true;
  return dim.Evaluate(values_);
}

// Signed symbols stand for a tensor's elements, which may be anything.
bool ShapeEnv::MayBeHuge(const Dim& dim) const {
  return IsHuge(dim.constant()) || IsHuge(dim.Evaluate(values_)) ||
         std::ranges::any_of(dim.Symbols(), [&](int id) { return !symbols_[id].nonnegative; });
}

void ShapeEnv::Record(Dim expression, Relation relation) {
  if (expression.is_constant() || !Example(expression)) return;
  if (relation != Relation::kNonNegative && expression.terms().back().coefficient < 0) {
    expression = -expression;
  }
  Guard guard{std::move(expression), relation};
  if (std::ranges::find(guards_, guard) == guards_.end()) guards_.push_back(std::move(guard));
}

}  // namespace clusterjit
