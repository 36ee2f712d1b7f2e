// Convolutions and matrix products that have absorbed an activation, a scale or transposes.

#include <algorithm>
#include <array>
#include <string>
#include <utility>
#include <vector>

#include "frontend/ops/fused/support.h"
#include "frontend/ops/shared/numeric.h"
#include "frontend/ops/shared/window.h"
#include "frontend/ops/standard/standard_ops.h"

namespace clusterjit {
namespace {

struct AbsorbedActivation {
  std::string_view name;
  std::array<const char*, 2> parameters = {};
};

constexpr AbsorbedActivation kAbsorbedActivations[] = {
    {"Celu", {"alpha"}},
    {"Clip", {"min", "max"}},
    {"Elu", {"alpha"}},
    {"HardSigmoid", {"alpha", "beta"}},
    {"HardSwish"},
    {"LeakyRelu", {"alpha"}},
    {"ParametricSoftplus", {"alpha", "beta"}},
    {"Relu"},
    {"ScaledTanh", {"alpha", "beta"}},
    {"Selu", {"alpha", "gamma"}},
    {"Sigmoid"},
    {"Softplus"},
    {"Softsign"},
    {"Tanh"},
    {"ThresholdedRelu", {"alpha"}},
};

// FusedConv lists the activation's parameters, and FusedGemm has an attribute for each.
absl::StatusOr<std::vector<float>> ActivationParameters(const OpContext& c,
                                                        const AbsorbedActivation& activation) {
  const size_t count = 2 - std::ranges::count(activation.parameters, nullptr);
  std::vector<float> values = c.Floats("activation_params");
  if (c.node().op == "FusedConv") {
    CLUSTERJIT_REQUIRE(count == 0 || values.size() == count, activation.name, " needs ", count,
                       " activation_params, not ", values.size());
    values.resize(count);
    return values;
  }
  for (size_t i = 0; i < count; ++i) {
    const std::string name = absl::StrCat("activation_", activation.parameters[i]);
    CLUSTERJIT_REQUIRE(c.Has(name), activation.name, " needs the attribute ", name);
    values.push_back(c.Float(name, 0));
  }
  return values;
}

absl::Status ReturnActivated(OpContext& c, Value x) {
  ABSL_RETURN_IF_ERROR(RequireFloat(x, "the input"));
  if (!c.Has("activation")) return c.Return(x);
  const std::string name = c.String("activation", "");
  const auto* activation =
      std::ranges::find(kAbsorbedActivations, std::string_view(name), &AbsorbedActivation::name);
  CLUSTERJIT_REQUIRE(activation != std::end(kAbsorbedActivations), "unknown activation '", name,
                     "'");
  ABSL_ASSIGN_OR_RETURN(const std::vector<float> values, ActivationParameters(c, *activation));
  if (name == "Clip") return c.Return(Minimum(Maximum(x, values[0]), values[1]));
  if (name == "ScaledTanh") return c.Return(Tanh(x * values[1]) * values[0]);
  if (name == "ParametricSoftplus") {
    ABSL_ASSIGN_OR_RETURN(const Value y, Apply(c, "Softplus", {x * values[1]}));
    return c.Return(y * values[0]);
  }
  Attributes attributes;
  for (size_t i = 0; i < values.size(); ++i) attributes[activation->parameters[i]] = values[i];
  ABSL_ASSIGN_OR_RETURN(const Value y, Apply(c, name, {x}, std::move(attributes)));
  return c.Return(y);
}

absl::Status LowerFusedConv(OpContext& c) {
  ABSL_ASSIGN_OR_RETURN(
      const Value y, Apply(c, "Conv", {c.input(0), c.input(1), c.input(2)}, c.node().attributes));
  ABSL_RETURN_IF_ERROR(RequireShape(c.input(3), y.shape(), "Z"));
  return ReturnActivated(c, c.input(3) ? y + c.input(3) : y);
}

absl::Status LowerFusedGemm(OpContext& c) {
  ABSL_ASSIGN_OR_RETURN(const Value y, Apply(c, "Gemm", c.inputs(), c.node().attributes));
  return ReturnActivated(c, y);
}

// Operand `name` of FusedMatMul as MatMul takes it. A vector is never transposed.
absl::StatusOr<Value> OrientOperand(const OpContext& c, Value x, std::string_view name) {
  Axes order = AxisRange(0, x.rank());
  if (const std::string attribute = absl::StrCat("transBatch", name); c.Int(attribute, 0) != 0) {
    CLUSTERJIT_REQUIRE(x.rank() >= 3 && c.input(0).rank() == c.input(1).rank(), attribute,
                       " needs operands of the same rank, 3 or more");
    std::rotate(order.begin(), order.begin() + 1, order.end() - 1);
  }
  if (c.Int(absl::StrCat("trans", name), 0) != 0 && x.rank() >= 2) {
    std::swap(order[x.rank() - 2], order[x.rank() - 1]);
  }
  return Transpose(x, order);
}

absl::Status LowerFusedMatMul(OpContext& c) {
  ABSL_RETURN_IF_ERROR(RequireFloat(c.input(0), "A"));
  ABSL_ASSIGN_OR_RETURN(const Value a, OrientOperand(c, c.input(0), "A"));
  ABSL_ASSIGN_OR_RETURN(const Value b, OrientOperand(c, c.input(1), "B"));
  return c.Return(Scaled(MatMul(a, b), c.Float("alpha", 1)));
}

Dim FusedMatMulFlops(const OpContext& c) {
  return PerOutputElement(2)(c) * OrientOperand(c, c.input(0), "A")->dim(-1);
}

}  // namespace

void AddFusedProductOps(OpTable& table) {
  const auto add = [&](const char* name, const OpSignature& signature, auto lower, auto flops) {
    table.Add({.name = name,
               .domain = kMicrosoftDomain,
               .kind = OpKind::kContraction,
               .signatures = {signature},
               .lower = lower,
               .flops = std::move(flops)});
  };
  add("FusedConv",
      {.inputs = "X:T W:T B?:T Z?:T",
       .outputs = "Y:T",
       .attributes = "activation:string activation_params:floats auto_pad:string dilations:ints "
                     "group:int kernel_shape:ints pads:ints strides:ints"},
      LowerFusedConv, ConvolutionFlops(1));
  add("FusedGemm",
      {.inputs = "A:T B:T C?:T",
       .outputs = "Y:T",
       .attributes = "activation:string activation_alpha:float activation_beta:float "
                     "activation_gamma:float alpha:float beta:float transA:int transB:int"},
      LowerFusedGemm, StandardOps().Find("", "Gemm")->flops);
  add("FusedMatMul",
      {.inputs = "A:T B:T",
       .outputs = "Y:T",
       .attributes = "alpha:float transA:int transB:int transBatchA:int transBatchB:int"},
      LowerFusedMatMul, FusedMatMulFlops);
  add("TransposeMatMul",
      {.inputs = "A:T B:T", .outputs = "Y:T", .attributes = "alpha:float transA:int transB:int"},
      LowerFusedMatMul, FusedMatMulFlops);
}

}  // namespace clusterjit
