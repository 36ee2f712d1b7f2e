// A scatter is a copy of its operand and then its updates, unless it can do without the copy.

#include <algorithm>
#include <utility>

#include "compiler/loops/access_patterns.h"
#include "compiler/stages/stage_builder.h"

namespace clusterjit::compiler {
namespace {

using prim::Id;
using prim::Instruction;
using prim::Op;

// The parameter that a scatter starts from, or -1.
int64_t StartingParameter(const prim::Program& program, const Instruction& scatter) {
  Id id = scatter.operands[0];
  if (scatter.number == 1) {
    if (program[id].op == Op::kPad) id = program[id].operands[0];
    if (program[id].op != Op::kSelect) return -1;
    id = program[id].operands[1];
  }
  while (program[id].op == Op::kReshape) id = program[id].operands[0];
  const Instruction& start = program[id];
  return start.op == Op::kParameter && !program.parameters[start.number].is_weight ? start.number
                                                                                   : -1;
}

}  // namespace

bool StageBuilder::MayOverwriteOperand(Id scatter) const {
  const Id operand = program_[scatter].operands[0];
  if (!context_.Enabled(Optimization::kInPlace) || !buffers_[operand] ||
      placement_[operand].is_result || std::ranges::count(placement_[operand].users, scatter) > 1) {
    return false;
  }
  const Buffer& buffer = context_.buffer(*buffers_[operand]);
  if (buffer.kind != Buffer::Kind::kTemporary || buffer.has_halo() ||
      buffer.is_constant != placement_[scatter].is_constant ||
      program_[operand].op == Op::kLoopResult) {
    return false;
  }
  const bool is_state = program_[operand].op == Op::kLoopState;
  if (in_loop_ && operand < loop_begin_) return false;
  // A state's buffer is overwritten as the pass ends, so it can hold only the state's own next
  // value.
  const auto is_other_state = [&](Id user) {
    const std::vector<Id>& next = program_[user].operands;
    return program_[user].op == Op::kLoopEnd &&
           (next[operand - loop_begin_] != scatter || std::ranges::count(next, scatter) > 1);
  };
  if (is_state && std::ranges::any_of(placement_[scatter].users, is_other_state)) return false;
  // Its other readers must have had their stages.
  return std::ranges::all_of(placement_[operand].users, [&](Id user) {
    return user == scatter || program_[user].op == Op::kLoopResult ||
           (user < scatter && buffers_[user] && placement_[user].is_stored);
  });
}

// If the buffer becomes a result, the stages that have filled it so far are needless in the memory
// of the parameter that they copy.
void StageBuilder::AllowAlias(Id scatter, BufferId buffer) {
  const int64_t parameter = StartingParameter(program_, program_[scatter]);
  if (parameter < 0 || in_loop_ || !context_.Enabled(Optimization::kInPlace)) return;
  context_.buffer(buffer).alias = static_cast<int>(parameter);
  for (Stage& stage : stages_) {
    if (stage.stores.size() == 1 && stage.stores[0].access.buffer == buffer)
      stage.copies_alias = stage.is_isolated = true;
  }
}

BufferId StageBuilder::StoreScatter(Id value) {
  const Instruction& scatter = program_[value];
  BufferId buffer = buffers_[scatter.operands[0]].value_or(-1);
  if (!MayOverwriteOperand(value)) {
    std::vector<Stage> initial =
        CopyStages(Whole(scatter.operands[0]), placement_[value].is_constant);
    buffer = NewBuffer(value, {}, std::nullopt);
    WriteTo(buffer, std::move(initial));
  }
  AllowAlias(value, buffer);

  // Updates that differ along an axis that passes straight through cannot collide.
  const Shape& updates = program_[scatter.operands[1]].type.shape;
  if (Product(updates) == 0) return buffer;
  Stage stage = NewStage(value);
  stage.is_ordered = stage.is_isolated = true;
  Shape index;
  for (size_t axis = 0; axis < updates.size(); ++axis) {
    const bool passes = std::ranges::count(scatter.axes, static_cast<int64_t>(axis)) > 0;
    index.push_back(AddVars(passes ? stage.parallel : stage.reduced, {updates[axis]})[0]);
  }
  if (stage.reduced.empty()) stage.reduced.push_back(context_.NewVar(1));
  Inliner inliner(program_, placement_, context_, *this, stage);
  const Access destination{buffer, inliner.IndirectIndex(scatter, index)};
  stage.inner_stores.push_back(
      {destination, inliner.Element(scatter.operands[1], index), scatter.reducer});
  SplitDividedVars(stage, context_);
  Append(std::move(stage));
  return buffer;
}

}  // namespace clusterjit::compiler
