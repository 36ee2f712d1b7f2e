#include "ir/work.h"

namespace clusterjit {
namespace {

using prim::Op;

double Elements(absl::Span<const Dim> shape) {
  double product = 1;
  for (const Dim& extent : shape) product *= static_cast<double>(extent.constant());
  return product;
}

double WorkOf(const prim::Program& program, const prim::Instruction& instruction) {
  double work = Elements(instruction.type.shape);
  const auto operand = [&](int i) -> const Shape& {
    return program[instruction.operands[i]].type.shape;
  };
  switch (instruction.op) {
    case Op::kParameter:
    case Op::kConstant:
    case Op::kReshape:
    case Op::kBroadcast:
      return 0;
    case Op::kReduce:
      return Elements(operand(0));
    case Op::kReduceWindow:
      return work * Elements(ToShape(instruction.window));
    case Op::kConvolution:
      return work * Elements(absl::MakeConstSpan(operand(1)).subspan(1));
    case Op::kContraction:
      for (size_t axis = 0; axis < instruction.axes.size(); ++axis) {
        const bool summed = instruction.axes[axis] >= instruction.type.rank();
        if (summed) work *= static_cast<double>(operand(0)[axis].constant());
      }
      return work;
    default:
      return work;
  }
}

}  // namespace

double EstimateWork(const prim::Program& program) {
  double total = 0;
  double repeats = 1;
  for (const prim::Instruction& instruction : program.instructions) {
    if (instruction.op == Op::kLoopBegin) repeats = Elements(instruction.dims);
    if (instruction.op == Op::kLoopEnd) repeats = 1;
    total += repeats * WorkOf(program, instruction);
  }
  return total;
}

}  // namespace clusterjit
