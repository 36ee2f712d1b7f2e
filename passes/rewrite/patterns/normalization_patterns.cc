// Spelled-out LayerNormalization and RMSNormalization.

#include <algorithm>
#include <cmath>

#include "passes/rewrite/patterns/algebra.h"
#include "passes/rewrite/patterns/patterns.h"

namespace clusterjit::rewrite {
namespace {

// A scale of ones is written out only up to this size.
constexpr int64_t kMaxOnes = 1 << 18;

// x / sqrt(mean(x^2) + epsilon), over the axes from `axis` on.
struct RootMeanSquare {
  Variable* x;
  int64_t axis;  // Negative.
  float epsilon;
};

// What `var` is the square root of; with `inverse`, the reciprocal square root.
Variable* Radicand(const Rewriter& r, const Variable* var, bool inverse) {
  if (const Op* power = r.PrivateProducer(var, "Pow")) {
    return ScalarOperand(*power, 1) == (inverse ? -0.5 : 0.5) ? power->in(0) : nullptr;
  }
  if (!inverse) {
    const Op* root = r.PrivateProducer(var, "Sqrt");
    return root != nullptr ? root->in(0) : nullptr;
  }
  if (const Op* reciprocal = r.PrivateProducer(var, "Reciprocal")) {
    return Radicand(r, reciprocal->in(0), false);
  }
  const Op* quotient = r.PrivateProducer(var, "Div");
  const bool inverts = quotient != nullptr && ScalarOperand(*quotient, 0) == 1.0;
  return inverts ? Radicand(r, quotient->in(1), false) : nullptr;
}

bool IsSquareOf(const Rewriter& r, const Variable* square, const Variable* x) {
  if (const Op* power = r.PrivateProducer(square, "Pow")) {
    return power->in(0) == x && ScalarOperand(*power, 1) == 2.0;
  }
  const Op* product = r.PrivateProducer(square, "Mul");
  return product != nullptr && product->in(0) == x && product->in(1) == x;
}

// The first of the mean's axes, if it is over all the last ones.
std::optional<int64_t> TrailingAxis(const std::optional<Reduction>& mean) {
  if (!mean || mean->axes[0] != -std::ssize(mean->axes)) return std::nullopt;
  return mean->axes[0];
}

std::optional<RootMeanSquare> MatchRootMeanSquare(const Rewriter& r, const Op& op) {
  if (!IsFusibleFloat(op.out()->dtype())) return std::nullopt;
  for (const auto& [x, deviation] : BothOrders(op)) {
    const Variable* variance = Radicand(r, deviation, /*inverse=*/op.Is("Mul"));
    double epsilon = 0;
    if (const auto sum = SplitOffScalar(r, variance, "Add")) std::tie(epsilon, variance) = *sum;
    const std::optional<Reduction> mean = ReductionOf(r.PrivateProducer(variance, "ReduceMean"));
    const std::optional<int64_t> axis = TrailingAxis(mean);
    if (axis && epsilon >= 0 && IsSquareOf(r, mean->input, x)) {
      return RootMeanSquare{x, *axis, static_cast<float>(epsilon)};
    }
    if (op.Is("Div")) break;
  }
  return std::nullopt;
}

// The other operand of `user`, as a scale or bias of the shape `normalized`, if it has that shape
// but for leading ones that `value` also has.
Variable* WeightOperand(Rewriter& r, const Op* user, const Variable* value,
                        const Shape& normalized) {
  if (user == nullptr) return nullptr;
  Variable* weight = user->in(user->in(0) == value ? 1 : 0);
  if (weight->facts.shape == normalized) return weight;
  if (!weight->is_constant() || weight->rank() > value->rank() || !IsStatic(normalized)) {
    return nullptr;
  }
  const int extra = weight->rank() - static_cast<int>(normalized.size());
  if (extra < 0 ||
      !std::equal(normalized.begin(), normalized.end(), weight->shape().begin() + extra) ||
      Product(normalized) != weight->constant.size()) {
    return nullptr;
  }
  return r.Constant(weight->name, weight->constant.Reshaped(Evaluate(normalized)));
}

// Replaces `op`, with the scale and the bias that follow it.
bool Fuse(Rewriter& r, Op& op, const std::string& type, Variable* x, const RootMeanSquare& match) {
  if (x->rank() < -match.axis) return false;
  const Shape normalized(x->shape().end() + match.axis, x->shape().end());
  NewOp fused{type, {x}, {{"axis", match.axis}, {"epsilon", match.epsilon}}};
  Op* last = &op;
  Op* product = r.OnlyUser(op.out(), "Mul");
  if (Variable* scale = WeightOperand(r, product, op.out(), normalized)) {
    fused.inputs.push_back(scale);
    last = product;
  } else {
    if (!IsStatic(normalized) ||
        CountElements(Evaluate(normalized)).value_or(INT64_MAX) > kMaxOnes) {
      return false;
    }
    const std::optional<Tensor> ones = Filled(op.out()->dtype(), Evaluate(normalized), 1);
    if (!ones) return false;
    fused.inputs.push_back(r.Constant(op.node.name + "/scale", *ones));
  }
  Op* sum = type == "LayerNormalization" ? r.OnlyUser(last->out(), "Add") : nullptr;
  if (Variable* bias = WeightOperand(r, sum, last->out(), normalized)) {
    fused.inputs.push_back(bias);
    last = sum;
  }
  return r.Replace(*last, fused);
}

bool FuseLayerNorm(Rewriter& r, Op& op) {
  const std::optional<RootMeanSquare> match = MatchRootMeanSquare(r, op);
  const Op* centring = match ? r.Producer(match->x, "Sub") : nullptr;
  if (centring == nullptr) return false;
  const std::optional<Reduction> mean = ReductionOf(r.Producer(centring->in(1), "ReduceMean"));
  return TrailingAxis(mean) == match->axis && mean->input == centring->in(0) &&
         Fuse(r, op, "LayerNormalization", mean->input, *match);
}

bool FuseRmsNorm(Rewriter& r, Op& op) {
  const std::optional<RootMeanSquare> match = MatchRootMeanSquare(r, op);
  return match && Fuse(r, op, "RMSNormalization", match->x, *match);
}

}  // namespace

void AddNormalizationPatterns(Patterns& patterns) {
  // In this order, since the first contains the second.
  patterns.insert(patterns.end(),
                  {{.name = "layer-norm",
                    .summary = "Fuses the formula, its scale and its bias into LayerNormalization",
                    .first_opset = 17,
                    .roots = {"Div", "Mul"},
                    .apply = FuseLayerNorm,
                    .waits = true},
                   {.name = "rms-norm",
                    .summary = "Fuses the formula and its scale into RMSNormalization",
                    .first_opset = 23,
                    .roots = {"Div", "Mul"},
                    .apply = FuseRmsNorm,
                    .waits = true}});
}

}  // namespace clusterjit::rewrite
