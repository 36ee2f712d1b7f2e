#include "compiler/simplify/program_writer.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace clusterjit::compiler {

namespace {

using prim::Id;
using prim::Op;

Tensor IntegerScalar(DType dtype, int64_t value) {
  return Tensor::Borrow(dtype, {}, &value).Clone().value();  // The low bytes come first.
}

}  // namespace

std::vector<int> CountUses(const prim::Program& program) {
  std::vector<int> uses(program.instructions.size());
  for (const prim::Instruction& instruction : program.instructions) {
    for (Id operand : instruction.operands) ++uses[operand];
  }
  for (Id result : program.results) ++uses[result];
  return uses;
}

Id ProgramWriter::Add(prim::Instruction instruction) {
  instruction.origin = origin_;
  is_constant_.push_back(
      instruction.op == Op::kParameter
          ? original_.parameters[instruction.number].is_weight
          : !IsLoopOp(instruction.op) && IsStatic(instruction.type.shape) &&
                IsStatic(instruction.dims) &&
                std::ranges::all_of(instruction.operands, [&](Id id) { return IsConstant(id); }));
  instructions_.push_back(std::move(instruction));
  return static_cast<Id>(instructions_.size()) - 1;
}

Id ProgramWriter::Binary(Op op, Id a, Id b) {
  return Add({.op = op, .type = instructions_[a].type, .operands = {a, b}});
}

Id ProgramWriter::Convert(Id x, DType dtype) {
  if (instructions_[x].type.dtype == dtype) return x;
  return Add({.op = Op::kConvert, .type = {dtype, instructions_[x].type.shape}, .operands = {x}});
}

Id ProgramWriter::Spread(Id scalar, const prim::Type& type) {
  return type.rank() == 0 ? scalar
                          : Add({.op = Op::kBroadcast, .type = type, .operands = {scalar}});
}

Id ProgramWriter::Filled(const prim::Type& type, double value) {
  const Tensor literal =
      type.dtype == DType::kF32   ? Tensor::Of<float>({}, {static_cast<float>(value)})
      : type.dtype == DType::kF64 ? Tensor::Of<double>({}, {value})
                                  : IntegerScalar(type.dtype, static_cast<int64_t>(value));
  return Spread(Add({.op = Op::kConstant, .type = {type.dtype, {}}, .literal = literal}), type);
}

Id ProgramWriter::SpreadAlong(Id x, const std::vector<int64_t>& axes, const Shape& shape) {
  const prim::Type type = instructions_[x].type;
  std::vector<int64_t> order(axes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int64_t axis) { return axes[axis]; });
  Shape sorted;
  std::vector<int64_t> ascending;
  for (int64_t axis : order) {
    sorted.push_back(type.shape[axis]);
    ascending.push_back(axes[axis]);
  }
  if (!std::ranges::is_sorted(order))
    x = Add({.op = Op::kTranspose, .type = {type.dtype, sorted}, .operands = {x}, .axes = order});
  return Add(
      {.op = Op::kBroadcast, .type = {type.dtype, shape}, .operands = {x}, .axes = ascending});
}

Id ProgramWriter::Reshape(Id x, const Shape& shape) {
  if (instructions_[x].type.shape == shape) return x;
  return Add({.op = Op::kReshape, .type = {instructions_[x].type.dtype, shape}, .operands = {x}});
}

Id ProgramWriter::Reduce(Id x, prim::Reducer reducer, const std::vector<int64_t>& axes) {
  if (axes.empty()) return x;
  prim::Type type = instructions_[x].type;
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis)
    type.shape.erase(type.shape.begin() + *axis);
  return Add({.op = Op::kReduce, .type = type, .operands = {x}, .reducer = reducer, .axes = axes});
}

std::optional<double> ProgramWriter::UniformValue(Id id) const {
  const auto keeps_values = [&](const prim::Instruction& instruction) {
    if (instruction.op != Op::kConvert) return IsView(instruction.op);
    const DType from = instructions_[instruction.operands[0]].type.dtype;
    const DType to = instruction.type.dtype;
    return IsInteger(from) && ByteSize(from) < ByteSize(to) &&
           (to == DType::kF32 || (IsInteger(to) && IsSigned(to)));
  };
  while (keeps_values(instructions_[id])) id = instructions_[id].operands[0];
  const Tensor& literal = instructions_[id].literal;
  if (instructions_[id].op != Op::kConstant || literal.size() == 0) return std::nullopt;
  for (int64_t i = 0; i < literal.size(); ++i) {
    if (literal.DoubleAt(i) != literal.DoubleAt(0)) return std::nullopt;
  }
  return literal.DoubleAt(0);
}

std::optional<Id> ProgramWriter::ScalarOf(Id id) const {
  const prim::Instruction& instruction = instructions_[id];
  const bool repeats =
      instruction.op == Op::kBroadcast && instructions_[instruction.operands[0]].type.rank() == 0;
  return repeats ? std::optional(instruction.operands[0]) : std::nullopt;
}

Id ProgramWriter::SkipReshapes(Id id) const {
  while (instructions_[id].op == Op::kReshape) id = instructions_[id].operands[0];
  return id;
}

prim::Program ProgramWriter::Finish(const std::vector<Id>& moved) const {
  prim::Program program{original_.parameters,
                        {instructions_.begin(), instructions_.end()},
                        {},
                        original_.symbols,
                        original_.guards};
  for (Id result : original_.results) program.results.push_back(moved[result]);
  prim::RemoveDeadInstructions(program);
  return program;
}

}  // namespace clusterjit::compiler
