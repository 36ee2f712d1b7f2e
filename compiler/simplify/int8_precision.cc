#include "compiler/simplify/int8_precision.h"

#include <algorithm>
#include <string>

#include "compiler/simplify/byte_products.h"

namespace clusterjit::compiler {
namespace {

using prim::Id;
using prim::Op;

constexpr int64_t kMinWeights = 4096;
// In a shorter sum, quantising costs more than it saves.
constexpr int64_t kMinTermsToQuantize = 64;
constexpr int kByteSteps = 127;
// Two such weights times unsigned bytes fit in int16.
constexpr int kStepsWithoutSaturating = 64;

}  // namespace

bool ProductQuantizer::Apply(prim::Instruction& product) {
  const auto decline = [&](const std::string& why) {
    context_.Decline(product.origin, "no int8: " + why);
    return false;
  };
  if (product.type.dtype != DType::kF32 || !context_.Enabled(Optimization::kIntegerProducts))
    return false;
  const int weight = out_.IsConstant(product.operands[1]) ? 1 : 0;
  if (out_.IsConstant(product.operands[0]) == out_.IsConstant(product.operands[1]) ||
      (weight == 0 && product.op == Op::kConvolution)) {
    return decline("it is no product of an activation and a weight");
  }
  const Dim terms = TermsOf(out_, product);
  if (HasSmallGroups(out_, product) || !ProvablyAtMost(kMinTermsToQuantize, terms) ||
      !ProvablyAtMost(kMinWeights, Product(out_[product.operands[weight]].type.shape))) {
    return decline("the product is small");
  }
  if (!ProvablyAtMost(terms, kMaxByteTerms)) return decline("so long a sum might overflow");
  for (const int side : {0, 1}) {
    const bool is_narrower = side == weight && context_.target().capabilities().byte_products ==
                                                   Capabilities::ByteProducts::kMixedPairs;
    const std::vector<int64_t> summed = AxesOf(product, side).summed;
    const auto [entry, is_new] = quantized_.try_emplace({product.operands[side], summed});
    if (is_new)
      entry->second = Quantize(product.operands[side], summed,
                               is_narrower ? kStepsWithoutSaturating : kByteSteps);
    product.operands[side] = entry->second;
  }
  context_.AddRemark(
      {RemarkKind::kInaccurate, "multiplies in int8, since precision=int8", product.origin});
  return true;
}

// A NaN or an infinity reaches the scale, and so all the results that it would have.
Id ProductQuantizer::Quantize(Id x, const std::vector<int64_t>& summed, int steps) {
  const prim::Type type = out_[x].type;
  std::vector<int64_t> kept;
  for (int64_t axis = 0; axis < type.rank(); ++axis) {
    if (std::ranges::count(summed, axis) == 0) kept.push_back(axis);
  }
  const Id largest = out_.Reduce(out_.Add({.op = Op::kAbs, .type = type, .operands = {x}}),
                                 prim::Reducer::kMax, summed);
  const Id scale = out_.Binary(Op::kDiv, largest, out_.Filled(out_[largest].type, steps));
  const Id inverse = out_.Binary(Op::kDiv, out_.Filled(out_[largest].type, steps), largest);
  const Id scaled = out_.Binary(Op::kMul, x, out_.SpreadAlong(inverse, kept, type.shape));
  const Id bytes =
      out_.Convert(out_.Add({.op = Op::kRound, .type = type, .operands = {scaled}}), DType::kI8);
  const Id widened = out_.Convert(out_.Convert(bytes, DType::kI32), DType::kF32);
  return out_.Binary(Op::kMul, widened, out_.SpreadAlong(scale, kept, type.shape));
}

}  // namespace clusterjit::compiler
