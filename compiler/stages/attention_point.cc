// Describes an attention of the program by expressions over its variables.

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "compiler/loops/access_patterns.h"
#include "compiler/stages/attention_stages.h"
#include "compiler/stages/stage_builder.h"

namespace clusterjit::compiler {
namespace {

using prim::Id;
using prim::Instruction;
using prim::Op;

// `labels` has the position along each label.
Shape IndexOf(const prim::Type& operand, const std::vector<int64_t>& own,
              const std::map<int64_t, Dim>& labels) {
  Shape index;
  for (int64_t label : own)
    index.push_back(operand.shape[index.size()] == 1 ? 0 : labels.at(label));
  return index;
}

// The last of the stage's variables that moves neither keys nor values leaves it.
Var TakeQueryVar(AttentionPoint& point, Context& context) {
  std::vector<Var>& vars = point.stage.parallel;
  for (size_t i = vars.size(); i-- > 0;) {
    const Var var = vars[i];
    const Dependence along(point.stage, var.id);
    if (along.Varies(point.k) || along.Varies(point.v)) continue;
    vars.erase(vars.begin() + static_cast<ptrdiff_t>(i));
    return var;
  }
  return context.NewVar(1);
}

}  // namespace

void StageBuilder::StoreOperandsOf(Id value, Id after) {
  std::set<Id> needed;
  for (std::set<Id> pending = {value}; !pending.empty();) {
    const Id id = pending.extract(std::prev(pending.end())).value();
    if (id < after) break;
    needed.insert(id);
    pending.insert(program_[id].operands.begin(), program_[id].operands.end());
  }
  for (Id id : needed) {
    if (placement_[id].is_stored && !buffers_[id]) Store(id);
  }
}

ExprId StageBuilder::LoadBeforeWidening(Inliner& inliner, Stage& stage, Id value,
                                        const Shape& index) {
  ExprId element = inliner.Element(value, index);
  if (const Expr& expr = stage.exprs[element];
      expr.kind == Expr::Kind::kOp && expr.op == Op::kConvert)
    element = expr.operands[0];
  if (stage.exprs[element].kind == Expr::Kind::kLoad) return element;
  const BufferId buffer = NewBuffer(value, {}, std::nullopt);
  WriteTo(buffer, CopyStages(Whole(value), placement_[value].is_constant));
  return inliner.Load(buffer, index);
}

void StageBuilder::StoreAttention(const Attention& attention) {
  const Instruction& products = program_[attention.products];
  const Instruction& output = program_[attention.output];
  const Id values = output.operands[1];
  StoreOperandsOf(values, attention.maximum);

  AttentionPoint point;
  Stage& stage = point.stage;
  for (Id id : {attention.products, attention.maximum, attention.output})
    stage.origins.merge(NewStage(id).origins);
  const int64_t key_axis = program_[attention.maximum].axes[0];
  const Shape rows = AddVars(stage.parallel, program_[attention.maximum].type.shape);
  point.key = context_.NewVar(program_[attention.scores].type.shape[key_axis]);
  Shape index = rows;
  index.insert(index.begin() + key_axis, point.key.dim());

  Inliner inliner(program_, placement_, context_, *this, stage);
  point.product = stage.Add({.kind = Expr::Kind::kReduced, .dtype = DType::kF32});
  inliner.Define(attention.products, point.product);
  point.score = inliner.Element(attention.scores, index);

  std::map<int64_t, Dim> labels;
  for (size_t axis = 0; axis < index.size(); ++axis) labels[output.axes[axis]] = index[axis];
  Shape output_index;
  for (int64_t label = 0; label < output.type.rank(); ++label) {
    const Dim& extent = output.type.shape[label];
    if (!labels.contains(label))
      labels[label] = extent == 1 ? 0 : (point.width = context_.NewVar(extent)).dim();
    output_index.push_back(labels[label]);
  }
  point.v = LoadBeforeWidening(inliner, stage, values,
                               IndexOf(program_[values].type, output.rhs_axes, labels));

  for (size_t i = 0; i + 1 < attention.chain.size(); ++i) {
    const Instruction& step = program_[attention.chain[i]];
    const Shape& from = program_[attention.chain[i + 1]].type.shape;
    if (step.op == Op::kTranspose) index = OperandIndexOfView(step, from, index);
    if (step.op != Op::kReshape) continue;
    // The keys' axis is the last of both.
    index = ReshapeIndex({index.begin(), index.end() - 1},
                         {step.type.shape.begin(), step.type.shape.end() - 1},
                         {from.begin(), from.end() - 1});
    index.push_back(point.key.dim());
  }
  labels.clear();
  for (size_t axis = 0; axis < index.size(); ++axis)
    labels[static_cast<int64_t>(axis)] = index[axis];
  for (size_t axis = 0; axis < products.axes.size(); ++axis) {
    if (labels.contains(products.axes[axis])) continue;
    point.depth = context_.NewVar(program_[products.operands[0]].type.shape[axis]);
    labels[products.axes[axis]] = point.depth.dim();
  }
  for (const int side : {0, 1}) {
    const Id operand = products.operands[side];
    const Shape place =
        IndexOf(program_[operand].type, side == 0 ? products.axes : products.rhs_axes, labels);
    const bool has_keys = std::ranges::count(place, point.key.dim()) > 0;
    (has_keys ? point.k : point.q) = LoadBeforeWidening(inliner, stage, operand, place);
  }

  // As stores, the results' indices follow the splitting of heads into groups.
  for (Id id : {attention.output, attention.total, attention.maximum}) {
    if (!placement_[id].is_stored) continue;
    buffers_[id] = NewBuffer(id, {}, std::nullopt);
    stage.stores.push_back({{*buffers_[id], id == attention.output ? output_index : rows}});
  }
  SplitDividedVars(stage, context_);
  const std::vector<compiler::Store> results = std::exchange(stage.stores, {});
  point.output = results[0].access;
  point.total = results[1].access;
  if (attention.shows_maximum) point.maximum = results[2].access;
  point.query = TakeQueryVar(point, context_);
  AppendAttention(std::move(point), context_, stages_);
}

}  // namespace clusterjit::compiler
