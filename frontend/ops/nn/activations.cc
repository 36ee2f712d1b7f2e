#include "frontend/ops/nn/activations.h"

#include <cmath>
#include <numbers>

#include "absl/strings/match.h"
#include "frontend/ops/families.h"
#include "frontend/ops/op_context.h"
#include "frontend/ops/shared/numeric.h"

namespace clusterjit {
namespace {

using prim::Op;

Value Expm1(Value x) { return Unary(Op::kExpm1, x); }

Value Elu(Value x, double alpha, double /*beta*/ = 0) {
  return Select(Lt(x, 0), Scaled(Expm1(x), alpha), x);
}

Value HardSigmoid(Value x, double alpha, double beta) {
  return Minimum(Maximum(x * alpha + beta, 0), 1);
}

// Written so that the exponential cannot overflow.
Value Softplus(Value x) { return Maximum(x, 0) + Unary(Op::kLog1p, Exp(-Abs(x))); }

constexpr Activation kActivations[] = {
    {"Affine", 2, 1, 0, [](Value x, double alpha, double beta) { return x * alpha + beta; }},
    {"Elu", 1, 1, 0, Elu},
    {"HardSigmoid", 2, 0.2F, 0.5F, HardSigmoid},
    {"LeakyRelu", 1, 0.01F, 0,
     [](Value x, double alpha, double) { return Select(Lt(x, 0), x * alpha, x); }},
    {"Relu", 0, 0, 0, [](Value x, double, double) { return Maximum(x, 0); }},
    {"ScaledTanh", 2, 1, 1,
     [](Value x, double alpha, double beta) { return Tanh(x * beta) * alpha; }},
    {"Sigmoid", 0, 0, 0, [](Value x, double, double) { return Logistic(x); }},
    {"Softplus", 0, 0, 0, [](Value x, double, double) { return Softplus(x); }},
    {"Softsign", 0, 0, 0, [](Value x, double, double) { return x / (1 + Abs(x)); }},
    {"Tanh", 0, 0, 0, [](Value x, double, double) { return Tanh(x); }},
    {"ThresholdedRelu", 1, 1, 0,
     [](Value x, double alpha, double) { return Select(Gt(x, alpha), x, 0); }},
};

absl::Status LowerActivation(OpContext& c) {
  Activation activation = *FindActivation(c.node().op);
  activation.alpha = c.Float("alpha", activation.alpha);
  activation.beta = c.Float("beta", activation.beta);
  if (c.node().op != "Relu") ABSL_RETURN_IF_ERROR(RequireFloat(c.input(0), "the input"));
  return c.Return(activation(c.input(0)));
}

absl::Status LowerCelu(OpContext& c) {
  const Value x = c.input(0);
  const double alpha = c.Float("alpha", 1);
  CLUSTERJIT_REQUIRE(alpha != 0, "alpha must not be 0");
  return c.Return(Select(Lt(x, 0), Expm1(x / alpha) * alpha, x));
}

absl::StatusOr<Value> GeluOfInput(const OpContext& c) {
  const Value x = c.input(0);
  const std::string approximate = c.String("approximate", "none");
  if (approximate == "none") return x * 0.5 * (1 + Unary(Op::kErf, x * (std::numbers::sqrt2 / 2)));
  CLUSTERJIT_REQUIRE(approximate == "tanh", "approximate must be none or tanh, not '", approximate,
                     "'");
  // (1 + tanh(u)) / 2 is the logistic function of 2u, which does not cancel for negative u.
  constexpr double kSlope = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return x * Logistic(x * (x * x * (kSlope * 0.044715) + kSlope));
}

absl::Status LowerHardSwish(OpContext& c) {
  ABSL_RETURN_IF_ERROR(RequireFloat(c.input(0), "the input"));
  return c.Return(c.input(0) * HardSigmoid(c.input(0), 1.0 / 6, 0.5));
}

absl::Status LowerMish(OpContext& c) { return c.Return(c.input(0) * Tanh(Softplus(c.input(0)))); }

absl::Status LowerSelu(OpContext& c) {
  const bool rounded = c.opset() < 6;
  const double alpha = c.Float("alpha", rounded ? 1.6732F : 1.67326319217681884765625F);
  const double gamma = c.Float("gamma", rounded ? 1.0507F : 1.05070102214813232421875F);
  return c.Return(Elu(c.input(0), alpha) * gamma);
}

absl::Status LowerShrink(OpContext& c) {
  const Value real = AsReal(c.input(0));
  const double threshold = c.Float("lambd", 0.5F);
  const double bias = c.Float("bias", 0);
  // No float holds every int64.
  const bool stays_whole = IsInteger(c.input(0).dtype()) && ByteSize(c.input(0).dtype()) == 8 &&
                           bias >= 0 && bias <= INT32_MAX && bias == std::floor(bias);
  const Value x = stays_whole ? c.input(0) : real;
  const Value y = Select(Lt(real, -threshold), x + bias, Select(Gt(real, threshold), x - bias, 0));
  return c.Return(Convert(y, c.input(0).dtype()));
}

absl::StatusOr<Value> SwishOfInput(const OpContext& c) {
  return c.input(0) * Logistic(Scaled(c.input(0), c.Float("alpha", 1)));
}

// The activation of the first input, times the second if the op has one.
template <absl::StatusOr<Value> (*kActivate)(const OpContext&)>
absl::Status LowerGate(OpContext& c) {
  ABSL_RETURN_IF_ERROR(RequireShape(c.input(1), c.input(0).shape(), "B"));
  ABSL_ASSIGN_OR_RETURN(const Value gate, kActivate(c));
  return c.Return(c.input(1) ? gate * c.input(1) : gate);
}

}  // namespace

const Activation* FindActivation(std::string_view name) {
  for (const Activation& activation : kActivations) {
    if (absl::EqualsIgnoreCase(activation.name, name)) return &activation;
  }
  return nullptr;
}

void AddActivationOps(OpTable& table) {
  for (const char* name : {"Elu", "HardSigmoid", "LeakyRelu", "Relu", "Softplus", "Softsign"}) {
    table.Add({.name = name, .lower = LowerActivation, .flops = PerOutputElement(1)});
  }
  // ONNX Runtime admits it before opset 10.
  table.Add({.name = "ThresholdedRelu",
             .signatures = {{1, "X:T", "Y:T", "alpha:float"}},
             .lower = LowerActivation,
             .flops = PerOutputElement(1)});
  table.Add({.name = "Sigmoid", .lower = LowerActivation, .flops = PerOutputElement(3)});
  table.Add({.name = "Celu", .lower = LowerCelu, .flops = PerOutputElement(1)});
  table.Add({.name = "Gelu", .lower = LowerGate<GeluOfInput>, .flops = PerOutputElement(5)});
  table.Add({.name = "HardSwish", .lower = LowerHardSwish, .flops = PerOutputElement(2)});
  table.Add({.name = "Mish", .lower = LowerMish, .flops = PerOutputElement(3)});
  table.Add({.name = "Selu", .lower = LowerSelu, .flops = PerOutputElement(1)});
  table.Add({.name = "Shrink", .lower = LowerShrink, .flops = PerOutputElement(1)});
  table.Add({.name = "Swish", .lower = LowerGate<SwishOfInput>, .flops = PerOutputElement(4)});
  table.Add({.name = "GeGLU",
             .signatures = {{29, "A:T B:T", "Y:T", "approximate:string"}},
             .lower = LowerGate<GeluOfInput>,
             .flops = PerOutputElement(6)});
  table.Add({.name = "SwiGLU",
             .signatures = {{28, "A:T B:T", "Y:T", "alpha:float"}},
             .lower = LowerGate<SwishOfInput>,
             .flops = PerOutputElement(5)});
}

}  // namespace clusterjit
