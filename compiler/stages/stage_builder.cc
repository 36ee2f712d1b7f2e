#include "compiler/stages/stage_builder.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "compiler/loops/access_patterns.h"
#include "compiler/stages/build_stages.h"
#include "compiler/stages/operand_packing.h"

namespace clusterjit::compiler {
namespace {

using prim::Id;
using prim::Instruction;
using prim::Op;

constexpr size_t kMaxPieces = 8;

struct Box {
  Shape begin, size;
};

// Disjoint boxes that cover what lies around a box of `size` at the origin.
std::vector<Box> Border(const Shape& size, const Shape& before, const Shape& after) {
  std::vector<Box> boxes;
  Box rest;
  for (size_t axis = 0; axis < size.size(); ++axis) {
    rest.begin.push_back(-before[axis]);
    rest.size.push_back(before[axis] + size[axis] + after[axis]);
  }
  for (size_t axis = 0; axis < size.size(); ++axis) {
    for (const bool leads : {true, false}) {
      rest.begin[axis] = leads ? -before[axis] : size[axis];
      rest.size[axis] = leads ? before[axis] : after[axis];
      if (Product(rest.size) != 0) boxes.push_back(rest);
    }
    rest.begin[axis] = 0;
    rest.size[axis] = size[axis];
  }
  return boxes;
}

Shape Plus(Shape a, const Shape& b) {
  for (size_t i = 0; i < b.size(); ++i) a[i] += b[i];
  return a;
}

// How many of a sort's first places are read, if one slice is all that reads them.
Dim PlacesRead(const prim::Program& program, Id sort, bool is_result) {
  std::vector<const Instruction*> users;
  for (const Instruction& instruction : program.instructions) {
    if (std::ranges::count(instruction.operands, sort) > 0) users.push_back(&instruction);
  }
  const bool takes_prefix = !is_result && users.size() == 1 && users[0]->op == Op::kSlice &&
                            users[0]->dims.back() == 0 && users[0]->strides.back() == 1;
  return (takes_prefix ? *users[0] : program[sort]).type.shape.back();
}

}  // namespace

std::vector<int64_t> ChannelsLast(int rank) {
  std::vector<int64_t> order(rank);
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

StageBuilder::StageBuilder(const prim::Program& program, const Materialization& placement,
                           Context& context)
    : program_(program), context_(context), placement_(placement), buffers_(placement_.size()) {}

std::vector<Stage> StageBuilder::Build() {
  for (Id id = 0; id < static_cast<Id>(placement_.size()); ++id) {
    if (context_.IsCancelled()) return {};
    if (program_[id].op == Op::kLoopBegin) {
      BeginLoop(id);
    } else if (program_[id].op == Op::kLoopEnd) {
      EndLoop(id);
    } else if (placement_[id].is_stored && !buffers_[id]) {
      Store(id);
    }
  }
  for (size_t number = 0; number < program_.results.size(); ++number)
    WriteResult(static_cast<int>(number));
  return std::move(stages_);
}

std::optional<BufferId> StageBuilder::Find(Id value) {
  const Instruction& instruction = program_[value];
  if (!buffers_[value] && (instruction.op == Op::kParameter || instruction.op == Op::kConstant)) {
    buffers_[value] =
        context_.AddBuffer({.kind = instruction.op == Op::kParameter ? Buffer::Kind::kParameter
                                                                     : Buffer::Kind::kLiteral,
                            .number = static_cast<int>(instruction.number),
                            .dtype = instruction.type.dtype,
                            .shape = instruction.type.shape,
                            .literal = instruction.literal,
                            .is_constant = placement_[value].is_constant});
  }
  return buffers_[value];
}

BufferId StageBuilder::Store(Id value) {
  if (placement_[value].attention) {
    StoreAttention(*placement_[value].attention);
    return buffers_[value].value();
  }
  const Op op = program_[value].op;
  const BufferId buffer = placement_[value].reduction >= 0        ? StoreReduction(value)
                          : op == Op::kScatter                    ? StoreScatter(value)
                          : op == Op::kScan || op == Op::kArgSort ? StoreAlongAxis(value)
                                                                  : StoreMap(value);
  buffers_[value] = buffer;
  return buffer;
}

Shape StageBuilder::AddVars(std::vector<Var>& vars, const Shape& extents) {
  Shape index;
  for (const Dim& extent : extents) {
    index.push_back(extent == 1 ? 0 : vars.emplace_back(context_.NewVar(extent)).dim());
  }
  return index;
}

Stage StageBuilder::NewStage(Id value) const {
  Stage stage{.is_constant = placement_[value].is_constant};
  if (program_[value].origin >= 0) stage.origins.insert(program_[value].origin);
  return stage;
}

void StageBuilder::Append(Stage stage) {
  if (Product(ExtentsOf(stage.parallel)) == 0) return;
  stage.RemoveDeadExprs();
  stages_.push_back(std::move(stage));
}

StageBuilder::Copy StageBuilder::Whole(Id value) const {
  const Shape& shape = program_[value].type.shape;
  return {.value = value, .begin = Shape(shape.size()), .size = shape};
}

// The stages' stores name no buffer yet, since its layout may follow theirs.
std::vector<Stage> StageBuilder::CopyStages(const Copy& copy, bool is_constant) {
  std::vector<Stage> stages;
  std::vector<Box> boxes = {{copy.begin, copy.size}};
  while (!boxes.empty()) {
    Box box = std::move(boxes.back());
    boxes.pop_back();
    if (Product(box.size) == 0) continue;
    Stage stage{.is_constant = is_constant};
    const Shape local = AddVars(stage.parallel, box.size);
    const Shape index = Plus(local, box.begin);
    Inliner inliner(program_, placement_, context_, *this, stage);
    if (stages.size() + boxes.size() + 1 < kMaxPieces) inliner.AllowCuts();
    const ExprId value = inliner.Element(copy.value, copy.is_fill ? Shape() : index);
    if (const std::optional<Cut>& cut = inliner.cut()) {
      const size_t axis = std::ranges::find(local, Dim::Symbol(cut->var)) - local.begin();
      Box& later = boxes.emplace_back(box);
      later.begin[axis] += cut->at;
      later.size[axis] += -cut->at;
      box.size[axis] = cut->at;
      boxes.push_back(std::move(box));
      continue;
    }
    Shape destination = Plus(index, copy.shift);
    destination.insert(destination.begin(), copy.prefix.begin(), copy.prefix.end());
    stage.stores.push_back({{-1, std::move(destination)}, value});
    stages.push_back(std::move(stage));
  }
  return stages;
}

void StageBuilder::WriteTo(BufferId buffer, std::vector<Stage> stages) {
  for (Stage& stage : stages) {
    stage.stores[0].access.buffer = buffer;
    SplitDividedVars(stage, context_);
    RepackSmallOperands(stage, context_, stages_);
    Append(std::move(stage));
  }
}

BufferId StageBuilder::NewBuffer(Id value, std::vector<int64_t> order,
                                 const std::optional<Halo>& halo) {
  return NewBuffer(value, program_[value].type.shape, std::move(order), halo);
}

BufferId StageBuilder::NewBuffer(Id value, const Shape& shape, std::vector<int64_t> order,
                                 const std::optional<Halo>& halo) {
  Buffer buffer{.dtype = program_[value].type.dtype,
                .shape = shape,
                .order = std::move(order),
                .is_constant = placement_[value].is_constant};
  if (!halo) return context_.AddBuffer(std::move(buffer));
  buffer.halo_before = halo->before;
  buffer.halo_after = halo->after;
  buffer.fill = halo->fill;
  const BufferId id = context_.AddBuffer(std::move(buffer));
  for (const Box& box : Border(shape, halo->before, halo->after)) {
    Stage stage = NewStage(value);
    stage.is_isolated = true;
    const Shape index = Plus(AddVars(stage.parallel, box.size), box.begin);
    stage.stores.push_back(
        {{id, index}, Inliner(program_, placement_, context_, *this, stage).Constant(halo->fill)});
    Append(std::move(stage));
  }
  return id;
}

// A value that a window reads is written channels-last, inside the halo that the window needs.
BufferId StageBuilder::NewBufferFor(Id value, std::vector<int64_t> order) {
  const bool suits_windows = !placement_[value].is_result && order.size() > 2 &&
                             order == ChannelsLast(static_cast<int>(order.size()));
  return NewBuffer(value, std::move(order), suits_windows ? HaloForUsers(value) : std::nullopt);
}

BufferId StageBuilder::StoreMap(Id value) {
  const Instruction& instruction = program_[value];
  const Shape& shape = instruction.type.shape;
  std::vector<Copy> copies;
  if (instruction.op == Op::kConcat) {
    Shape shift(shape.size());
    for (Id part : instruction.operands) {
      copies.emplace_back(Whole(part)).shift = shift;
      shift[instruction.axes[0]] += program_[part].type.shape[instruction.axes[0]];
    }
  } else if (instruction.op == Op::kPad) {
    const Shape& inner = program_[instruction.operands[0]].type.shape;
    copies.emplace_back(Whole(instruction.operands[0])).shift = instruction.dims;
    Shape after;
    for (size_t axis = 0; axis < shape.size(); ++axis)
      after.push_back(shape[axis] - inner[axis] - instruction.dims[axis]);
    for (const Box& box : Border(inner, instruction.dims, after)) {
      copies.push_back(
          {instruction.operands[1], box.begin, box.size, {}, instruction.dims, /*is_fill=*/true});
    }
  } else {
    copies.push_back(Whole(value));
  }
  std::vector<Stage> stages;
  for (const Copy& copy : copies) {
    for (Stage& stage : CopyStages(copy, placement_[value].is_constant)) {
      stage.origins.merge(NewStage(value).origins);
      stages.push_back(std::move(stage));
    }
  }

  const bool feeds_window = std::ranges::any_of(placement_[value].users, [&](Id user) {
    return IsWindowed(program_[user].op) && program_[user].operands[0] == value;
  });
  std::vector<int64_t> order;
  if (!placement_[value].is_result && !stages.empty()) {
    const Stage& largest = *std::ranges::max_element(
        stages, {}, [&](const Stage& stage) { return context_.Estimate(stage.parallel); });
    order = feeds_window ? ChannelsLast(instruction.type.rank())
                         : ChooseOrder(largest, largest.stores[0].access.index, -1, context_);
  }
  const BufferId buffer = NewBufferFor(value, std::move(order));
  WriteTo(buffer, std::move(stages));
  return buffer;
}

BufferId StageBuilder::StoreAlongAxis(Id value) {
  const Instruction& instruction = program_[value];
  const Shape& shape = instruction.type.shape;
  const bool sorts = instruction.op == Op::kArgSort;
  const size_t along = sorts ? shape.size() - 1 : instruction.axes[0];
  Stage stage = NewStage(value);
  stage.is_ordered = stage.is_isolated = true;
  Shape index;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    index.push_back(axis == along ? stage.reduced.emplace_back(context_.NewVar(shape[axis])).dim()
                                  : AddVars(stage.parallel, {shape[axis]})[0]);
  }
  Inliner inliner(program_, placement_, context_, *this, stage);
  stage.reduced_value = inliner.Element(instruction.operands[0], index);
  // A running sum cannot be taken in blocks, so it is kept from stalling by more precision.
  const DType dtype = instruction.type.dtype;
  const DType running =
      dtype == DType::kF32 && instruction.reducer == prim::Reducer::kSum ? DType::kF64 : dtype;
  if (sorts) {
    stage.kind = Stage::Kind::kSort;
    stage.trips = PlacesRead(program_, value, placement_[value].is_result);
    stage.reducer = instruction.number == 1 ? prim::Reducer::kMax : prim::Reducer::kMin;
  } else {
    stage.reducer = instruction.reducer;
    stage.reduced_value = inliner.Convert(stage.reduced_value, running);
  }
  const ExprId result =
      inliner.Convert(stage.Add({.kind = Expr::Kind::kReduced, .dtype = running}), dtype);
  const BufferId buffer = NewBuffer(value, {}, std::nullopt);
  stage.inner_stores.push_back({{buffer, index}, result});
  Append(std::move(stage));
  return buffer;
}

void StageBuilder::BeginLoop(Id begin) {
  for (Id state = begin + 1; program_[state].op == Op::kLoopState; ++state) {
    buffers_[state] = NewBuffer(state, {}, std::nullopt);
    WriteTo(*buffers_[state], CopyStages(Whole(program_[state].operands[0]), false));
  }
  stages_.push_back(
      {.kind = Stage::Kind::kLoopBegin, .trips = program_[begin].dims[0], .is_isolated = true});
  in_loop_ = true;
  loop_begin_ = begin;
}

void StageBuilder::EndLoop(Id end) {
  const std::vector<Id>& operands = program_[end].operands;
  const Id begin = operands[0];
  for (Id user : placement_[end].users) {
    const Id source = program_[user].operands[1];
    if (program_[user].op == Op::kLoopResult) {
      buffers_[user] = buffers_[source];
      continue;
    }
    Copy copy = Whole(source);
    copy.prefix = {Dim::Bounded(context_.iteration_symbol(), program_[begin].dims[0])};
    buffers_[user] = NewBuffer(user, {}, std::nullopt);
    WriteTo(*buffers_[user], CopyStages(copy, false));
  }
  // A next value may be a view of any state, so all are set aside before a state is overwritten.
  std::vector<BufferId> next;
  for (size_t i = 1; i < operands.size(); ++i) {
    if (buffers_[operands[i]] && program_[operands[i]].op != Op::kLoopState) {
      next.push_back(*buffers_[operands[i]]);
    } else {
      next.push_back(NewBuffer(begin + static_cast<Id>(i), {}, std::nullopt));
      WriteTo(next.back(), CopyStages(Whole(operands[i]), false));
    }
  }
  for (size_t i = 0; i < next.size(); ++i) {
    const Id state = begin + 1 + static_cast<Id>(i);
    if (next[i] == buffers_[state]) continue;  // A scatter has changed it in place.
    Stage stage = NewStage(state);
    const Shape index = AddVars(stage.parallel, program_[state].type.shape);
    stage.stores.push_back(
        {{*buffers_[state], index},
         Inliner(program_, placement_, context_, *this, stage).Load(next[i], index)});
    Append(std::move(stage));
  }
  stages_.push_back({.kind = Stage::Kind::kLoopEnd, .is_isolated = true});
  in_loop_ = false;
}

void StageBuilder::WriteResult(int number) {
  const Id value = program_.results[number];
  Id source = value;
  while (!buffers_[source] && program_[source].op == Op::kReshape)
    source = program_[source].operands[0];
  BufferId buffer = buffers_[source].value_or(-1);
  const auto can_become_result = [](const Buffer& candidate) {
    return candidate.kind == Buffer::Kind::kTemporary && !candidate.is_constant &&
           candidate.IsRowMajor();
  };
  if (buffer < 0 || !can_become_result(context_.buffer(buffer))) {
    buffer = context_.AddBuffer(
        {.dtype = program_[value].type.dtype, .shape = program_[value].type.shape});
    WriteTo(buffer, CopyStages(Whole(value), false));
  }
  context_.buffer(buffer).kind = Buffer::Kind::kResult;
  context_.buffer(buffer).number = number;
}

std::vector<Stage> BuildStages(const prim::Program& program, const Materialization& placement,
                               Context& context) {
  return StageBuilder(program, placement, context).Build();
}

}  // namespace clusterjit::compiler
