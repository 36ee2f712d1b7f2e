#include "compiler/simplify/byte_products.h"

#include <algorithm>
#include <numeric>
#include <string>
#include <utility>

namespace clusterjit::compiler {
namespace {

using prim::Id;
using prim::Instruction;
using prim::Op;

constexpr int64_t kBytesPerLane = 4;
constexpr int kTopBit = 128;

Dim RoundUp(const Dim& extent, int64_t multiple) { return CeilDiv(extent, multiple) * multiple; }

bool IsViewOfDequantized(const ProgramWriter& out, Id id) {
  while (IsView(out[id].op)) id = out[id].operands[0];
  return AsDequantized(out, id).has_value();
}

}  // namespace

bool HasSmallGroups(const ProgramWriter& out, const Instruction& product) {
  if (product.op != Op::kConvolution || product.number == 1) return false;
  const Shape& filter = out[product.operands[1]].type.shape;
  return Mod(filter[1], kBytesPerLane) != 0 ||
         !ProvablyAtMost(kBytesPerLane * product.number, filter[0]);
}

std::optional<Id> ByteProducts::Rewrite(const Instruction& product) {
  if (!context_.Enabled(Optimization::kIntegerProducts)) return std::nullopt;
  if (product.type.dtype == DType::kF32) return RewriteDequantized(product);
  if (product.type.dtype != DType::kI32) return std::nullopt;
  const std::optional<Centered> lhs = AsCentered(out_, product.operands[0]);
  const std::optional<Centered> rhs = AsCentered(out_, product.operands[1]);
  if (lhs && rhs) return Multiply(product, *lhs, *rhs);
  return context_.Decline(product.origin,
                          "no byte product: an operand is not bytes less a zero point");
}

std::optional<Id> ByteProducts::RewriteDequantized(const Instruction& product) {
  const auto quantized =
      std::ranges::count_if(product.operands, [&](Id id) { return IsViewOfDequantized(out_, id); });
  if (quantized == 0) return std::nullopt;
  const auto decline = [&](const std::string& why) {
    return context_.Decline(product.origin, "no byte product: " + why);
  };
  if (quantized == 1) return decline("only one operand is quantised");
  if (!ProvablyAtMost(TermsOf(out_, product), kMaxByteTerms))
    return decline("so long a sum might overflow");
  const std::optional<Dequantized> lhs = AsDequantized(out_, product.operands[0]);
  const std::optional<Dequantized> rhs = AsDequantized(out_, product.operands[1]);
  if (!lhs || !rhs) return decline("a view follows the dequantisation");
  const std::optional<Kept> lhs_scale = KeptBy(out_, product, 0, lhs->scale);
  const std::optional<Kept> rhs_scale = KeptBy(out_, product, 1, rhs->scale);
  if (!lhs_scale || !rhs_scale) return decline("a scale changes along the sum");
  const std::optional<Id> sums = Multiply(product, lhs->steps, rhs->steps);
  if (!sums) return std::nullopt;
  const Id scale = Times(*lhs_scale, *rhs_scale, product.type.shape);
  return out_.Binary(Op::kMul, out_.Convert(*sums, DType::kF32), scale);
}

std::optional<Id> ByteProducts::Multiply(Instruction product, const Centered& lhs,
                                         const Centered& rhs) {
  const bool convolves = product.op == Op::kConvolution;
  if (convolves && !IsStatic(out_[rhs.bytes].type.shape))
    return context_.Decline(product.origin, "no byte product: the filter's size varies");
  Operand operands[] = {{lhs.bytes, {}}, {rhs.bytes, {}}};
  for (const int side : {0, 1}) {
    const std::optional<Id>& given = (side == 0 ? lhs : rhs).zero_point;
    if (!given) continue;
    const std::optional<double> literal = out_.UniformValue(*given);
    std::optional<Kept> kept = literal ? Kept{out_.Filled({DType::kI32, {}}, *literal), {}}
                                       : KeptBy(out_, product, side, *given);
    if (!kept || (convolves && side == 0 && !kept->labels.empty()))
      return context_.Decline(product.origin,
                              "no byte product: a zero point changes along the sum or the batch");
    kept->value = out_.Convert(kept->value, DType::kI32);
    operands[side].zero_point = kept;
  }
  auto& [a, b] = operands;
  const bool has_small_groups = HasSmallGroups(out_, product);
  if (has_small_groups) {
    context_.Decline(product.origin, "no byte dot product: the groups are too small");
    b = {Widened(product, 1, b, DType::kI16), {}};
  } else if (context_.target().capabilities().multiplies_signed_bytes()) {
    ChangeSign(a, DType::kI8);
    ChangeSign(b, DType::kI8);
  } else {
    // The weight is the signed one, whose size the prologue can judge.
    const bool weight_is_left = !convolves && out_.IsConstant(a.bytes) && !out_.IsConstant(b.bytes);
    ChangeSign(a, weight_is_left ? DType::kI8 : DType::kU8);
    ChangeSign(b, weight_is_left ? DType::kU8 : DType::kI8);
  }

  product.type.dtype = DType::kI32;
  product.operands = {a.bytes, b.bytes};
  const Shape shape = product.type.shape;
  std::vector<Id> corrections;
  if (a.zero_point)
    corrections.push_back(
        Times(*a.zero_point, SumsOf(product, 1, out_.Convert(b.bytes, DType::kI32)), shape));
  if (b.zero_point)
    corrections.push_back(
        Times(*b.zero_point, SumsOf(product, 0, Widened(product, 0, a, DType::kI32)), shape));
  if (convolves) {
    PadWithZeroPoint(product, a.zero_point, has_small_groups ? 1 : kBytesPerLane);
  } else {
    PadToGroups(product);
  }
  Id sums = out_.Add(std::move(product));
  for (Id correction : corrections) sums = out_.Binary(Op::kSub, sums, correction);
  return sums;
}

void ByteProducts::ChangeSign(Operand& operand, DType dtype) {
  const prim::Type type = out_[operand.bytes].type;
  if (type.dtype == dtype) return;
  const auto [entry, is_new] = flipped_.try_emplace(operand.bytes);
  if (is_new) {
    const Id flipped = out_.Binary(Op::kXor, operand.bytes, out_.Filled(type, kTopBit));
    entry->second =
        out_.Add({.op = Op::kBitcast, .type = {dtype, type.shape}, .operands = {flipped}});
  }
  operand.bytes = entry->second;
  const int shift = dtype == DType::kU8 ? kTopBit : -kTopBit;
  std::optional<Kept>& zero_point = operand.zero_point;
  const std::optional<double> literal = zero_point ? out_.UniformValue(zero_point->value) : 0;
  if (literal == -shift) {
    zero_point.reset();
  } else if (literal) {
    zero_point = {out_.Filled({DType::kI32, {}}, *literal + shift), {}};
  } else if (zero_point) {
    zero_point->value =
        out_.Binary(Op::kAdd, zero_point->value, out_.Filled(out_[zero_point->value].type, shift));
  }
}

// The operand less its zero point.
Id ByteProducts::Widened(const Instruction& product, int side, const Operand& operand,
                         DType dtype) {
  const Id wide = out_.Convert(operand.bytes, dtype);
  if (!operand.zero_point) return wide;
  const Labels labels = LabelsOf(product, side);
  std::vector<int64_t> axes;
  for (int64_t label : operand.zero_point->labels)
    axes.push_back(std::ranges::find(labels, label) - labels.begin());
  return out_.Binary(Op::kSub, wide,
                     out_.SpreadAlong(out_.Convert(operand.zero_point->value, dtype), axes,
                                      out_[wide].type.shape));
}

// What the product would be if its other operand were all ones.
Kept ByteProducts::SumsOf(const Instruction& product, int side, Id operand) {
  if (product.op == Op::kConvolution && side == 0) {
    Labels all(product.type.rank());
    std::iota(all.begin(), all.end(), 0);
    return {WindowSums(product, operand), all};
  }
  const OperandAxes axes = AxesOf(product, side);
  return {out_.Reduce(operand, prim::Reducer::kSum, axes.summed), axes.kept};
}

Id ByteProducts::WindowSums(const Instruction& convolution, Id image) {
  const Shape& filter = out_[convolution.operands[1]].type.shape;
  Shape grouped = out_[image].type.shape;
  grouped[1] = convolution.number;
  grouped.insert(grouped.begin() + 2, filter[1]);
  Instruction pool = convolution;
  pool.op = Op::kReduceWindow;
  pool.operands = {out_.Reduce(out_.Reshape(image, grouped), prim::Reducer::kSum, {2})};
  pool.type.shape[1] = std::exchange(pool.number, 0);
  for (size_t axis = 2; axis < filter.size(); ++axis)
    pool.window.push_back(filter[axis].constant());
  Shape spread = pool.type.shape;
  spread.insert(spread.begin() + 2, FloorDiv(filter[0], convolution.number));
  std::vector<int64_t> axes(spread.size());
  std::iota(axes.begin(), axes.end(), 0);
  axes.erase(axes.begin() + 2);
  return out_.Reshape(out_.SpreadAlong(out_.Add(std::move(pool)), axes, spread),
                      convolution.type.shape);
}

Id ByteProducts::Pad(Id x, const Shape& before, const Shape& shape, Id fill) {
  const DType dtype = out_[x].type.dtype;
  if (shape == out_[x].type.shape) return x;
  return out_.Add({.op = Op::kPad,
                   .type = {dtype, shape},
                   .operands = {x, out_.Convert(fill, dtype)},
                   .dims = before});
}

// Also adds channels, with a filter of zeros, up to a multiple.
void ByteProducts::PadWithZeroPoint(Instruction& convolution, const std::optional<Kept>& zero_point,
                                    int64_t multiple) {
  Shape image = out_[convolution.operands[0]].type.shape;
  Shape filter = out_[convolution.operands[1]].type.shape;
  if (!zero_point && Mod(filter[1], multiple) == 0) return;
  const Id zero = out_.Filled({DType::kI32, {}}, 0);
  filter[1] = RoundUp(filter[1], multiple);
  image[1] = filter[1] * convolution.number;
  Shape before(image.size());
  convolution.operands[1] = Pad(convolution.operands[1], before, filter, zero);
  for (size_t axis = 2; axis < image.size(); ++axis) {
    before[axis] = std::exchange(convolution.dims[axis - 2], 0);
    const Dim reach = (convolution.type.shape[axis] - 1) * convolution.strides[axis - 2] +
                      (filter[axis] - 1) * convolution.dilations[axis - 2] + 1;
    image[axis] = Max(reach, before[axis] + image[axis]);
  }
  convolution.operands[0] =
      Pad(convolution.operands[0], before, image, zero_point ? zero_point->value : zero);
}

// Lengthens the last summed axis with zeros, to whole lanes.
void ByteProducts::PadToGroups(Instruction& contraction) {
  const std::vector<int64_t> summed = AxesOf(contraction, 0).summed;
  if (summed.empty()) return;
  const Dim extent = out_[contraction.operands[0]].type.shape[summed.back()];
  if (Mod(extent, kBytesPerLane) == 0) return;
  for (const int side : {0, 1}) {
    const Labels labels = LabelsOf(contraction, side);
    Id& operand = contraction.operands[side];
    Shape shape = out_[operand].type.shape;
    shape[std::ranges::find(labels, contraction.axes[summed.back()]) - labels.begin()] =
        RoundUp(extent, kBytesPerLane);
    operand = Pad(operand, Shape(shape.size()), shape, out_.Filled({DType::kI32, {}}, 0));
  }
}

// Their product for each element of a result. It is taken before they are spread, if one is a
// scalar.
Id ByteProducts::Times(const Kept& a, const Kept& b, const Shape& shape) {
  if (b.labels.empty() && !a.labels.empty()) return Times(b, a, shape);
  if (a.labels.empty()) {
    const Id product = out_.Binary(Op::kMul, b.value, out_.Spread(a.value, out_[b.value].type));
    return out_.SpreadAlong(product, b.labels, shape);
  }
  const Id spread = out_.SpreadAlong(a.value, a.labels, shape);
  return out_.Binary(Op::kMul, spread, out_.SpreadAlong(b.value, b.labels, shape));
}

}  // namespace clusterjit::compiler
