#include "compiler/simplify/contraction_rewrites.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace clusterjit::compiler {
namespace {

using prim::Id;
using prim::Instruction;
using prim::Op;
using Labels = std::vector<int64_t>;

class ContractionRewriter {
 public:
  ContractionRewriter(ProgramWriter& out, Context& context) : out_(out), context_(context) {}

  std::optional<Id> Run(const Instruction& contraction) {
    if (const std::optional<Id> result = DequantizeAfterwards(contraction)) return result;
    if (contraction.op != Op::kContraction) return std::nullopt;
    return IsFloat(contraction.type.dtype) ? NormalizeAfterwards(contraction)
                                           : ContractBytes(contraction);
  }

 private:
  // Spreads `x` over a contraction's result, given the label of each of its axes.
  Id SpreadOver(const Instruction& contraction, Id x, const Labels& labels) {
    Labels order(labels.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](int64_t axis) { return labels[axis]; });
    Instruction transpose{
        .op = Op::kTranspose, .type = {out_[x].type.dtype, {}}, .operands = {x}, .axes = order};
    Labels axes;
    for (int64_t axis : order) {
      transpose.type.shape.push_back(out_[x].type.shape[axis]);
      axes.push_back(labels[axis]);
    }
    if (!std::ranges::is_sorted(order)) x = out_.Add(std::move(transpose));
    return out_.Add(
        {.op = Op::kBroadcast, .type = contraction.type, .operands = {x}, .axes = axes});
  }

  // The labels of what the broadcast `id` repeats, if it is the same all along the sum.
  std::optional<Labels> KeptLabels(const Instruction& contraction, Id id,
                                   const Labels& labels) const {
    if (out_[id].op != Op::kBroadcast) return std::nullopt;
    Labels kept;
    for (int64_t axis : out_[id].axes) {
      if (labels[axis] >= contraction.type.rank()) return std::nullopt;
      kept.push_back(labels[axis]);
    }
    return kept;
  }

  // A softmax that only weights a sum is divided by its total afterwards, which saves a pass.
  std::optional<Id> NormalizeAfterwards(Instruction contraction) {
    const Instruction weights = out_[contraction.operands[0]];
    if (weights.op != Op::kMul || out_[weights.operands[0]].op != Op::kExp ||
        !context_.Enabled(Optimization::kRowReciprocal)) {
      return std::nullopt;
    }
    const auto decline = [&](const std::string& why) {
      return context_.Decline(contraction.origin,
                              "the weights are normalised before the product: " + why);
    };
    if (!out_.HasOneUse(contraction.operands[0])) return decline("they have other users");
    const std::optional<Labels> labels =
        KeptLabels(contraction, weights.operands[1], contraction.axes);
    if (!labels) return decline("their scale changes along the sum");
    if (!IsSoftmaxScale(out_[weights.operands[1]].operands[0], weights.operands[0]))
      return decline("they are no softmax");
    // With nothing to sum, the scale is infinite and the result must still be zero.
    Id scale = out_[weights.operands[1]].operands[0];
    if (const Dim count = Product(weights.type.shape); !count.is_constant()) {
      const prim::Type type = out_[scale].type;
      const Id is_filled =
          out_.Convert(out_.Add({.op = Op::kDimValue, .type = {DType::kI64, {}}, .dims = {count}}),
                       DType::kBool);
      scale = out_.Add({.op = Op::kSelect,
                        .type = type,
                        .operands = {out_.Spread(is_filled, {DType::kBool, type.shape}), scale,
                                     out_.Filled(type, 0)}});
    }
    contraction.operands[0] = weights.operands[0];
    scale = SpreadOver(contraction, scale, *labels);
    return out_.Binary(Op::kMul, out_.Add(std::move(contraction)), scale);
  }

  // Whether `scale` is one over the sum of `powers`, which are exp(x - max(x)) and so at most 1.
  bool IsSoftmaxScale(Id scale, Id powers) const {
    const Instruction& division = out_[out_.SkipReshapes(scale)];
    const Instruction& difference = out_[out_[powers].operands[0]];
    if (division.op != Op::kDiv || difference.op != Op::kSub ||
        out_[difference.operands[1]].op != Op::kBroadcast)
      return false;
    const auto reduces = [&](Id id, prim::Reducer reducer, Id operand) {
      const Instruction& reduce = out_[out_.SkipReshapes(id)];
      return reduce.op == Op::kReduce && reduce.reducer == reducer && reduce.operands[0] == operand;
    };
    return reduces(division.operands[1], prim::Reducer::kSum, powers) &&
           reduces(out_[difference.operands[1]].operands[0], prim::Reducer::kMax,
                   difference.operands[0]);
  }

  // An integer operand that is a byte, perhaps less a zero point that is the same all along the
  // sum.
  struct Quantized {
    Id bytes;
    std::optional<Id> zero_point;
    Labels zero_point_labels;
  };

  bool FitsInByte(Id id) const {
    const Instruction& source = out_[out_.SkipReshapes(id)];
    if (source.op == Op::kConvert) {
      const DType from = out_[source.operands[0]].type.dtype;
      return ByteSize(from) == 1 || (IsSigned(from) && FitsInByte(source.operands[0]));
    }
    bool fits = source.op == Op::kConstant;
    for (int64_t i = 0; fits && i < source.literal.size(); ++i) {
      fits = source.literal.IntAt(i) > -256 && source.literal.IntAt(i) < 256;
    }
    return fits;
  }

  std::optional<Quantized> AsQuantized(const Instruction& contraction, Id id,
                                       const Labels& labels) const {
    Quantized result{};
    if (out_[id].op == Op::kSub) {
      const std::optional<Labels> kept = KeptLabels(contraction, out_[id].operands[1], labels);
      if (!kept) return std::nullopt;
      const Id zero_point = out_[out_[id].operands[1]].operands[0];
      // Otherwise the difference might have wrapped.
      if (!FitsInByte(zero_point)) return std::nullopt;
      result = {0, zero_point, *kept};
      id = out_[id].operands[0];
    }
    if (out_[id].op != Op::kConvert) return std::nullopt;
    result.bytes = out_[id].operands[0];
    const DType dtype = out_[result.bytes].type.dtype;
    return dtype == DType::kU8 || dtype == DType::kI8 ? std::optional(result) : std::nullopt;
  }

  // The sums of one operand along the contracted axes, spread over the result.
  Id OperandSums(const Instruction& contraction, Id operand, const Labels& labels) {
    Instruction reduce{.op = Op::kReduce,
                       .type = {DType::kI32, {}},
                       .operands = {out_.Convert(operand, DType::kI32)}};
    Labels kept;
    for (size_t axis = 0; axis < labels.size(); ++axis) {
      if (labels[axis] >= contraction.type.rank()) {
        reduce.axes.push_back(static_cast<int64_t>(axis));
      } else {
        kept.push_back(labels[axis]);
        reduce.type.shape.push_back(out_[operand].type.shape[axis]);
      }
    }
    return SpreadOver(contraction, out_.Add(std::move(reduce)), kept);
  }

  // VNNI multiplies unsigned by signed bytes, four to a lane. The zero points come off afterwards:
  // sum((a - p) * (b - q)) = sum(a * b) - q * sum(a) - p * sum(b - q).
  // Otherwise a weight `b` still stays in bytes, which halves it, and is widened as it is loaded.
  std::optional<Id> ContractBytes(const Instruction& wide) {
    if (wide.type.dtype != DType::kI32 || out_[wide.operands[0]].type.dtype != DType::kI16)
      return std::nullopt;
    std::optional<Quantized> a = AsQuantized(wide, wide.operands[0], wide.axes);
    const std::optional<Quantized> b = AsQuantized(wide, wide.operands[1], wide.rhs_axes);
    const auto decline = [&](const std::string& why) {
      return context_.Decline(wide.origin, "no byte dot product: " + why);
    };
    if (!b) return decline("the right operand is not bytes less a zero point");
    const char* obstacle = !a ? "the left operand is not bytes less a zero point"
                           : !context_.target().has_vnni() ? "the CPU has no VNNI"
                           : !IsBytePair(out_[a->bytes].type.dtype, out_[b->bytes].type.dtype)
                               ? "the bytes are both signed or both unsigned"
                               : nullptr;
    if (obstacle != nullptr) {
      decline(obstacle);
      if (out_[out_.SkipReshapes(b->bytes)].op != Op::kParameter) return std::nullopt;
      a = {wide.operands[0]};
    }
    std::vector<Id> corrections;
    const auto correct = [&](const Quantized& side, Id other, const Labels& other_labels) {
      if (!side.zero_point) return;
      const Id zero_point =
          SpreadOver(wide, out_.Convert(*side.zero_point, DType::kI32), side.zero_point_labels);
      corrections.push_back(
          out_.Binary(Op::kMul, zero_point, OperandSums(wide, other, other_labels)));
    };
    correct(*b, a->bytes, wide.axes);
    correct(*a, wide.operands[1], wide.rhs_axes);
    Instruction narrow = wide;
    narrow.operands = {a->bytes, b->bytes};
    Id result = out_.Add(std::move(narrow));
    for (Id correction : corrections) result = out_.Binary(Op::kSub, result, correction);
    return result;
  }

  // Whether `id` is an int32 made float and scaled.
  bool IsDequantized(Id id) const {
    const Instruction& scaled = out_[id];
    return scaled.op == Op::kMul && out_[scaled.operands[0]].op == Op::kConvert &&
           out_[out_[scaled.operands[0]].operands[0]].type.dtype == DType::kI32;
  }

  bool IsViewOfDequantized(Id id) const {
    while (IsView(out_[id].op)) id = out_[id].operands[0];
    return IsDequantized(id);
  }

  // A product of two dequantised operands is one of integers, times both scales.
  std::optional<Id> DequantizeAfterwards(const Instruction& product) {
    constexpr int64_t kMaxTerms = 8192;  // Their sum cannot overflow.
    const bool convolves = product.op == Op::kConvolution;
    const auto quantized_operands =
        std::ranges::count_if(product.operands, [&](Id id) { return IsViewOfDequantized(id); });
    if (product.type.dtype != DType::kF32 || quantized_operands == 0) return std::nullopt;
    const auto decline = [&](const std::string& why) {
      return context_.Decline(product.origin, "no integer product: " + why);
    };
    if (quantized_operands == 1) return decline("only one operand is quantised");
    if (convolves && product.number != 1) return decline("the convolution has groups");
    const int rank = product.type.rank();
    Labels labels[2] = {product.axes, product.rhs_axes};
    for (int side = 0; side < 2 && convolves; ++side) {
      labels[side].assign(rank, rank);
      labels[side][0] = side;
    }
    Dim terms = 1;
    for (size_t axis = 0; axis < labels[1].size(); ++axis) {
      if (labels[1][axis] >= rank) terms *= out_[product.operands[1]].type.shape[axis];
    }
    if (!ProvablyAtMost(terms, kMaxTerms)) return decline("so long a sum might overflow");

    Instruction integral = product;
    integral.type.dtype = DType::kI32;
    std::vector<Id> scales;
    for (int side = 0; side < 2; ++side) {
      if (!IsDequantized(product.operands[side]))
        return decline("a view follows the dequantisation");
      const Instruction& scaled = out_[product.operands[side]];
      const Id centered = out_[scaled.operands[0]].operands[0];
      const std::optional<Quantized> quantized = AsQuantized(product, centered, labels[side]);
      const std::optional<Labels> kept = KeptLabels(product, scaled.operands[1], labels[side]);
      if (!kept) return decline("a scale changes along the sum");
      if (!quantized) return decline("an operand is not bytes less a zero point");
      scales.push_back(SpreadOver(product, out_[scaled.operands[1]].operands[0], *kept));
      Id& operand = integral.operands[side] = out_.Convert(quantized->bytes, DType::kI16);
      if (!quantized->zero_point) continue;
      Instruction spread = out_[out_[centered].operands[1]];
      spread.type.dtype = DType::kI16;
      spread.operands = {out_.Convert(*quantized->zero_point, DType::kI16)};
      operand = out_.Binary(Op::kSub, operand, out_.Add(std::move(spread)));
    }
    const std::optional<Id> of_bytes =
        convolves
            ? context_.Decline(product.origin, "no byte dot product: convolutions multiply int16")
            : ContractBytes(integral);
    const Id sums = out_.Convert(of_bytes ? *of_bytes : out_.Add(std::move(integral)), DType::kF32);
    return out_.Binary(Op::kMul, out_.Binary(Op::kMul, sums, scales[0]), scales[1]);
  }

  ProgramWriter& out_;
  Context& context_;
};

}  // namespace

std::optional<Id> RewriteContraction(const Instruction& contraction, ProgramWriter& out,
                                     Context& context) {
  return ContractionRewriter(out, context).Run(contraction);
}

}  // namespace clusterjit::compiler
