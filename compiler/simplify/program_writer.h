#ifndef CLUSTERJIT_COMPILER_SIMPLIFY_PROGRAM_WRITER_H_
#define CLUSTERJIT_COMPILER_SIMPLIFY_PROGRAM_WRITER_H_

#include <deque>
#include <optional>
#include <set>
#include <vector>

#include "ir/prim.h"

namespace clusterjit::compiler {

// How often each value is an operand or a result.
std::vector<int> CountUses(const prim::Program& program);

// Writes a changed copy of a program. Unlike a Builder it checks nothing and adds no guard.
class ProgramWriter {
 public:
  explicit ProgramWriter(const prim::Program& original) : original_(original) {}

  // References stay valid.
  const prim::Instruction& operator[](prim::Id id) const { return instructions_[id]; }
  void SetOrigin(int32_t origin) { origin_ = origin; }
  // Whether the value stands for one that the original uses once.
  bool HasOneUse(prim::Id id) const { return used_once_.contains(id); }
  void MarkOneUse(prim::Id id, bool is_so) {
    if (is_so) {
      used_once_.insert(id);
    } else {
      used_once_.erase(id);
    }
  }
  prim::Id size() const { return static_cast<prim::Id>(instructions_.size()); }

  prim::Id Add(prim::Instruction instruction);
  prim::Id Binary(prim::Op op, prim::Id a, prim::Id b);
  prim::Id Convert(prim::Id x, DType dtype);
  prim::Id Spread(prim::Id scalar, const prim::Type& type);
  prim::Id Filled(const prim::Type& type, double value);  // Float32, float64 or an integer type.
  // Axis i of `x` becomes axis axes[i] of `shape`. The axes may be in any order.
  prim::Id SpreadAlong(prim::Id x, const std::vector<int64_t>& axes, const Shape& shape);
  prim::Id Reshape(prim::Id x, const Shape& shape);
  prim::Id Reduce(prim::Id x, prim::Reducer reducer, const std::vector<int64_t>& axes);

  // The scalar that `id` repeats.
  std::optional<prim::Id> ScalarOf(prim::Id id) const;
  prim::Id SkipReshapes(prim::Id id) const;
  // The number in every element, if `id` is such a literal, perhaps viewed or widened.
  std::optional<double> UniformValue(prim::Id id) const;
  // Whether it depends only on weights and literals.
  bool IsConstant(prim::Id id) const { return is_constant_[id]; }

  // `moved` has the new value for each of the original's.
  prim::Program Finish(const std::vector<prim::Id>& moved) const;

 private:
  const prim::Program& original_;
  std::deque<prim::Instruction> instructions_;
  std::vector<bool> is_constant_;
  std::set<prim::Id> used_once_;
  int32_t origin_ = -1;
};

}  // namespace clusterjit::compiler

#endif  // CLUSTERJIT_COMPILER_SIMPLIFY_PROGRAM_WRITER_H_
