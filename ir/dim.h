#ifndef CLUSTERJIT_IR_DIM_H_
#define CLUSTERJIT_IR_DIM_H_

#include <compare>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"

namespace clusterjit {

struct Atom;
using AtomPtr = std::shared_ptr<const Atom>;

// A coefficient times a product of one or more atoms.
struct Term {
  int64_t coefficient;
  absl::InlinedVector<AtomPtr, 2> atoms;
};

// An integer expression: a polynomial over symbols, floor divisions, minima and maxima, kept in a
// canonical form. It serves as a tensor's extent and as a kernel's index. Arithmetic wraps like
// int64. Immutable, cheap to copy, and free of allocation while constant.
class Dim {
 public:
  Dim(int64_t constant = 0) : constant_(constant) {}  // NOLINT(google-explicit-constructor)

  // Symbols are told apart by `id` alone.
  static Dim Symbol(int id, bool nonnegative = true);
  // A symbol that ranges over [0, extent). Bounds let floor divisions simplify.
  static Dim Bounded(int id, const Dim& extent);
  static Dim FromTerm(Term term);

  bool is_constant() const { return terms_ == nullptr; }
  // The value of a constant; the constant term of any other expression.
  int64_t constant() const { return constant_; }
  absl::Span<const Term> terms() const {
    return terms_ ? absl::MakeConstSpan(terms_->list) : absl::Span<const Term>();
  }
  // The symbol's id, if the expression is exactly one symbol.
  std::optional<int> symbol() const;

  // How many atoms it has when written out, which is what most work on it costs.
  int64_t size() const { return terms_ ? terms_->size : 0; }

  bool Mentions(int id) const;
  // The ids of the symbols mentioned, ascending.
  std::vector<int> Symbols() const;

  // `values` is indexed by symbol id.
  int64_t Evaluate(absl::Span<const int64_t> values) const;
  // Replaces each symbol for which `replacement` gives a value.
  Dim Substitute(const std::function<std::optional<Dim>(int id)>& replacement) const;
  Dim Substitute(int id, const Dim& replacement) const;

  // The `stride` in `stride * symbol + rest`, if neither part mentions the symbol.
  std::optional<Dim> StrideOf(int id) const;

  // For example "2*s0*s1 + 1". `name` spells the symbols.
  std::string ToString(const std::function<std::string(int id)>& name = nullptr) const;

  friend Dim operator+(const Dim& a, const Dim& b) { return AddMultiple(a, b, 1); }
  friend Dim operator*(const Dim& a, const Dim& b);
  friend Dim operator-(const Dim& a) { return a * -1; }
  friend Dim operator-(const Dim& a, const Dim& b) { return AddMultiple(a, b, -1); }
  Dim& operator+=(const Dim& other) { return *this = *this + other; }
  Dim& operator*=(const Dim& other) { return *this = *this * other; }

  // Equality of form: expressions that differ may still have equal values. See ShapeEnv.
  friend bool operator==(const Dim& a, const Dim& b) { return Compare(a, b) == 0; }
  // An arbitrary, deterministic order of forms.
  friend std::strong_ordering Compare(const Dim& a, const Dim& b);

  template <typename Sink>
  friend void AbslStringify(Sink& sink, const Dim& dim) {
    sink.Append(dim.ToString());
  }

 private:
  using TermList = absl::InlinedVector<Term, 3>;
  struct Terms {
    TermList list;
    int64_t size = 0;
    uint64_t symbols = 0;  // Has bit `id % 64` set for each symbol that is mentioned.
  };

  // `terms` are in order, and none is zero or like another.
  Dim(int64_t constant, TermList&& terms);
  static Dim Sum(int64_t constant, TermList&& terms);
  static Dim AddMultiple(const Dim& a, const Dim& b, int64_t factor);
  // Null if nothing is replaced.
  std::optional<Dim> Replace(const std::function<std::optional<Dim>(int)>& replacement,
                             uint64_t symbols) const;

  int64_t constant_;
  std::shared_ptr<const Terms> terms_;
};

struct Atom {
  // Numbered as in DimProto.
  enum class Kind : uint8_t { kSymbol = 0, kFloorDiv = 1, kMin = 2, kMax = 3 };
  Kind kind = Kind::kSymbol;
  int id = -1;
  bool nonnegative = false;
  std::optional<Dim> extent;  // Of a bounded symbol.
  Dim left;
  Dim right;
};

// Orders expressions by form, for use as map keys.
struct DimOrder {
  bool operator()(const Dim& a, const Dim& b) const { return Compare(a, b) < 0; }
};

// These round towards negative infinity. Division by zero gives zero.
Dim FloorDiv(const Dim& a, const Dim& b);
inline Dim CeilDiv(const Dim& a, const Dim& b) { return FloorDiv(a + b - 1, b); }
inline Dim Mod(const Dim& a, const Dim& b) { return a - b * FloorDiv(a, b); }
Dim Min(const Dim& a, const Dim& b);
Dim Max(const Dim& a, const Dim& b);

// FloorDiv, Min or Max.
Dim Apply(Atom::Kind kind, const Dim& a, const Dim& b);

// True only if a <= b for every value of the symbols. False means "not known".
bool ProvablyAtMost(const Dim& a, const Dim& b);

using Shape = std::vector<Dim>;

Dim Product(absl::Span<const Dim> dims);
bool IsStatic(absl::Span<const Dim> dims);
inline Shape ToShape(absl::Span<const int64_t> extents) { return {extents.begin(), extents.end()}; }
std::vector<int64_t> Evaluate(absl::Span<const Dim> dims, absl::Span<const int64_t> values = {});
// For example "[2,s0]".
std::string ToString(absl::Span<const Dim> dims);

}  // namespace clusterjit

#endif  // CLUSTERJIT_IR_DIM_H_
