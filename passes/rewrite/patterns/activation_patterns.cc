// Spelled-out Gelu, LeakyRelu and Softmax.

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "passes/rewrite/patterns/algebra.h"
#include "passes/rewrite/patterns/patterns.h"

namespace clusterjit::rewrite {
namespace {

// The coefficients of 1, x, x^2 and x^3.
using Cubic = std::array<double, 4>;

std::optional<Cubic> Times(const Cubic& a, const Cubic& b) {
  Cubic product{};
  for (size_t i = 0; i < a.size(); ++i) {
    for (size_t j = 0; j < b.size(); ++j) {
      if (i + j < product.size()) {
        product[i + j] += a[i] * b[j];
      } else if (a[i] * b[j] != 0) {
        return std::nullopt;
      }
    }
  }
  return product;
}

// `var` as a polynomial in `x`.
std::optional<Cubic> AsCubic(const Rewriter& r, const Variable* var, const Variable* x,
                             int depth = 6) {
  if (var == x) return Cubic{0, 1};
  const Op* op = r.Producer(var);
  if (op == nullptr || depth == 0 || !op->IsAnyOf({"Add", "Mul", "Div", "Pow"}))
    return std::nullopt;
  const auto operand = [&](size_t i) -> std::optional<Cubic> {
    if (const std::optional<double> scalar = ScalarOperand(*op, i)) return Cubic{*scalar};
    return AsCubic(r, op->in(i), x, depth - 1);
  };
  std::optional<Cubic> a = operand(0);
  const std::optional<Cubic> b = a ? operand(1) : std::nullopt;
  if (!b) return std::nullopt;
  if (op->Is("Mul")) return Times(*a, *b);
  if (op->Is("Add")) {
    for (size_t i = 0; i < a->size(); ++i) (*a)[i] += (*b)[i];
    return a;
  }
  const std::optional<double> scalar = ScalarOperand(*op, 1);
  if (!scalar) return std::nullopt;
  if (op->Is("Div")) return Times(*a, {1 / *scalar});
  const std::optional<Cubic> square = Times(*a, *a);
  if (!square || *scalar == 2) return *scalar == 2 ? square : std::nullopt;
  return *scalar == 3 ? Times(*square, *a) : std::nullopt;
}

// Gelu's `approximate`, if `scale` times `gate` is what it multiplies `x` by.
std::optional<std::string> GeluForm(const Rewriter& r, double scale, const Variable* gate,
                                    const Variable* x) {
  const auto sum = SplitOffScalar(r, gate, "Add");
  if (!sum) return std::nullopt;
  const auto [weight, curve] = WithoutScale(r, sum->second);
  const Op* erf = r.PrivateProducer(curve, "Erf");
  const Op* function = erf != nullptr ? erf : r.PrivateProducer(curve, "Tanh");
  if (function == nullptr || scale * sum->first != 0.5 || scale * weight != 0.5)
    return std::nullopt;
  const std::optional<Cubic> argument = AsCubic(r, function->in(0), x);
  const double slope = std::sqrt(2 / std::numbers::pi);
  const Cubic wanted =
      erf != nullptr ? Cubic{0, 1 / std::numbers::sqrt2} : Cubic{0, slope, 0, slope * 0.044715};
  const auto matches = [&](double a, double b) { return IsAbout(a, b, x->dtype()); };
  if (!argument || !std::ranges::equal(*argument, wanted, matches)) return std::nullopt;
  return erf != nullptr ? "none" : "tanh";
}

bool FuseGelu(Rewriter& r, Op& op) {
  const ScaledProduct product = FactorsOf(r, op);
  if (product.factors.size() != 2 || !IsFusibleFloat(op.out()->dtype())) return false;
  for (const int i : {0, 1}) {
    Variable* x = product.factors[i];
    if (const auto form = GeluForm(r, product.scale, product.factors[1 - i], x)) {
      return r.Replace(op, {"Gelu", {x}, {{"approximate", *form}}});
    }
  }
  return false;
}

// The constant that `leak` is `x` times. A slope that is not positive would change a zero's sign.
std::optional<float> SlopeOf(const Rewriter& r, const Variable* leak, const Variable* x) {
  const auto product = SplitOffScalar(r, leak, "Mul");
  if (!product || product->second != x || !(product->first > 0)) return std::nullopt;
  return static_cast<float>(product->first);
}

bool ToLeakyRelu(Rewriter& r, Op& op, Variable* x, std::optional<float> slope) {
  return slope && std::isfinite(*slope) && r.Replace(op, {"LeakyRelu", {x}, {{"alpha", *slope}}});
}

bool FuseLeakyRelu(Rewriter& r, Op& op) {
  if (!IsFusibleFloat(op.out()->dtype())) return false;
  if (op.Is("Max")) {
    if (op.inputs.size() != 2) return false;
    for (const auto& [x, leak] : BothOrders(op)) {
      const std::optional<float> slope = SlopeOf(r, leak, x);
      if (slope && *slope <= 1) return ToLeakyRelu(r, op, x, slope);
    }
    return false;
  }
  const Op* test = r.Producer(op.in(0));
  if (!test || !test->IsAnyOf({"Greater", "GreaterOrEqual", "Less", "LessOrEqual"})) return false;
  for (const size_t zero : {1, 0}) {
    if (ScalarOperand(*test, zero) != 0.0) continue;
    Variable* x = test->in(1 - zero);
    const bool if_positive = test->IsAnyOf({"Greater", "GreaterOrEqual"}) == (zero == 1);
    return op.in(if_positive ? 1 : 2) == x &&
           ToLeakyRelu(r, op, x, SlopeOf(r, op.in(if_positive ? 2 : 1), x));
  }
  return false;
}

// The sum that a Div divides `numerator` by, or a Mul does through its reciprocal.
const Variable* DivisorOf(const Rewriter& r, const Op& op, const Variable* numerator) {
  if (op.Is("Div")) return op.in(0) == numerator ? op.in(1) : nullptr;
  const Op* reciprocal = r.PrivateProducer(op.in(op.in(0) == numerator ? 1 : 0), "Reciprocal");
  return reciprocal != nullptr ? reciprocal->in(0) : nullptr;
}

bool FuseSoftmax(Rewriter& r, Op& op) {
  for (const Variable* powers : op.inputs) {
    const Op* exp = r.Producer(powers, "Exp");
    if (exp == nullptr || powers->users.size() != 2) continue;
    const std::optional<Reduction> sum =
        ReductionOf(r.PrivateProducer(DivisorOf(r, op, powers), "ReduceSum"));
    if (!sum || sum->input != powers || sum->axes.size() != 1) continue;
    Variable* x = exp->in(0);
    if (const Op* shift = r.Producer(x, "Sub")) {
      const std::optional<Reduction> most = ReductionOf(r.Producer(shift->in(1), "ReduceMax"));
      if (most && most->input == shift->in(0) && most->axes == sum->axes) x = most->input;
    }
    int64_t axis = sum->axes[0];
    if (r.opset() < kFirstOpsetWithOneSoftmaxAxis) {
      // The older op takes in all the axes that follow.
      if (axis != -1 || x->rank() < 1) return false;
      axis += x->rank();
    }
    return r.Replace(op, {"Softmax", {x}, {{"axis", axis}}});
  }
  return false;
}

}  // namespace

void AddActivationPatterns(Patterns& patterns) {
  patterns.insert(patterns.end(), {{.name = "gelu",
                                    .summary = "Fuses the Erf or Tanh formula into Gelu",
                                    .first_opset = 20,
                                    .roots = {"Mul", "Div"},
                                    .apply = FuseGelu,
                                    .waits = true},
                                   {.name = "leaky-relu",
                                    .summary = "Fuses a Where or Max of x and a*x into LeakyRelu",
                                    .roots = {"Where", "Max"},
                                    .apply = FuseLeakyRelu,
                                    .waits = true},
                                   {.name = "softmax",
                                    .summary = "Fuses an Exp over its sum into Softmax",
                                    .roots = {"Div", "Mul"},
                                    .apply = FuseSoftmax,
                                    .waits = true}});
}

}  // namespace clusterjit::rewrite
