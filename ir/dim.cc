#include "ir/dim.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace clusterjit {
namespace {

using Atoms = std::vector<AtomPtr>;
using Kind = Atom::Kind;

int64_t WrappingAdd(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
}
int64_t WrappingMul(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b));
}
int64_t FloorQuotient(int64_t a, int64_t b) {
  if (b == 0) return 0;
  if (b == -1) return WrappingMul(a, -1);
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

std::strong_ordering CompareAtom(const AtomPtr& a, const AtomPtr& b) {
  if (a == b) return std::strong_ordering::equal;
  if (a->kind != b->kind) return a->kind <=> b->kind;
  if (a->kind == Kind::kSymbol) return a->id <=> b->id;
  const std::strong_ordering left = Compare(a->left, b->left);
  return left != 0 ? left : Compare(a->right, b->right);
}
bool AtomLess(const AtomPtr& a, const AtomPtr& b) { return CompareAtom(a, b) < 0; }

// By degree first, so that the last term of a polynomial leads it in a division.
std::strong_ordering CompareAtoms(const Atoms& a, const Atoms& b) {
  if (a.size() != b.size()) return a.size() <=> b.size();
  return std::lexicographical_compare_three_way(a.begin(), a.end(), b.begin(), b.end(),
                                                CompareAtom);
}

Dim FromAtom(Atom atom) { return Dim::FromTerm({1, {std::make_shared<Atom>(std::move(atom))}}); }

Dim Opaque(Kind kind, const Dim& left, const Dim& right, bool nonnegative) {
  return FromAtom({.kind = kind, .nonnegative = nonnegative, .left = left, .right = right});
}

const Atom* SoleAtom(const Dim& dim) {
  const absl::Span<const Term> terms = dim.terms();
  const bool sole = terms.size() == 1 && terms[0].coefficient == 1 && terms[0].atoms.size() == 1;
  return sole && dim.constant() == 0 ? terms[0].atoms[0].get() : nullptr;
}

bool AtomMentions(const Atom& atom, int id) {
  return atom.kind == Kind::kSymbol ? atom.id == id
                                    : atom.left.Mentions(id) || atom.right.Mentions(id);
}

Dim Apply(Kind kind, const Dim& a, const Dim& b) {
  return kind == Kind::kFloorDiv ? FloorDiv(a, b) : kind == Kind::kMin ? Min(a, b) : Max(a, b);
}

bool TriviallyNonNegative(const Dim& dim) {
  return dim.constant() >= 0 && std::ranges::all_of(dim.terms(), [](const Term& term) {
           return term.coefficient > 0 &&
                  std::ranges::all_of(term.atoms, [](const AtomPtr& a) { return a->nonnegative; });
         });
}

Dim Bound(const Dim& dim, bool upper);

Dim AtomBound(const AtomPtr& atom, bool upper) {
  if (atom->extent) return upper ? *atom->extent - 1 : 0;
  const bool monotonic = atom->kind == Kind::kFloorDiv ? TriviallyNonNegative(atom->right)
                                                       : atom->kind != Kind::kSymbol;
  if (monotonic) {
    const Dim left = Bound(atom->left, upper);
    const Dim right = atom->kind == Kind::kFloorDiv ? atom->right : Bound(atom->right, upper);
    if (left != atom->left || right != atom->right) {
      const Dim bound = Apply(atom->kind, left, right);
      return !upper && atom->nonnegative && !TriviallyNonNegative(bound) ? 0 : bound;
    }
  }
  return Dim::FromTerm({1, {atom}});
}

// Replaces bounded symbols by the ends of their ranges, where that is known to bound `dim`.
Dim Bound(const Dim& dim, bool upper) {
  Dim sum = dim.constant();
  for (const Term& term : dim.terms()) {
    const bool monotonic =
        term.atoms.size() == 1 ||
        std::ranges::all_of(term.atoms, [](const AtomPtr& a) { return a->nonnegative; });
    Dim product = monotonic ? term.coefficient : Dim::FromTerm(term);
    if (monotonic) {
      for (const AtomPtr& atom : term.atoms) {
        product *= AtomBound(atom, upper == (term.coefficient > 0));
      }
    }
    sum += product;
  }
  return sum;
}

// term / divisor, if that leaves no remainder.
std::optional<Dim> DivideExactly(const Term& term, const Term& divisor) {
  if (divisor.coefficient <= 0 || term.coefficient % divisor.coefficient != 0 ||
      !std::ranges::includes(term.atoms, divisor.atoms, AtomLess)) {
    return std::nullopt;
  }
  Term quotient{term.coefficient / divisor.coefficient, {}};
  std::ranges::set_difference(term.atoms, divisor.atoms, std::back_inserter(quotient.atoms),
                              AtomLess);
  return Dim::FromTerm(std::move(quotient));
}

// Moves whole multiples of `divisor` out of `rest`, and returns how many.
Dim TakeMultiples(Dim& rest, const Dim& divisor) {
  const Term lead = divisor.is_constant() ? Term{divisor.constant(), {}} : divisor.terms().back();
  Dim quotient = 0;
  const Dim original = rest;
  for (const Term& term : original.terms()) {
    const std::optional<Dim> part = DivideExactly(term, lead);
    if (!part) continue;
    const Dim reduced = rest - *part * divisor;
    if (reduced.terms().size() >= rest.terms().size()) continue;
    rest = reduced;
    quotient += *part;
  }
  if (divisor.is_constant()) {
    const int64_t whole = FloorQuotient(rest.constant(), divisor.constant());
    rest = rest - divisor * whole;
    quotient += whole;
  }
  return quotient;
}

// floor(rest / divisor) for a non-negative divisor, of which `rest` holds no whole multiple.
Dim DivideRemainder(const Dim& rest, const Dim& divisor) {
  const bool nonnegative = ProvablyAtMost(0, rest);
  if (rest == 0 || (nonnegative && ProvablyAtMost(rest + 1, divisor))) return 0;
  if (divisor.is_constant()) {
    if (const Atom* inner = SoleAtom(rest);
        inner != nullptr && inner->kind == Kind::kFloorDiv && TriviallyNonNegative(inner->right)) {
      return FloorDiv(inner->left, inner->right * divisor);
    }
    // floor((g*q + r) / (g*d)) is floor(q / d) while 0 <= r < g.
    for (const Term& term : rest.terms()) {
      const int64_t factor = std::gcd(term.coefficient % divisor.constant(), divisor.constant());
      if (factor == 1) continue;
      Dim low = rest;
      const Dim high = TakeMultiples(low, factor);
      if (ProvablyAtMost(0, low) && ProvablyAtMost(low, factor - 1)) {
        return FloorDiv(high, divisor.constant() / factor);
      }
    }
  }
  return Opaque(Kind::kFloorDiv, rest, divisor, nonnegative);
}

std::string AtomToString(const Atom& atom, const std::function<std::string(int)>& name) {
  if (atom.kind == Kind::kSymbol) return name ? name(atom.id) : absl::StrCat("s", atom.id);
  const char* function = atom.kind == Kind::kFloorDiv ? "floordiv("
                         : atom.kind == Kind::kMin    ? "min("
                                                      : "max(";
  return absl::StrCat(function, atom.left.ToString(name), ", ", atom.right.ToString(name), ")");
}

void CollectSymbols(const Dim& dim, std::vector<int>& ids) {
  for (const Term& term : dim.terms()) {
    for (const AtomPtr& atom : term.atoms) {
      if (atom->kind == Kind::kSymbol) ids.push_back(atom->id);
      CollectSymbols(atom->left, ids);
      CollectSymbols(atom->right, ids);
    }
  }
}

}  // namespace

Dim::Dim(int64_t constant, std::vector<Term> terms) : constant_(constant) {
  std::ranges::sort(
      terms, [](const Term& a, const Term& b) { return CompareAtoms(a.atoms, b.atoms) < 0; });
  std::vector<Term> merged;
  for (Term& term : terms) {
    if (!merged.empty() && CompareAtoms(merged.back().atoms, term.atoms) == 0) {
      merged.back().coefficient = WrappingAdd(merged.back().coefficient, term.coefficient);
    } else {
      merged.push_back(std::move(term));
    }
  }
  std::erase_if(merged, [](const Term& term) { return term.coefficient == 0; });
  if (!merged.empty()) terms_ = std::make_shared<std::vector<Term>>(std::move(merged));
}

Dim Dim::Symbol(int id, bool nonnegative) {
  return FromAtom({.id = id, .nonnegative = nonnegative});
}

Dim Dim::Bounded(int id, const Dim& extent) {
  return FromAtom({.id = id, .nonnegative = true, .extent = extent});
}

Dim Dim::FromTerm(Term term) {
  if (term.atoms.empty()) return term.coefficient;
  return {0, {std::move(term)}};
}

std::optional<int> Dim::symbol() const {
  const Atom* atom = SoleAtom(*this);
  return atom != nullptr && atom->kind == Kind::kSymbol ? std::optional(atom->id) : std::nullopt;
}

bool Dim::Mentions(int id) const {
  return std::ranges::any_of(terms(), [id](const Term& term) {
    return std::ranges::any_of(term.atoms, [id](const AtomPtr& a) { return AtomMentions(*a, id); });
  });
}

std::vector<int> Dim::Symbols() const {
  std::vector<int> ids;
  CollectSymbols(*this, ids);
  std::ranges::sort(ids);
  ids.erase(std::unique(ids.begin(), ids.end()), ids.end());
  return ids;
}

int64_t Dim::Evaluate(absl::Span<const int64_t> values) const {
  int64_t sum = constant_;
  for (const Term& term : terms()) {
    int64_t product = term.coefficient;
    for (const AtomPtr& atom : term.atoms) {
      product = WrappingMul(product, atom->kind == Kind::kSymbol
                                         ? values[atom->id]
                                         : Apply(atom->kind, atom->left.Evaluate(values),
                                                 atom->right.Evaluate(values))
                                               .constant());
    }
    sum = WrappingAdd(sum, product);
  }
  return sum;
}

Dim Dim::Substitute(const std::function<std::optional<Dim>(int)>& replacement) const {
  Dim sum = constant_;
  for (const Term& term : terms()) {
    Dim product = term.coefficient;
    for (const AtomPtr& atom : term.atoms) {
      if (atom->kind != Kind::kSymbol) {
        product *= Apply(atom->kind, atom->left.Substitute(replacement),
                         atom->right.Substitute(replacement));
      } else {
        const std::optional<Dim> value = replacement(atom->id);
        product *= value ? *value : FromTerm({1, {atom}});
      }
    }
    sum += product;
  }
  return sum;
}

Dim Dim::Substitute(int id, const Dim& replacement) const {
  if (!Mentions(id)) return *this;
  return Substitute(
      [&](int other) { return other == id ? std::optional(replacement) : std::nullopt; });
}

std::optional<Dim> Dim::StrideOf(int id) const {
  Dim stride = 0;
  for (const Term& term : terms()) {
    Term others{term.coefficient, {}};
    for (const AtomPtr& atom : term.atoms) {
      if (!AtomMentions(*atom, id)) {
        others.atoms.push_back(atom);
      } else if (atom->kind != Kind::kSymbol) {
        return std::nullopt;
      }
    }
    const size_t degree = term.atoms.size() - others.atoms.size();
    if (degree > 1) return std::nullopt;
    if (degree == 1) stride += FromTerm(std::move(others));
  }
  return stride;
}

std::string Dim::ToString(const std::function<std::string(int)>& name) const {
  std::string text;
  const auto append = [&](int64_t coefficient, const std::string& factors) {
    std::string number = absl::StrCat(coefficient);
    if (coefficient < 0) number.erase(0, 1);
    const char* sign =
        text.empty() ? (coefficient < 0 ? "-" : "") : (coefficient < 0 ? " - " : " + ");
    absl::StrAppend(&text, sign,
                    factors.empty() ? number
                    : number == "1" ? ""
                                    : number + "*",
                    factors);
  };
  for (const Term& term : terms()) {
    append(term.coefficient,
           absl::StrJoin(term.atoms, "*", [&](std::string* out, const AtomPtr& atom) {
             out->append(AtomToString(*atom, name));
           }));
  }
  if (constant_ != 0 || text.empty()) append(constant_, "");
  return text;
}

Dim operator+(const Dim& a, const Dim& b) {
  const int64_t constant = WrappingAdd(a.constant_, b.constant_);
  if (a.is_constant() || b.is_constant()) {
    Dim sum = a.is_constant() ? b : a;
    sum.constant_ = constant;
    return sum;
  }
  std::vector<Term> terms = *a.terms_;
  terms.insert(terms.end(), b.terms_->begin(), b.terms_->end());
  return {constant, std::move(terms)};
}

Dim operator*(const Dim& a, const Dim& b) {
  const int64_t constant = WrappingMul(a.constant_, b.constant_);
  if (a.is_constant() && b.is_constant()) return constant;
  if (a == 1 || b == 1) return a == 1 ? b : a;
  std::vector<Term> terms;
  for (const Term& x : a.terms()) {
    if (b.constant_ != 0) terms.push_back({WrappingMul(x.coefficient, b.constant_), x.atoms});
    for (const Term& y : b.terms()) {
      Term& term = terms.emplace_back(Term{WrappingMul(x.coefficient, y.coefficient), {}});
      std::ranges::merge(x.atoms, y.atoms, std::back_inserter(term.atoms), AtomLess);
    }
  }
  for (const Term& y : b.terms()) {
    if (a.constant_ != 0) terms.push_back({WrappingMul(y.coefficient, a.constant_), y.atoms});
  }
  return {constant, std::move(terms)};
}

std::strong_ordering Compare(const Dim& a, const Dim& b) {
  if (a.constant_ != b.constant_ || a.terms_ == b.terms_) return a.constant_ <=> b.constant_;
  return std::lexicographical_compare_three_way(
      a.terms().begin(), a.terms().end(), b.terms().begin(), b.terms().end(),
      [](const Term& x, const Term& y) {
        return x.coefficient != y.coefficient ? x.coefficient <=> y.coefficient
                                              : CompareAtoms(x.atoms, y.atoms);
      });
}

Dim FloorDiv(const Dim& a, const Dim& b) {
  if (b == 0) return 0;
  if (b == 1) return a;
  if (a.is_constant() && b.is_constant()) return FloorQuotient(a.constant(), b.constant());
  if (!ProvablyAtMost(0, b)) {
    return b.is_constant() && b != INT64_MIN ? FloorDiv(-a, -b)
                                             : Opaque(Kind::kFloorDiv, a, b, false);
  }
  Dim rest = a;
  const Dim quotient = TakeMultiples(rest, b);
  return quotient + DivideRemainder(rest, b);
}

Dim Min(const Dim& a, const Dim& b) {
  if (ProvablyAtMost(a, b)) return a;
  if (ProvablyAtMost(b, a)) return b;
  if (Compare(a, b) > 0) return Min(b, a);
  return Opaque(Kind::kMin, a, b, ProvablyAtMost(0, a) && ProvablyAtMost(0, b));
}

Dim Max(const Dim& a, const Dim& b) {
  if (ProvablyAtMost(a, b)) return b;
  if (ProvablyAtMost(b, a)) return a;
  if (Compare(a, b) > 0) return Max(b, a);
  return Opaque(Kind::kMax, a, b, ProvablyAtMost(0, a) || ProvablyAtMost(0, b));
}

bool ProvablyAtMost(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return a.constant() <= b.constant();
  // ONNX writes "no limit" as a huge constant, which the difference below would wrap.
  constexpr int64_t kHuge = int64_t{1} << 61;
  const auto huge = [](const Dim& dim) {
    return dim.constant() > kHuge || dim.constant() < -kHuge;
  };
  if (huge(a) || huge(b)) return a == b;
  const Dim gap = b - a;
  if (TriviallyNonNegative(gap) || TriviallyNonNegative(Bound(gap, /*upper=*/false))) return true;
  const Atom* low = SoleAtom(a);
  if (low != nullptr && low->kind == Kind::kMin) {
    return ProvablyAtMost(low->left, b) || ProvablyAtMost(low->right, b);
  }
  const Atom* high = SoleAtom(b);
  return high != nullptr && high->kind == Kind::kMax &&
         (ProvablyAtMost(a, high->left) || ProvablyAtMost(a, high->right));
}

Dim Product(absl::Span<const Dim> dims) {
  return std::accumulate(dims.begin(), dims.end(), Dim(1), std::multiplies<>());
}

bool IsStatic(absl::Span<const Dim> dims) { return std::ranges::all_of(dims, &Dim::is_constant); }

std::vector<int64_t> Evaluate(absl::Span<const Dim> dims, absl::Span<const int64_t> values) {
  std::vector<int64_t> extents;
  extents.reserve(dims.size());
  for (const Dim& dim : dims) extents.push_back(dim.Evaluate(values));
  return extents;
}

std::string ToString(absl::Span<const Dim> dims) {
  return absl::StrCat("[", absl::StrJoin(dims, ","), "]");
}

}  // namespace clusterjit
