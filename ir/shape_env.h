#ifndef CLUSTERJIT_IR_SHAPE_ENV_H_
#define CLUSTERJIT_IR_SHAPE_ENV_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "ir/dim.h"

namespace clusterjit {

// A condition on symbols that a program was built under.
struct Guard {
  // Numbered as in ExecutableProto.
  enum class Relation : uint8_t { kZero = 0, kNonZero = 1, kNonNegative = 2 };
  Dim expression;
  Relation relation;

  bool Holds(absl::Span<const int64_t> values) const;
  // For example "s0 - 1 != 0".
  std::string ToString() const;
  friend bool operator==(const Guard&, const Guard&) = default;
};

// Answers questions about symbolic dimensions while a program is built. What cannot be proved is
// decided by the symbols' example values, those of the run that asked for the program, and the
// answer is recorded as a guard. Ask only what changes the program: each guard narrows the shapes
// that it can serve.
class ShapeEnv {
 public:
  // Says whether a guard holds. It is asked only about equations and inequalities.
  using Oracle = std::function<bool(const Guard&)>;

  ShapeEnv() = default;
  // `oracle` answers in place of the examples, and no guard is recorded.
  explicit ShapeEnv(Oracle oracle) : oracle_(std::move(oracle)) {}

  // Symbols are numbered from 0. Inference on a graph's declared types has no examples: there a
  // question is answered as for large, equal extents, and guessed() becomes true.
  Dim AddSymbol(std::optional<int64_t> example, bool nonnegative = true);

  bool Equal(const Dim& a, const Dim& b);
  // Equal, for extents that a valid model has equal: without examples, they are taken to be.
  bool ExpectEqual(const Dim& a, const Dim& b);
  bool AtMost(const Dim& a, const Dim& b);
  bool Less(const Dim& a, const Dim& b) { return !AtMost(b, a); }
  // Pins `dim` to its example value. Null if there is none.
  std::optional<int64_t> Specialize(const Dim& dim);
  // The example value, without a guard: for choosing among programs that are all correct.
  std::optional<int64_t> Example(const Dim& dim) const;

  int num_symbols() const;
  const std::vector<Guard>& guards() const { return guards_; }
  // Whether one program must serve all shapes, since no guard is recorded.
  bool has_oracle() const { return oracle_ != nullptr; }
  bool guessed() const { return guessed_; }

 private:
  struct Symbol {
    bool has_example;
    bool nonnegative;
  };

  // The example value, or a guess.
  int64_t ValueOf(const Dim& dim);
  bool MayBeHuge(const Dim& dim) const;
  void Record(Dim expression, Guard::Relation relation);

  Oracle oracle_;
  std::vector<Symbol> symbols_;
  std::vector<int64_t> values_;
  std::vector<Guard> guards_;
  bool guessed_ = false;
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_IR_SHAPE_ENV_H_
