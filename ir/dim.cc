#include "ir/dim.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "ir/floor_quotient.h"

namespace clusterjit {
namespace {

using Atoms = decltype(Term::atoms);
using Kind = Atom::Kind;

constexpr int64_t kLargestSize = int64_t{1} << 40;
// Products of two numbers below this cannot wrap.
constexpr int64_t kSmallDivisor = int64_t{1} << 24;

int64_t WrappingAdd(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
}
int64_t WrappingMul(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b));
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

Term Multiply(const Term& a, const Term& b) {
  Term product{WrappingMul(a.coefficient, b.coefficient), {}};
  std::ranges::merge(a.atoms, b.atoms, std::back_inserter(product.atoms), AtomLess);
  return product;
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

uint64_t SymbolBit(int id) { return uint64_t{1} << (static_cast<unsigned>(id) % 64); }

bool TriviallyNonNegative(const Dim& dim) {
  return dim.constant() >= 0 && std::ranges::all_of(dim.terms(), [](const Term& term) {
           return term.coefficient > 0 &&
                  std::ranges::all_of(term.atoms, [](const AtomPtr& a) { return a->nonnegative; });
         });
}

bool HasBoundedSymbol(const Dim& dim) {
  return std::ranges::any_of(dim.terms(), [](const Term& term) {
    return std::ranges::any_of(term.atoms, [](const AtomPtr& atom) {
      return atom->extent || HasBoundedSymbol(atom->left) || HasBoundedSymbol(atom->right);
    });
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
  if (!HasBoundedSymbol(dim)) return dim;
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

bool IsSmallDivisor(const Dim& dim) {
  return dim.is_constant() && dim.constant() > 0 && dim.constant() < kSmallDivisor;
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
    // So the extent after any number of strided layers is one division.
    if (const Atom* inner = SoleAtom(rest - rest.constant());
        inner != nullptr && inner->kind == Kind::kFloorDiv && IsSmallDivisor(inner->right) &&
        IsSmallDivisor(divisor)) {
      return FloorDiv(inner->left + inner->right * rest.constant(), inner->right * divisor);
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

Dim::Dim(int64_t constant, TermList&& terms) : constant_(constant) {
  if (terms.empty()) return;
  const auto own = std::make_shared<Terms>(std::move(terms));
  for (const Term& term : own->list) {
    for (const AtomPtr& atom : term.atoms) {
      own->size = std::min(own->size + 1 + atom->left.size() + atom->right.size(), kLargestSize);
      if (atom->kind == Kind::kSymbol) own->symbols |= SymbolBit(atom->id);
      if (atom->left.terms_) own->symbols |= atom->left.terms_->symbols;
      if (atom->right.terms_) own->symbols |= atom->right.terms_->symbols;
    }
  }
  terms_ = own;
}

Dim Dim::Sum(int64_t constant, TermList&& terms) {
  const auto less = [](const Term& a, const Term& b) { return CompareAtoms(a.atoms, b.atoms) < 0; };
  if (!std::ranges::is_sorted(terms, less)) std::ranges::sort(terms, less);
  TermList merged;
  for (Term& term : terms) {
    if (merged.empty() || CompareAtoms(merged.back().atoms, term.atoms) != 0) {
      merged.push_back(std::move(term));
    } else {
      merged.back().coefficient = WrappingAdd(merged.back().coefficient, term.coefficient);
    }
    if (merged.back().coefficient == 0) merged.pop_back();
  }
  return {constant, std::move(merged)};
}

Dim Dim::Symbol(int id, bool nonnegative) {
  return FromAtom({.id = id, .nonnegative = nonnegative});
}

Dim Dim::Bounded(int id, const Dim& extent) {
  return FromAtom({.id = id, .nonnegative = true, .extent = extent});
}

Dim Dim::FromTerm(Term term) {
  if (term.atoms.empty()) return term.coefficient;
  TermList terms;
  if (term.coefficient != 0) terms.push_back(std::move(term));
  return {0, std::move(terms)};
}

std::optional<int> Dim::symbol() const {
  const Atom* atom = SoleAtom(*this);
  return atom != nullptr && atom->kind == Kind::kSymbol ? std::optional(atom->id) : std::nullopt;
}

bool Dim::Mentions(int id) const {
  if (!terms_ || (terms_->symbols & SymbolBit(id)) == 0) return false;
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

std::optional<Dim> Dim::Replace(const std::function<std::optional<Dim>(int)>& replacement,
                                uint64_t symbols) const {
  if (!terms_ || (terms_->symbols & symbols) == 0) return std::nullopt;
  const auto replace = [&](const Atom& atom) -> std::optional<Dim> {
    if (atom.kind == Kind::kSymbol) return replacement(atom.id);
    const std::optional<Dim> left = atom.left.Replace(replacement, symbols);
    const std::optional<Dim> right = atom.right.Replace(replacement, symbols);
    if (!left && !right) return std::nullopt;
    return Apply(atom.kind, left ? *left : atom.left, right ? *right : atom.right);
  };
  int64_t constant = constant_;
  TermList sum;
  bool changed = false;
  for (const Term& term : terms()) {
    Term kept{term.coefficient, {}};
    Dim factor = 1;
    for (const AtomPtr& atom : term.atoms) {
      if (const std::optional<Dim> value = replace(*atom)) {
        factor *= *value;
        changed = true;
      } else {
        kept.atoms.push_back(atom);
      }
    }
    for (const Term& other : factor.terms()) sum.push_back(Multiply(kept, other));
    kept.coefficient = WrappingMul(kept.coefficient, factor.constant_);
    if (kept.atoms.empty()) {
      constant = WrappingAdd(constant, kept.coefficient);
    } else if (kept.coefficient != 0) {
      sum.push_back(std::move(kept));
    }
  }
  return changed ? std::optional(Sum(constant, std::move(sum))) : std::nullopt;
}

Dim Dim::Substitute(const std::function<std::optional<Dim>(int)>& replacement) const {
  return Replace(replacement, ~uint64_t{0}).value_or(*this);
}

Dim Dim::Substitute(int id, const Dim& replacement) const {
  const auto replace = [&](int other) {
    return other == id ? std::optional(replacement) : std::nullopt;
  };
  return Replace(replace, SymbolBit(id)).value_or(*this);
}

std::optional<Dim> Dim::StrideOf(int id) const {
  Dim stride = 0;
  if (!Mentions(id)) return stride;
  for (const Term& term : terms()) {
    if (std::ranges::none_of(term.atoms, [id](const AtomPtr& a) { return AtomMentions(*a, id); }))
      continue;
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
    stride += FromTerm(std::move(others));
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

Dim Dim::AddMultiple(const Dim& a, const Dim& b, int64_t factor) {
  const int64_t constant = WrappingAdd(a.constant_, WrappingMul(b.constant_, factor));
  if (b.is_constant() || (a.is_constant() && factor == 1)) {
    Dim sum = b.is_constant() ? a : b;
    sum.constant_ = constant;
    return sum;
  }
  TermList terms;
  terms.reserve(a.terms().size() + b.terms().size());
  const auto* next = a.terms().begin();
  for (const Term& term : b.terms()) {
    int64_t coefficient = WrappingMul(term.coefficient, factor);
    const Atoms* atoms = &term.atoms;
    for (; next != a.terms().end(); ++next) {
      const std::strong_ordering order = CompareAtoms(next->atoms, term.atoms);
      if (order > 0) break;
      if (order < 0) {
        terms.push_back(*next);
      } else {
        coefficient = WrappingAdd(coefficient, next->coefficient);
        atoms = &next->atoms;
      }
    }
    if (coefficient != 0) terms.push_back({coefficient, *atoms});
  }
  terms.insert(terms.end(), next, a.terms().end());
  return {constant, std::move(terms)};
}

Dim operator*(const Dim& a, const Dim& b) {
  if (a.is_constant()) return Dim::AddMultiple(0, b, a.constant_);
  if (b.is_constant()) return Dim::AddMultiple(0, a, b.constant_);
  Dim::TermList terms;
  for (const Term& x : a.terms()) {
    if (b.constant_ != 0) terms.push_back({WrappingMul(x.coefficient, b.constant_), x.atoms});
    for (const Term& y : b.terms()) terms.push_back(Multiply(x, y));
  }
  for (const Term& y : b.terms()) {
    if (a.constant_ != 0) terms.push_back({WrappingMul(y.coefficient, a.constant_), y.atoms});
  }
  return Dim::Sum(WrappingMul(a.constant_, b.constant_), std::move(terms));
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
  const bool is_nonnegative = ProvablyAtMost(0, b);
  if (!is_nonnegative && b.is_constant())
    return b == INT64_MIN ? Opaque(Kind::kFloorDiv, a, b, false) : FloorDiv(-a, -b);
  Dim rest = a;
  const Dim quotient = TakeMultiples(rest, b);
  if (is_nonnegative) return quotient + DivideRemainder(rest, b);
  return rest == 0 ? quotient : Opaque(Kind::kFloorDiv, a, b, false);
}

Dim Apply(Kind kind, const Dim& a, const Dim& b) {
  return kind == Kind::kFloorDiv ? FloorDiv(a, b) : kind == Kind::kMin ? Min(a, b) : Max(a, b);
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
  if (gap.is_constant()) return gap.constant() >= 0;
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
