// Folds padding, and constants for each channel, into Conv and ConvTranspose.

#include <algorithm>
#include <cmath>

#include "ir/builder.h"
#include "passes/rewrite/patterns/patterns.h"

namespace clusterjit::rewrite {
namespace {

using Numbers = std::vector<double>;

// A weight that other nodes use is copied only up to this size.
constexpr int64_t kMaxCopiedBytes = 1 << 20;

// A convolution with constant weights, whose result goes to one node.
struct Convolution {
  const Op* op;
  Tensor weight;
  int64_t groups;
  int64_t channels;
  Numbers bias;
};

std::optional<Numbers> VectorOf(const Variable* var, int64_t size) {
  const Tensor& tensor = var->constant;
  if (!IsFloat(tensor.dtype()) || tensor.shape() != Extents{size}) return std::nullopt;
  Numbers numbers(size);
  for (int64_t i = 0; i < size; ++i) numbers[i] = tensor.DoubleAt(i);
  return numbers;
}

std::optional<Convolution> ConvolutionOf(const Rewriter& r, const Variable* result) {
  const Op* op = r.PrivateProducer(result, "Conv");
  if (op == nullptr) op = r.PrivateProducer(result, "ConvTranspose");
  if (op == nullptr) return std::nullopt;
  const Tensor& weight = op->in(1)->constant;
  const int64_t groups = op->Int("group", 1);
  if (!IsFloat(weight.dtype()) || weight.rank() < 3 || weight.size() == 0 || groups < 1 ||
      weight.shape()[0] % groups != 0) {
    return std::nullopt;
  }
  const int64_t channels = op->Is("Conv") ? weight.shape()[0] : weight.shape()[1] * groups;
  const std::optional<Numbers> bias =
      op->in(2) != nullptr ? VectorOf(op->in(2), channels) : Numbers(channels);
  if (!bias) return std::nullopt;
  return Convolution{op, weight, groups, channels, *bias};
}

// A constant's value for each channel, if it varies along no other axis of the result.
std::optional<Numbers> PerChannel(const Variable* var, const Convolution& conv) {
  const Tensor& tensor = var->constant;
  const int channel_axis = 1 - (conv.weight.rank() - tensor.rank());
  if (!IsFloat(tensor.dtype()) || channel_axis > 1) return std::nullopt;
  const bool varies = channel_axis >= 0 && tensor.shape()[channel_axis] == conv.channels;
  if (tensor.size() != (varies ? conv.channels : 1)) return std::nullopt;
  Numbers numbers(conv.channels);
  for (int64_t i = 0; i < conv.channels; ++i) numbers[i] = tensor.DoubleAt(varies ? i : 0);
  return numbers;
}

// Null if an element is not finite, as after an overflow.
std::optional<Tensor> Finite(Value value, DType dtype) {
  const Value result = Convert(value, dtype);
  const absl::StatusOr<Tensor> tensor = value.builder().AsTensor(result);
  if (!tensor.ok()) return std::nullopt;
  for (int64_t i = 0; i < tensor->size(); ++i) {
    if (!std::isfinite(tensor->DoubleAt(i))) return std::nullopt;
  }
  return *tensor;
}

std::optional<Tensor> ScaledWeight(Builder& builder, const Convolution& conv,
                                   const Numbers& scale) {
  const Extents& shape = conv.weight.shape();
  const int64_t per_group = conv.channels / conv.groups;
  // As [groups, before, channels of a group, after].
  const int64_t before = conv.op->Is("Conv") ? 1 : shape[0] / conv.groups;
  const Tensor grouped = conv.weight.Reshaped(
      {conv.groups, before, per_group, conv.weight.size() / (conv.channels * before)});
  const Value scaled = Convert(builder.Constant(grouped), DType::kF64) *
                       builder.Constant(Tensor::Of({conv.groups, 1, per_group, 1}, scale));
  return Finite(Reshape(scaled, ToShape(shape)), conv.weight.dtype());
}

// Replaces `root`, which is the convolution's result times `scale` plus `shift`. Either may be
// empty.
bool FoldInto(Rewriter& r, Op& root, const Convolution& conv, const Numbers& scale,
              const Numbers& shift) {
  ShapeEnv env;
  Builder builder(env);
  Numbers bias = conv.bias;
  for (size_t i = 0; i < scale.size(); ++i) bias[i] *= scale[i];
  for (size_t i = 0; i < shift.size(); ++i) bias[i] += shift[i];
  const std::optional<Tensor> new_bias =
      Finite(builder.Constant(Tensor::Of({conv.channels}, bias)), conv.weight.dtype());
  if (!new_bias) return false;

  std::vector<Variable*> inputs = {conv.op->in(0), conv.op->in(1)};
  if (!scale.empty()) {
    if (inputs[1]->users.size() > 1 && conv.weight.bytes() > kMaxCopiedBytes) return false;
    const std::optional<Tensor> weight = ScaledWeight(builder, conv, scale);
    if (!weight) return false;
    inputs[1] = r.Constant(inputs[1]->name, *weight);
  }
  if (const Variable* old = conv.op->in(2); old != nullptr || !shift.empty()) {
    inputs.push_back(r.Constant(old ? old->name : conv.op->node.name + "/bias", *new_bias));
  }
  const std::string name = conv.op->node.name;
  Variable* result = root.out();
  root.outputs.resize(1);
  r.Replace(root, {conv.op->node.op, inputs, conv.op->node.attributes});
  result->producer->node.name = name;
  return true;
}

bool BatchNormIntoConv(Rewriter& r, Op& op) {
  const std::optional<Convolution> conv = ConvolutionOf(r, op.in(0));
  // Further outputs mean training, in the opsets that have no attribute for it.
  const bool has_statistics = std::ranges::count(op.outputs, nullptr) + 1 < std::ssize(op.outputs);
  if (!conv || has_statistics || op.Int("training_mode", 0) != 0 || op.Int("spatial", 1) != 1) {
    return false;
  }
  std::optional<Numbers> scale = VectorOf(op.in(1), conv->channels);
  std::optional<Numbers> shift = VectorOf(op.in(2), conv->channels);
  const std::optional<Numbers> mean = VectorOf(op.in(3), conv->channels);
  const std::optional<Numbers> variance = VectorOf(op.in(4), conv->channels);
  if (!scale || !shift || !mean || !variance) return false;
  for (int64_t i = 0; i < conv->channels; ++i) {
    (*scale)[i] /= std::sqrt((*variance)[i] + op.Float("epsilon", 1e-5F));
    (*shift)[i] -= (*mean)[i] * (*scale)[i];
  }
  return FoldInto(r, op, *conv, *scale, *shift);
}

bool ArithmeticIntoConv(Rewriter& r, Op& op) {
  for (const auto& [result, constant] : BothOrders(op)) {
    const std::optional<Convolution> conv = ConvolutionOf(r, result);
    if (std::optional<Numbers> numbers = conv ? PerChannel(constant, *conv) : std::nullopt) {
      for (double& x : *numbers) x = op.Is("Div") ? 1 / x : op.Is("Sub") ? -x : x;
      return op.IsAnyOf({"Mul", "Div"}) ? FoldInto(r, op, *conv, *numbers, {})
                                        : FoldInto(r, op, *conv, {}, *numbers);
    }
    if (op.IsAnyOf({"Sub", "Div"})) break;
  }
  return false;
}

// The zeros that a Pad puts before each of `rank` axes, and then after each.
std::optional<Ints> ZeroPadding(const Op& pad, int rank) {
  const bool fills_zero = pad.in(2) ? ScalarOf(pad.in(2)) == 0.0 : pad.Float("value", 0) == 0;
  const std::optional<Ints> amounts = IntsOperand(pad, 1, "pads");
  const std::optional<Ints> axes = AxesIn(IntsOperand(pad, 3, "axes"), rank);
  if (pad.String("mode", "constant") != "constant" || !fills_zero || !amounts || !axes) {
    return std::nullopt;
  }
  const size_t count = pad.in(3) != nullptr ? axes->size() : rank;
  const auto is_valid = [](int64_t amount) { return amount >= 0 && amount <= INT32_MAX; };
  if (amounts->size() != 2 * count || !std::ranges::all_of(*amounts, is_valid)) return std::nullopt;
  if (pad.in(3) == nullptr) return amounts;
  Ints all(2 * rank);
  for (size_t i = 0; i < count; ++i) {
    all[(*axes)[i]] = (*amounts)[i];
    all[rank + (*axes)[i]] = (*amounts)[count + i];
  }
  return all;
}

bool PadIntoConv(Rewriter& r, Op& op) {
  const Op* pad = r.Producer(op.in(0), "Pad");
  const int rank = op.in(1)->rank();
  const std::string mode = op.String("auto_pad", "NOTSET");
  if (pad == nullptr || rank < 3 || (mode != "NOTSET" && mode != "VALID")) return false;
  const std::optional<Ints> added = ZeroPadding(*pad, rank);
  const int spatial = rank - 2;
  Ints pads = op.IntList("pads", Ints(2 * spatial));
  if (!added || std::ssize(pads) != 2 * spatial || (mode == "VALID" && op.Has("pads")))
    return false;
  for (const int side : {0, 1}) {
    if ((*added)[side * rank] != 0 || (*added)[side * rank + 1] != 0) return false;
    for (int i = 0; i < spatial; ++i) {
      int64_t& amount = pads[side * spatial + i];
      if (amount < 0 || amount > INT32_MAX) return false;
      amount += (*added)[side * rank + 2 + i];
    }
  }
  NewOp conv{"Conv", op.inputs, op.node.attributes};
  conv.inputs[0] = pad->in(0);
  conv.attributes.erase("auto_pad");
  conv.attributes["pads"] = pads;
  return r.Replace(op, conv);
}

}  // namespace

void AddConvolutionPatterns(Patterns& patterns) {
  constexpr int kAny = kFirstNumpyOpset;
  patterns.insert(
      patterns.end(),
      {{"pad-into-conv", "Moves a Pad with zeros into Conv's pads", kAny, {"Conv"}, PadIntoConv},
       {"batch-norm-into-conv",
        "Folds a BatchNormalization into the weights of Conv or ConvTranspose",
        kAny,
        {"BatchNormalization"},
        BatchNormIntoConv},
       {"mul-into-conv",
        "Folds a Mul or Div by a constant for each channel into the weights",
        kAny,
        {"Mul", "Div"},
        ArithmeticIntoConv},
       {"add-into-conv",
        "Folds an Add or Sub of a constant for each channel into the bias",
        kAny,
        {"Add", "Sub"},
        ArithmeticIntoConv}});
}

}  // namespace clusterjit::rewrite
