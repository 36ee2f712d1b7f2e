#include "compiler/simplify/program_writer.h"

#include <utility>

namespace clusterjit::compiler {

using prim::Id;
using prim::Op;

Id ProgramWriter::Add(prim::Instruction instruction) {
  instruction.origin = origin_;
  instructions_.push_back(std::move(instruction));
  return static_cast<Id>(instructions_.size()) - 1;
}

Id ProgramWriter::Binary(Op op, Id a, Id b) {
  return Add({.op = op, .type = instructions_[a].type, .operands = {a, b}});
}

Id ProgramWriter::Convert(Id x, DType dtype) {
  return Add({.op = Op::kConvert, .type = {dtype, instructions_[x].type.shape}, .operands = {x}});
}

Id ProgramWriter::Spread(Id scalar, const prim::Type& type) {
  return type.rank() == 0 ? scalar
                          : Add({.op = Op::kBroadcast, .type = type, .operands = {scalar}});
}

Id ProgramWriter::Filled(const prim::Type& type, double value) {
  const Tensor literal = type.dtype == DType::kF32
                             ? Tensor::Of<float>({}, {static_cast<float>(value)})
                             : Tensor::Of<double>({}, {value});
  return Spread(Add({.op = Op::kConstant, .type = {type.dtype, {}}, .literal = literal}), type);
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
