#ifndef CLUSTERJIT_COMPILER_STAGES_INLINER_H_
#define CLUSTERJIT_COMPILER_STAGES_INLINER_H_

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "compiler/loops/context.h"
#include "compiler/loops/loop_ir.h"
#include "compiler/stages/materialization.h"
#include "ir/prim.h"

namespace clusterjit::compiler {

// The buffers of a program's values, so far.
class ValueBuffers {
 public:
  virtual ~ValueBuffers() = default;
  virtual std::optional<BufferId> Find(prim::Id value) = 0;
  // Schedules the value's own stages now.
  virtual BufferId Store(prim::Id value) = 0;
};

// A request to run a variable's range as two stages, each within one piece of a concat or pad.
struct Cut {
  int var;
  int64_t at;
};

// Adds to one stage the expressions for elements of a program's values, down to loads of those
// that have buffers.
class Inliner {
 public:
  Inliner(const prim::Program& program, const Materialization& placement, Context& context,
          ValueBuffers& buffers, Stage& stage)
      : program_(program),
        placement_(placement),
        context_(context),
        buffers_(buffers),
        stage_(stage) {}

  // Lets a concat or pad be answered with cut(), after which the stage must be discarded.
  void AllowCuts() { may_cut_ = true; }
  const std::optional<Cut>& cut() const { return cut_; }
  // Makes `value` stand for `expr`, at any index.
  void Define(prim::Id value, ExprId expr) { defined_ = {value, expr}; }

  ExprId Element(prim::Id value, const Shape& index);
  // The index in a gather's or scatter's first operand, for `index` among its indices.
  Shape IndirectIndex(const prim::Instruction& instruction, const Shape& index);

  ExprId Constant(const Tensor& scalar);
  ExprId Index(const Dim& dim);
  ExprId Load(BufferId buffer, Shape index);
  ExprId Convert(ExprId x, DType dtype);

 private:
  struct Piece {
    prim::Id value;
    Shape index;
  };
  struct KeyOrder {
    bool operator()(const std::pair<prim::Id, Shape>& a, const std::pair<prim::Id, Shape>& b) const;
  };

  ExprId Compute(prim::Id value, const Shape& index);
  ExprId Elementwise(prim::Id value, const Shape& index);
  std::optional<Dim> AsIndex(ExprId expr) const;
  std::optional<Piece> FindPiece(const prim::Instruction& instruction, Shape index);
  std::optional<bool> IsBefore(const Dim& position, const Dim& boundary);

  const prim::Program& program_;
  const Materialization& placement_;
  Context& context_;
  ValueBuffers& buffers_;
  Stage& stage_;
  bool may_cut_ = false;
  std::optional<Cut> cut_;
  std::pair<prim::Id, ExprId> defined_ = {-1, -1};
  std::map<std::pair<prim::Id, Shape>, ExprId, KeyOrder> known_;
};

// The index in shape `to` of the element at `index` in shape `from`.
Shape ReshapeIndex(const Shape& index, const Shape& from, const Shape& to);
Shape OperandIndexOfView(const prim::Instruction& view, const Shape& operand_shape,
                         const Shape& index);

}  // namespace clusterjit::compiler

#endif  // CLUSTERJIT_COMPILER_STAGES_INLINER_H_
