#include <algorithm>
#include <map>
#include <utility>

#include "compiler/loops/access_patterns.h"
#include "compiler/stages/operand_packing.h"
#include "compiler/stages/packed_weights.h"
#include "compiler/stages/stage_builder.h"

namespace clusterjit::compiler {
namespace {

// With fewer multiplications, a contraction's slower code goes unnoticed.
constexpr double kWorthARemark = 1 << 16;

using prim::Id;
using prim::Instruction;
using prim::Op;

constexpr int64_t kMaxPlanarChannels = 4;
constexpr double kMinRowsToGather = 16;
constexpr int64_t kMinPlanarWidth = 16;
constexpr int64_t kMaxPlanarStride = 2;

bool SameFill(const Tensor& a, const Tensor& b) { return a.DoubleAt(0) == b.DoubleAt(0); }

Shape IndexAfterView(const Instruction& view, const Shape& operand_shape, const Shape& index) {
  if (view.op == Op::kReshape) return ReshapeIndex(index, operand_shape, view.type.shape);
  Shape result;
  for (int64_t axis : view.axes) result.push_back(index[axis]);
  return result;
}

Shape WindowSize(const prim::Program& program, const Instruction& window) {
  if (window.op == Op::kReduceWindow) return ToShape(window.window);
  const Shape& filter = program[window.operands[1]].type.shape;
  return {filter.begin() + 2, filter.end()};
}

// A pool whose rows fill vectors is quicker than transposing its input to channels-last.
bool PoolsAlongRows(const Instruction& window, const Buffer& input, const Context& context) {
  return window.op == Op::kReduceWindow && input.InnermostAxis() == window.type.rank() - 1 &&
         window.strides.back() <= kMaxPlanarStride &&
         context.Estimate(window.type.shape.back()) >= kMinPlanarWidth;
}

}  // namespace

// A reduction's stage while it is being described.
struct StageBuilder::Reduction {
  const Instruction& instruction;
  Stage& stage;
  Inliner& inliner;
  bool decodes_weight;
  Shape index;                  // In the reduction's own result.
  std::vector<ExprId> factors;  // Of a sum of products. They are loads, unless `decodes_weight`.
  bool is_channels_last = false;
};

BufferId StageBuilder::StoreReduction(Id exit) {
  const Id id = placement_[exit].reduction;
  const Instruction& instruction = program_[id];
  const DType dtype = instruction.type.dtype;
  if (Product(instruction.type.shape) == 0) return NewBuffer(exit, {}, std::nullopt);
  if (const int64_t tile = WinogradTile(exit)) return StoreWinograd(exit, tile);
  Stage stage = NewStage(id);
  Inliner inliner(program_, placement_, context_, *this, stage);
  Reduction reduction{instruction, stage, inliner, placement_[id].decodes_weight};
  if (instruction.op == Op::kReduce) {
    DescribeReduce(reduction);
  } else if (instruction.op == Op::kContraction) {
    DescribeContraction(reduction);
  } else {
    DescribeWindow(reduction);
  }
  if (reduction.factors.empty()) {
    stage.reducer = instruction.reducer;
  } else {
    const std::vector<ExprId> factors = {inliner.Convert(reduction.factors[0], dtype),
                                         inliner.Convert(reduction.factors[1], dtype)};
    stage.reduced_value = stage.Add({.kind = Expr::Kind::kOp,
                                     .dtype = dtype,
                                     .op = Op::kMul,
                                     .operands = factors,
                                     .may_fuse = !stage.reduced.empty()});
  }
  if (Product(ExtentsOf(stage.reduced)) == 0) {
    stage.reduced.clear();
    stage.reduced_value = inliner.Constant(prim::ReducerIdentity(stage.reducer, dtype));
  }
  const bool reduces = !stage.reduced.empty();
  inliner.Define(id, reduces ? stage.Add({.kind = Expr::Kind::kReduced, .dtype = dtype})
                             : std::exchange(stage.reduced_value, -1));

  Shape index = reduction.index;
  for (Id view : placement_[exit].epilogue_views) {
    index = IndexAfterView(program_[view], program_[program_[view].operands[0]].type.shape, index);
  }
  // The layout follows the vector axis, so the store joins the stage only once that is known.
  const ExprId value = inliner.Element(exit, index);
  const BufferId unplaced = context_.AddBuffer({.shape = program_[exit].type.shape});
  stage.stores.push_back({{unplaced, index}, value});
  SplitDividedVars(stage, context_);
  std::vector<Var> preferred = stage.parallel;
  SortByStride(preferred, stage.stores[0].access, context_);
  std::ranges::reverse(preferred);
  index = std::exchange(stage.stores, {})[0].access.index;

  if (reduces && !reduction.factors.empty()) {
    if (instruction.op == Op::kConvolution) {
      const Dim filter = context_.Offset(stage.exprs[reduction.factors[1]].access);
      std::erase_if(preferred, [&](const Var& var) { return !filter.Mentions(var.id); });
    }
    const size_t first_copy = stages_.size();
    const auto use = stage.exprs[reduction.factors[1]].kind == Expr::Kind::kLoad
                         ? UseMicroKernel
                         : UseDecodingMicroKernel;
    std::string missed =
        use(stage, reduction.factors[0], reduction.factors[1], preferred, context_, stages_);
    // Packing serves the product alone, whatever else the stage computes.
    for (size_t i = first_copy; i < stages_.size(); ++i) stages_[i].origins = NewStage(id).origins;
    // A depthwise convolution is better off as a window stage.
    const bool is_depthwise = instruction.op == Op::kConvolution && !stage.contraction;
    const bool is_noticeable =
        !is_depthwise && !stage.is_constant && context_.Estimate(stage.AllVars()) > kWorthARemark;
    if (!missed.empty() && is_noticeable) {
      context_.AddRemark({RemarkKind::kMissedFastPath, std::move(missed), instruction.origin});
    } else if (!missed.empty()) {
      context_.Decline(instruction.origin, std::move(missed));
    }
  }
  const int innermost =
      stage.contraction ? stage.contraction->column : RepackSmallOperands(stage, context_, stages_);
  const bool keeps_channels_last =
      reduction.is_channels_last && placement_[exit].epilogue_views.empty();
  const BufferId buffer =
      NewBufferFor(exit, keeps_channels_last ? ChannelsLast(instruction.type.rank())
                                             : ChooseOrder(stage, index, innermost, context_));
  stage.stores.push_back({{buffer, index}, value});
  Append(std::move(stage));
  return buffer;
}

void StageBuilder::DescribeReduce(Reduction& reduction) {
  const Instruction& instruction = reduction.instruction;
  const Shape& shape = program_[instruction.operands[0]].type.shape;
  reduction.index = AddVars(reduction.stage.parallel, instruction.type.shape);
  Shape index;
  auto kept = reduction.index.begin();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const bool is_reduced = std::ranges::count(instruction.axes, static_cast<int64_t>(axis)) > 0;
    index.push_back(is_reduced ? AddVars(reduction.stage.reduced, {shape[axis]})[0] : *kept++);
  }
  reduction.stage.reduced_value = reduction.inliner.Element(instruction.operands[0], index);
}

// An operand that is not a view of a buffer, such as a constant, gets one. So does one whose
// columns are made of several axes that lie apart, if many rows read it.
ExprId StageBuilder::LoadOf(Reduction& reduction, Id value, const Shape& index) {
  Stage& stage = reduction.stage;
  const ExprId element = reduction.inliner.Element(value, index);
  if (stage.exprs[element].kind == Expr::Kind::kLoad) {
    const Access& load = stage.exprs[element].access;
    const bool has_scattered_columns = reduction.instruction.op == Op::kContraction &&
                                       !stage.parallel.empty() &&
                                       !context_.Offset(load).StrideOf(stage.parallel.back().id);
    if (!has_scattered_columns ||
        context_.Estimate(VarsOf(load, stage.parallel, stage, context_)) * kMinRowsToGather >
            context_.Estimate(stage.parallel)) {
      return element;
    }
  }
  const BufferId buffer = NewBuffer(value, {}, std::nullopt);
  WriteTo(buffer, CopyStages(Whole(value), placement_[value].is_constant));
  const ExprId load = reduction.inliner.Load(buffer, index);
  // The load that it replaces would have the columns split again.
  if (stage.exprs[element].kind == Expr::Kind::kLoad) stage.exprs[element] = stage.exprs[load];
  return load;
}

void StageBuilder::DescribeContraction(Reduction& reduction) {
  const Instruction& instruction = reduction.instruction;
  reduction.index = AddVars(reduction.stage.parallel, instruction.type.shape);
  std::map<int64_t, Dim> labels;
  for (size_t axis = 0; axis < reduction.index.size(); ++axis)
    labels[static_cast<int64_t>(axis)] = reduction.index[axis];
  Shape indices[2];
  for (int side = 0; side < 2; ++side) {
    const Id operand = instruction.operands[side];
    Shape& index = indices[side];
    for (int64_t label : side == 0 ? instruction.axes : instruction.rhs_axes) {
      const Dim& extent = program_[operand].type.shape[index.size()];
      if (!labels.contains(label)) labels[label] = AddVars(reduction.stage.reduced, {extent})[0];
      index.push_back(extent == 1 ? 0 : labels[label]);
    }
  }
  const auto load = [&](int side) {
    return LoadOf(reduction, instruction.operands[side], indices[side]);
  };
  if (!reduction.decodes_weight) {
    reduction.factors = {load(0), load(1)};
    return;
  }
  for (int side = 0; side < 2; ++side)
    reduction.factors.push_back(
        reduction.inliner.Element(instruction.operands[side], indices[side]));
  if (!IsProductOfBlocks(reduction.stage, reduction.factors[0], reduction.factors[1]))
    reduction.factors[0] = load(0);
}

void StageBuilder::DescribeWindow(Reduction& reduction) {
  const Instruction& instruction = reduction.instruction;
  Stage& stage = reduction.stage;
  const Shape& shape = instruction.type.shape;
  const bool convolves = instruction.op == Op::kConvolution;
  const Dim groups = convolves ? instruction.number : shape[1];
  const Dim outputs_per_group = convolves ? FloorDiv(shape[1], groups) : 1;
  const Dim inputs_per_group = convolves ? program_[instruction.operands[1]].type.shape[1] : 1;

  const Dim batch = AddVars(stage.parallel, {shape[0]})[0];
  const Shape spatial = AddVars(stage.parallel, {shape.begin() + 2, shape.end()});
  const Shape channel = AddVars(stage.parallel, {groups, outputs_per_group});
  const std::optional<BufferId> columns = PoolColumns(instruction);
  Shape size = WindowSize(program_, instruction);
  if (columns) size[0] = 1;
  const Shape taps = AddVars(stage.reduced, size);
  const Dim input_channel = AddVars(stage.reduced, {inputs_per_group})[0];

  reduction.index = {batch, channel[0] * outputs_per_group + channel[1]};
  Shape input = {batch, channel[0] * inputs_per_group + input_channel};
  Shape filter = {reduction.index[1], input_channel};
  for (size_t axis = 0; axis < spatial.size(); ++axis) {
    reduction.index.push_back(spatial[axis]);
    input.push_back(spatial[axis] * instruction.strides[axis] +
                    taps[axis] * instruction.dilations[axis] - instruction.dims[axis]);
    filter.push_back(taps[axis]);
  }
  if (columns) input[2] = spatial[0];
  const BufferId image = columns ? *columns : WindowInput(instruction);
  reduction.is_channels_last = !PoolsAlongRows(instruction, context_.buffer(image), context_);
  const ExprId element = reduction.inliner.Load(image, input);
  if (convolves) {
    reduction.factors = {element, LoadOf(reduction, instruction.operands[1], filter)};
  } else {
    stage.reduced_value = element;
  }
}

std::optional<StageBuilder::Halo> StageBuilder::HaloFor(const Instruction& window) const {
  const prim::Type& input = program_[window.operands[0]].type;
  const Shape size = WindowSize(program_, window);
  Halo halo{{0, 0},
            {0, 0},
            prim::ReducerIdentity(
                window.op == Op::kConvolution ? prim::Reducer::kSum : window.reducer, input.dtype)};
  bool is_needed = false;
  for (size_t axis = 0; axis < size.size(); ++axis) {
    const Dim reach = (window.type.shape[axis + 2] - 1) * window.strides[axis] +
                      (size[axis] - 1) * window.dilations[axis] + 1;
    halo.before.push_back(window.dims[axis]);
    halo.after.push_back(Max(reach - window.dims[axis] - input.shape[axis + 2], 0));
    is_needed |= halo.before.back() != 0 || halo.after.back() != 0;
  }
  return is_needed ? std::optional(halo) : std::nullopt;
}

std::optional<StageBuilder::Halo> StageBuilder::HaloForUsers(Id value) const {
  std::optional<Halo> all;
  for (Id user : placement_[value].users) {
    if (!IsWindowed(program_[user].op) || program_[user].operands[0] != value) continue;
    const std::optional<Halo> halo = HaloFor(program_[user]);
    if (!all) all = halo;
    if (!halo || !SameFill(all->fill, halo->fill)) continue;
    for (size_t axis = 0; axis < all->before.size(); ++axis) {
      all->before[axis] = Max(all->before[axis], halo->before[axis]);
      all->after[axis] = Max(all->after[axis], halo->after[axis]);
    }
  }
  return all;
}

// A padded pool of planar rows would have to copy them into a halo. That pass
// can also pool down the columns. In a maximum, the nearest row stands in for the padding.
std::optional<BufferId> StageBuilder::PoolColumns(const Instruction& window) {
  const Id value = window.operands[0];
  const std::optional<BufferId> image = Find(value);
  std::optional<Halo> halo = HaloFor(window);
  if (!image || !halo || window.type.rank() != 4 ||
      !PoolsAlongRows(window, context_.buffer(*image), context_) ||
      context_.buffer(*image).has_halo() || placement_[value].is_constant) {
    return std::nullopt;
  }
  Shape shape = program_[value].type.shape;
  const Dim height = std::exchange(shape[2], window.type.shape[2]);
  const int64_t taps = window.window[0];
  const bool reads_a_row = window.dilations[0] == 1 && ProvablyAtMost(1, height) &&
                           ProvablyAtMost(halo->before[2], taps - 1) &&
                           ProvablyAtMost(halo->after[2], taps - 1);
  if (taps == 1 || !reads_a_row || Product(shape) == 0) return std::nullopt;
  halo->before[2] = halo->after[2] = 0;
  const BufferId pooled = NewBuffer(value, shape, {}, halo);
  Stage stage = NewStage(value);
  stage.origins = {window.origin};
  stage.reducer = window.reducer;
  const Shape index = AddVars(stage.parallel, shape);
  Shape from = index;
  const Dim row = index[2] * window.strides[0] + AddVars(stage.reduced, {taps})[0] - window.dims[0];
  from[2] = Min(Max(row, 0), height - 1);
  Inliner inliner(program_, placement_, context_, *this, stage);
  stage.reduced_value = inliner.Load(*image, from);
  if (window.reducer != prim::Reducer::kMax) {
    const ExprId is_inside = stage.Add({.kind = Expr::Kind::kOp,
                                        .dtype = DType::kBool,
                                        .op = Op::kEq,
                                        .operands = {inliner.Index(row), inliner.Index(from[2])}});
    stage.reduced_value =
        stage.Add({.kind = Expr::Kind::kOp,
                   .dtype = window.type.dtype,
                   .op = Op::kSelect,
                   .operands = {is_inside, stage.reduced_value, inliner.Constant(halo->fill)}});
  }
  stage.stores.push_back(
      {{pooled, index}, stage.Add({.kind = Expr::Kind::kReduced, .dtype = window.type.dtype})});
  Append(std::move(stage));
  return pooled;
}

// The window's input, in the layout and with the halo that it needs; a copy if it lacks either.
BufferId StageBuilder::WindowInput(const Instruction& window) {
  const Id value = window.operands[0];
  const prim::Type& type = program_[value].type;
  const std::optional<Halo> halo = HaloFor(window);
  // The micro-kernel reads an image's few channels one by one, so interleaving them gains nothing.
  bool stays_planar = window.op == Op::kConvolution && window.number == 1 && IsFloat(type.dtype) &&
                      ProvablyAtMost(type.shape[1], kMaxPlanarChannels);
  if (const std::optional<BufferId> existing = Find(value)) {
    const Buffer& buffer = context_.buffer(*existing);
    stays_planar |= PoolsAlongRows(window, buffer, context_);
    bool fits = stays_planar || buffer.shape[1] == 1 || buffer.InnermostAxis() == 1;
    if (halo)
      fits = fits && buffer.has_halo() && SameFill(buffer.fill, halo->fill) &&
             std::ranges::equal(halo->before, buffer.halo_before, ProvablyAtMost) &&
             std::ranges::equal(halo->after, buffer.halo_after, ProvablyAtMost);
    if (fits) return *existing;
    context_.Decline(window.origin,
                     "the input is not read in place: it lacks the layout or the halo");
  }
  std::vector<Stage> stages = CopyStages(Whole(value), placement_[value].is_constant);
  const BufferId copy =
      NewBuffer(value, stays_planar ? std::vector<int64_t>() : ChannelsLast(type.rank()), halo);
  WriteTo(copy, std::move(stages));
  // Later readers, such as a residual connection, are better served by the copy too.
  if (!in_loop_ && !placement_[value].is_result) buffers_[value] = copy;
  return copy;
}

}  // namespace clusterjit::compiler
