#include "compiler/stages/packed_weights.h"

#include <algorithm>
#include <bit>
#include <optional>
#include <utility>

#include "compiler/loops/access_patterns.h"
#include "compiler/stages/operand_packing.h"

namespace clusterjit::compiler {
namespace {

using prim::Op;

constexpr int64_t kMaxRowsToDecodeInRegisters = 2;
constexpr int kBlockMultiple = 16;
constexpr int kMaxBlock = 32768;  // A block's sum fits in int32.
// Two registers hold each vector of a step's nibbles.
constexpr int kMaxNibbleRows = 4;

// The parts of (bytes * lhs_scale) * ((code - zero_point) * scale).
struct BlockProduct {
  ExprId bytes, lhs_scale, code, zero_point, scale;
  int code_bits = 8;
};

std::optional<BlockProduct> MatchBlockProduct(const Stage& stage, ExprId lhs, ExprId weight) {
  // Of an expression that is this op. Anything of -1 is -1.
  const auto operand = [&](ExprId id, Op op, int position) {
    const bool matches =
        id >= 0 && stage.exprs[id].kind == Expr::Kind::kOp && stage.exprs[id].op == op;
    return matches ? stage.exprs[id].operands[position] : -1;
  };
  const ExprId centered = operand(weight, Op::kMul, 0);
  BlockProduct parts{.bytes = operand(operand(lhs, Op::kMul, 0), Op::kConvert, 0),
                     .lhs_scale = operand(lhs, Op::kMul, 1),
                     .code = operand(operand(centered, Op::kSub, 0), Op::kConvert, 0),
                     .zero_point = operand(centered, Op::kSub, 1),
                     .scale = operand(weight, Op::kMul, 1)};
  if (parts.bytes < 0 || parts.code < 0) return std::nullopt;
  const ExprId mask = operand(parts.code, Op::kAnd, 1);
  if (mask >= 0 && stage.exprs[mask].kind == Expr::Kind::kConstant && stage.exprs[mask].bits < 16)
    parts.code_bits = 4;
  const bool matches = stage.exprs[parts.bytes].kind == Expr::Kind::kLoad &&
                       stage.exprs[parts.bytes].dtype == DType::kI8 &&
                       stage.exprs[parts.lhs_scale].kind == Expr::Kind::kLoad &&
                       stage.exprs[parts.code].dtype == DType::kU8;
  return matches ? std::optional(parts) : std::nullopt;
}

ExprId AddOp(Stage& stage, Op op, DType dtype, std::vector<ExprId> operands,
             bool may_fuse = false) {
  return stage.Add({.kind = Expr::Kind::kOp,
                    .dtype = dtype,
                    .op = op,
                    .operands = std::move(operands),
                    .may_fuse = may_fuse});
}

std::vector<ExprId> LoadsIn(const Stage& stage, const std::vector<ExprId>& roots) {
  const std::vector<bool> needed = stage.Needed(roots);
  std::vector<ExprId> loads;
  for (ExprId id = 0; id < std::ssize(needed); ++id) {
    if (needed[id] && stage.exprs[id].kind == Expr::Kind::kLoad) loads.push_back(id);
  }
  return loads;
}

// Packs the loads in `roots` that move along the columns.
void PackLoads(Stage& stage, const std::vector<ExprId>& roots, Context& context,
               std::vector<Stage>& stages) {
  for (const ExprId load : LoadsIn(stage, roots)) {
    if (context.Offset(stage.exprs[load].access).Mentions(stage.contraction->column))
      PackPanels(stage, load, std::nullopt, context, stages);
  }
}

// Within a block, integers are multiplied and summed:
// sum(bytes * (code - zero_point)) = sum(bytes * code) - zero_point * sum(bytes).
class BlockRewriter {
 public:
  BlockRewriter(Stage& stage, const BlockProduct& parts, Context& context,
                std::vector<Stage>& stages)
      : stage_(stage), parts_(parts), context_(context), stages_(stages) {}

  std::string Run(const Var& column) {
    const Access bytes = stage_.exprs[parts_.bytes].access;
    SortByStride(stage_.reduced, bytes, context_);
    std::vector<Var> blocks;
    for (const Var& var : stage_.reduced) {
      const Dependence along(stage_, var.id);
      const bool changes_scale = along.Varies(parts_.lhs_scale) ||
                                 along.Varies(parts_.zero_point) || along.Varies(parts_.scale);
      (changes_scale ? blocks : within_).push_back(var);
    }
    Dim size = 1;
    for (auto var = within_.rbegin(); var != within_.rend(); size *= var++->extent) {
      if (context_.Offset(bytes).StrideOf(var->id) != size)
        return "no register tiling: a block's bytes are not adjacent";
    }
    if (blocks.size() > 1 || !size.is_constant() || Mod(size, kBlockMultiple) != 0 ||
        size.constant() > kMaxBlock)
      return "no register tiling: the scales do not change at whole words of codes";
    block_ = blocks.empty() ? context_.NewVar(1) : blocks[0];
    step_ = context_.NewVar(FloorDiv(size, CodesPerWord()));

    const ExprId words = PackWords();
    const ExprId totals = SumBytes();
    for (Dim& index : stage_.exprs[parts_.bytes].access.index) index = AtPlace(index, 0);
    stage_.reduced = {block_, step_};
    const auto apply = [&](Op op, std::vector<ExprId> operands) {
      return AddOp(stage_, op, DType::kF32, std::move(operands));
    };
    const ExprId sum = stage_.Add({.kind = Expr::Kind::kReduced, .dtype = DType::kI32});
    if (HasSignedCodes()) {
      const uint32_t shift = std::bit_cast<uint32_t>(128.0F);
      parts_.zero_point =
          apply(Op::kSub, {parts_.zero_point, stage_.Add({.dtype = DType::kF32, .bits = shift})});
    }
    const ExprId centered =
        apply(Op::kSub, {apply(Op::kConvert, {sum}),
                         AddOp(stage_, Op::kMul, DType::kF32, {parts_.zero_point, totals}, true)});
    stage_.reduced_value =
        AddOp(stage_, Op::kMul, DType::kF32,
              {centered, apply(Op::kMul, {parts_.scale, parts_.lhs_scale})}, true);

    Contraction& contraction = stage_.contraction.emplace(Contraction{
        .lhs = parts_.bytes, .rhs = words, .column = column.id, .code_bits = parts_.code_bits});
    ChooseRegisterTile(contraction, column.extent, DType::kI32, context_);
    if (const Capabilities can = context_.target().capabilities(); can.multiplies_signed_bytes()) {
      // Many rows repay the splitting of the nibbles. Earlier blocks' totals wait in memory.
      contraction.vectors = std::min(contraction.vectors, 2);
      contraction.rows = can.byte_products == Capabilities::ByteProducts::kSignedQuads ? 8 : 4;
    } else {
      contraction.rows = std::min(contraction.rows, kMaxNibbleRows);
    }
    PackLoads(stage_, {words, parts_.zero_point, parts_.scale}, context_, stages_);
    return "";
  }

 private:
  int CodesPerWord() const { return 32 / parts_.code_bits; }
  bool HasSignedCodes() const {
    return parts_.code_bits == 8 && context_.target().capabilities().multiplies_signed_bytes();
  }

  // `index` for the element at `place` among those of a step.
  Dim AtPlace(Dim index, int place) const {
    Dim rest = step_.dim() * CodesPerWord() + place;
    for (size_t i = within_.size(); i-- > 0;) {
      index = index.Substitute(within_[i].id, i == 0 ? rest : Mod(rest, within_[i].extent));
      rest = FloorDiv(rest, within_[i].extent);
    }
    return index;
  }

  // The parallel variables along which `value` changes, and the block's.
  std::vector<Var> OuterVarsOf(ExprId value) const {
    std::vector<Var> vars = stage_.parallel;
    std::erase_if(vars, [&](const Var& var) { return !Dependence(stage_, var.id).Varies(value); });
    vars.push_back(block_);
    return vars;
  }

  // Ends `producer` with a store of `value`, and returns the product's load of that.
  ExprId Produce(Stage producer, ExprId value) {
    const DType dtype = producer.exprs[value].dtype;
    const Access access{context_.AddBuffer({.dtype = dtype,
                                            .shape = ExtentsOf(producer.parallel),
                                            .is_constant = producer.is_constant}),
                        DimsOf(producer.parallel)};
    producer.stores.push_back({access, value});
    // Fusion tells stages' variables apart by their ids.
    for (const Var& var : producer.AllVars()) {
      const Var own = context_.NewVar(var.extent);
      producer.ReplaceVar(var.id, own.dim(), {own});
    }
    stages_.push_back(std::move(producer));
    return stage_.Add({.kind = Expr::Kind::kLoad, .dtype = dtype, .access = access});
  }

  ExprId CopyAtPlace(ExprId id, int place, Stage& to) const {
    Expr expr = stage_.exprs[id];
    for (ExprId& operand : expr.operands) operand = CopyAtPlace(operand, place, to);
    for (Dim& index : expr.access.index) index = AtPlace(index, place);
    expr.dim = AtPlace(expr.dim, place);
    return to.Add(std::move(expr));
  }

  ExprId PackWords() {
    Stage pack{.parallel = OuterVarsOf(parts_.code), .is_constant = true, .is_isolated = true};
    pack.parallel.push_back(step_);
    ExprId word = pack.Add({.dtype = DType::kI32});
    for (int place = 0; place < CodesPerWord(); ++place) {
      const ExprId code =
          AddOp(pack, Op::kConvert, DType::kI32, {CopyAtPlace(parts_.code, place, pack)});
      const ExprId shift = pack.Add(
          {.dtype = DType::kI32, .bits = static_cast<uint64_t>(place % 4 * 8 + place / 4 * 4)});
      word = AddOp(pack, Op::kOr, DType::kI32,
                   {word, AddOp(pack, Op::kShiftLeft, DType::kI32, {code, shift})});
    }
    if (HasSignedCodes()) {
      const ExprId top_bits = pack.Add({.dtype = DType::kI32, .bits = 0x80808080});
      word = AddOp(pack, Op::kXor, DType::kI32, {word, top_bits});
    }
    return Produce(std::move(pack), word);
  }

  ExprId SumBytes() {
    Stage sum{.parallel = OuterVarsOf(parts_.bytes), .reduced = within_};
    sum.reduced_value =
        AddOp(sum, Op::kConvert, DType::kI32, {sum.Add(stage_.exprs[parts_.bytes])});
    const ExprId total = AddOp(sum, Op::kConvert, DType::kF32,
                               {sum.Add({.kind = Expr::Kind::kReduced, .dtype = DType::kI32})});
    return Produce(std::move(sum), total);
  }

  Stage& stage_;
  BlockProduct parts_;
  Context& context_;
  std::vector<Stage>& stages_;
  std::vector<Var> within_;  // The variables of one block, outermost first.
  Var block_, step_;
};

}  // namespace

bool IsProductOfBlocks(const Stage& stage, ExprId lhs, ExprId weight) {
  return MatchBlockProduct(stage, lhs, weight).has_value();
}

std::string UseDecodingMicroKernel(Stage& stage, ExprId lhs, ExprId weight,
                                   const std::vector<Var>& preferred, Context& context,
                                   std::vector<Stage>& stages) {
  if (!context.Enabled(Optimization::kMicroKernels)) return "";
  const std::vector<ExprId> loads = LoadsIn(stage, {weight});
  if (loads.empty()) return "no register tiling: the weight is a formula of its position";
  const ExprId codes = std::ranges::max(loads, {}, [&](ExprId id) {
    return context.Estimate(VarsOf(stage.exprs[id].access, stage.AllVars(), stage, context));
  });
  const auto moves = [&](ExprId id, const Var& var) {
    return Dependence(stage, var.id).Varies(id);
  };
  Dim rows = 1;
  for (const Var& var : stage.parallel) {
    if (moves(codes, var)) continue;
    if (moves(weight, var))
      return "no register tiling: the weight's scales have an axis that its codes lack";
    rows *= var.extent;
  }
  const auto merit = [&](const Var& var) {
    constexpr int64_t kEnoughColumns = 32;
    return moves(codes, var) && !moves(lhs, var)
               ? std::min(context.Estimate(var.extent), kEnoughColumns)
               : 0;
  };
  const auto column = std::ranges::max_element(preferred, {}, merit);
  if (column == preferred.end() || merit(*column) < kMinColumns)
    return "no register tiling: the weight has too few columns";
  if (const std::optional<BlockProduct> parts = MatchBlockProduct(stage, lhs, weight))
    return BlockRewriter(stage, *parts, context, stages).Run(*column);

  Contraction& contraction = stage.contraction.emplace(
      Contraction{.lhs = lhs, .rhs = codes, .decoded = weight, .column = column->id});
  ChooseRegisterTile(contraction, column->extent, DType::kF32, context);
  SortByStride(stage.reduced, stage.exprs[lhs].access, context);
  contraction.copies_panels = !ProvablyAtMost(rows, kMaxRowsToDecodeInRegisters);
  PackLoads(stage, {weight}, context, stages);
  return "";
}

}  // namespace clusterjit::compiler
