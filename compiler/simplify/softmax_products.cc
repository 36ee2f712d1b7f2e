#include "compiler/simplify/softmax_products.h"

#include <string>
#include <utility>

#include "compiler/simplify/product_labels.h"

namespace clusterjit::compiler {
namespace {

using prim::Id;
using prim::Instruction;
using prim::Op;

// Whether `scale` is one over the sum of `powers`, which are exp(x - max(x)) and so at most 1.
bool IsSoftmaxScale(const ProgramWriter& out, Id scale, Id powers) {
  const Instruction& division = out[out.SkipReshapes(scale)];
  const Instruction& difference = out[out[powers].operands[0]];
  if (division.op != Op::kDiv || difference.op != Op::kSub ||
      out[difference.operands[1]].op != Op::kBroadcast)
    return false;
  const auto reduces = [&](Id id, prim::Reducer reducer, Id operand) {
    const Instruction& reduce = out[out.SkipReshapes(id)];
    return reduce.op == Op::kReduce && reduce.reducer == reducer && reduce.operands[0] == operand;
  };
  return reduces(division.operands[1], prim::Reducer::kSum, powers) &&
         reduces(out[difference.operands[1]].operands[0], prim::Reducer::kMax,
                 difference.operands[0]);
}

// `x`, if `id` is x != x ? 0 : x.
std::optional<Id> WithoutNanGuard(const ProgramWriter& out, Id id) {
  if (out[id].op != Op::kSelect) return std::nullopt;
  const Instruction& test = out[out[id].operands[0]];
  const Id x = out[id].operands[2];
  const bool matches = test.op == Op::kNe && test.operands == std::vector{x, x} &&
                       out.UniformValue(out[id].operands[1]) == 0;
  return matches ? std::optional(x) : std::nullopt;
}

}  // namespace

std::optional<Id> NormalizeAfterwards(Instruction contraction, ProgramWriter& out,
                                      Context& context) {
  // PyTorch's exporter replaces the NaN of a row whose keys are all hidden by zeros.
  const std::optional<Id> guarded = WithoutNanGuard(out, contraction.operands[0]);
  if (guarded && !out.HasOneUse(contraction.operands[0])) return std::nullopt;
  const Instruction weights = out[guarded.value_or(contraction.operands[0])];
  if (weights.op != Op::kMul || out[weights.operands[0]].op != Op::kExp ||
      !context.Enabled(Optimization::kRowReciprocal)) {
    return std::nullopt;
  }
  const auto decline = [&](const std::string& why) {
    return context.Decline(contraction.origin,
                           "the weights are normalised before the product: " + why);
  };
  if (!out.HasOneUse(contraction.operands[0])) return decline("they have other users");
  const std::optional<Kept> kept = KeptBy(out, contraction, 0, weights.operands[1]);
  if (!kept) return decline("their scale changes along the sum");
  if (!IsSoftmaxScale(out, kept->value, weights.operands[0])) return decline("they are no softmax");
  // With nothing to sum, the scale is infinite and the result must still be zero.
  Id scale = kept->value;
  if (const Dim count = Product(weights.type.shape); !count.is_constant()) {
    const prim::Type type = out[scale].type;
    const Id is_filled = out.Convert(
        out.Add({.op = Op::kDimValue, .type = {DType::kI64, {}}, .dims = {count}}), DType::kBool);
    scale = out.Add({.op = Op::kSelect,
                     .type = type,
                     .operands = {out.Spread(is_filled, {DType::kBool, type.shape}), scale,
                                  out.Filled(type, 0)}});
  }
  contraction.operands[0] = weights.operands[0];
  scale = out.SpreadAlong(scale, kept->labels, contraction.type.shape);
  const prim::Type type = contraction.type;
  const Id product = out.Binary(Op::kMul, out.Add(std::move(contraction)), scale);
  if (!guarded) return product;
  const Id is_nan =
      out.Add({.op = Op::kNe, .type = {DType::kBool, type.shape}, .operands = {scale, scale}});
  return out.Add(
      {.op = Op::kSelect, .type = type, .operands = {is_nan, out.Filled(type, 0), product}});
}

}  // namespace clusterjit::compiler
