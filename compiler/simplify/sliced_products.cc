#include "compiler/simplify/sliced_products.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "compiler/simplify/program_writer.h"

namespace clusterjit::compiler {
namespace {

using prim::Id;
using prim::Instruction;
using prim::Op;

constexpr int kMaxOpsBeforeSlice = 8;

class SliceMover {
 public:
  // Values up to `loop_edge` stay where they are.
  SliceMover(const Instruction& slice, ProgramWriter& out, Id loop_edge)
      : slice_(slice), out_(out), loop_edge_(loop_edge) {}

  // Whether only the slice needs `id`, which is a contraction or an elementwise function of one.
  bool LeadsToProduct(Id id, int depth = 0) const {
    const Instruction& instruction = out_[id];
    if (id <= loop_edge_ || !out_.HasOneUse(id) || out_.IsConstant(id) ||
        depth > kMaxOpsBeforeSlice)
      return false;
    if (instruction.op == Op::kContraction) return CutsOnlyRows(instruction);
    return IsElementwise(instruction.op) && instruction.op != Op::kCheckIndex &&
           std::ranges::any_of(instruction.operands,
                               [&](Id operand) { return LeadsToProduct(operand, depth + 1); });
  }

  Id Sliced(Id id) {
    Instruction instruction = out_[id];
    if (!LeadsToProduct(id)) {
      Instruction slice = slice_;
      slice.type.dtype = instruction.type.dtype;
      slice.operands = {id};
      return out_.Add(std::move(slice));
    }
    if (instruction.op == Op::kContraction) {
      instruction.operands[0] = SlicedRows(instruction);
    } else {
      for (Id& operand : instruction.operands) operand = Sliced(operand);
    }
    instruction.type.shape = slice_.type.shape;
    out_.SetOrigin(instruction.origin);
    return out_.Add(std::move(instruction));
  }

 private:
  bool CutsOnlyRows(const Instruction& product) const {
    return std::ranges::all_of(product.rhs_axes, [&](int64_t label) {
      return label >= product.type.rank() ||
             (slice_.type.shape[label] == product.type.shape[label] && slice_.strides[label] == 1);
    });
  }

  Id SlicedRows(const Instruction& product) {
    Instruction slice{.op = Op::kSlice,
                      .type = out_[product.operands[0]].type,
                      .operands = {product.operands[0]}};
    for (size_t axis = 0; axis < product.axes.size(); ++axis) {
      const int64_t label = product.axes[axis];
      const bool is_row = std::ranges::count(product.rhs_axes, label) == 0;
      if (is_row) slice.type.shape[axis] = slice_.type.shape[label];
      slice.dims.push_back(is_row ? slice_.dims[label] : 0);
      slice.strides.push_back(is_row ? slice_.strides[label] : 1);
    }
    return out_.Add(std::move(slice));
  }

  const Instruction& slice_;
  ProgramWriter& out_;
  const Id loop_edge_;
};

}  // namespace

prim::Program SliceBeforeProducts(const prim::Program& program) {
  const std::vector<int> uses = CountUses(program);
  ProgramWriter out(program);
  std::vector<Id> moved;
  Id loop_edge = -1;
  for (Instruction instruction : program.instructions) {
    for (Id& operand : instruction.operands) operand = moved[operand];
    out.SetOrigin(instruction.origin);
    if (IsLoopOp(instruction.op)) loop_edge = out.size();
    SliceMover mover(instruction, out, loop_edge);
    const bool moves =
        instruction.op == Op::kSlice && mover.LeadsToProduct(instruction.operands[0]);
    moved.push_back(moves ? mover.Sliced(instruction.operands[0]) : out.Add(instruction));
    out.MarkOneUse(moved.back(), uses[moved.size() - 1] == 1);
  }
  return out.Finish(moved);
}

}  // namespace clusterjit::compiler
