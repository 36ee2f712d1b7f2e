#ifndef CLUSTERJIT_COMPILER_EMIT_POINT_H_
#define CLUSTERJIT_COMPILER_EMIT_POINT_H_

#include <map>
#include <vector>

#include "compiler/codegen/emitter.h"
#include "compiler/emit/frame.h"
#include "compiler/loops/loop_ir.h"

namespace clusterjit::emit {

// A position in a stage's loops, at which its expressions are written out, each at most once. One
// variable may stand for a run of lanes. An inner loop works on a copy.
class Point {
 public:
  Point(Frame& frame, const compiler::Stage& stage)
      : frame_(&frame), stage_(&stage), values_(stage.exprs.size()) {}

  Point At(int var, const Dim& position) const;
  // `lanes` neighbours from `position` on, of which only those in `mask` exist, if it is given.
  Point AtLanes(int var, const Dim& position, int lanes, Val mask = {}) const;
  int lanes() const { return lanes_; }
  Val mask() const { return mask_; }

  // The result is a scalar if it is the same in all lanes.
  Val Evaluate(compiler::ExprId expr);
  // Writes out those of `wanted` that the variables placed so far decide, ahead of an inner loop.
  void Hoist(const std::vector<bool>& wanted);
  void SetReduced(Val value) { reduced_ = value; }
  void Provide(compiler::ExprId expr, Val value) { values_[expr] = value; }
  // `addend` plus the expression, in one rounding if that is a product that allows it.
  Val AddTo(Val addend, compiler::ExprId expr);
  void Store(const compiler::Store& store);

  // `dim` in the frame's symbols.
  Dim Resolve(const Dim& dim);
  // Of the first lane.
  Val Address(const compiler::Access& access, DType dtype);

 private:
  // An offset as its first lane and the step between lanes, if that is regular.
  struct Spread {
    Dim all;
    Dim first;
    std::optional<Dim> stride;
  };

  Val Compute(const compiler::Expr& expr);
  Val ComputeOp(const compiler::Expr& expr);
  Spread SpreadOf(const compiler::Access& access);
  Val LanePointers(const compiler::Access& access, const Spread& spread, DType dtype);
  Val Load(const compiler::Access& access, DType dtype);
  Val LoadInterleaved(Val base, int stride, DType dtype);

  Frame* frame_;
  const compiler::Stage* stage_;
  std::map<int, Dim> positions_;  // Of variables, and of the lookups made so far.
  std::vector<int> vector_lookups_;
  int lane_symbol_ = -1;
  int lanes_ = 1;
  Val mask_;
  Val reduced_;
  Vals values_;
};

}  // namespace clusterjit::emit

#endif  // CLUSTERJIT_COMPILER_EMIT_POINT_H_
