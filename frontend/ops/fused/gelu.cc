// Gelu, its approximations, and their forms with a bias.

#include <string>

#include "frontend/ops/fused/support.h"
#include "frontend/ops/shared/numeric.h"
#include "frontend/ops/standard/standard_ops.h"

namespace clusterjit {
namespace {

absl::Status LowerGeluWithBias(OpContext& c) {
  Value x = c.input(0);
  ABSL_RETURN_IF_ERROR(RequireFloat(x, "the input"));
  if (const Value bias = c.input(1)) {
    ABSL_RETURN_IF_ERROR(RequireMinRank(x, 1, "the input"));
    ABSL_RETURN_IF_ERROR(RequireShape(bias, {x.dim(-1)}, "the bias"));
    x = x + bias;
  }
  const std::string form = c.node().op == "FastGelu" ? "tanh" : "none";
  ABSL_ASSIGN_OR_RETURN(const Value y, Apply(c, "Gelu", {x}, {{"approximate", form}}));
  return c.Return(y);
}

Dim GeluWithBiasFlops(const OpContext& c) { return PerOutputElement(c.input(1) ? 6 : 5)(c); }

absl::Status LowerQuickGelu(OpContext& c) {
  ABSL_RETURN_IF_ERROR(RequireFloat(c.input(0), "the input"));
  ABSL_ASSIGN_OR_RETURN(const Value y,
                        Apply(c, "Swish", {c.input(0)}, {{"alpha", c.Float("alpha", 1.702F)}}));
  return c.Return(y);
}

}  // namespace

void AddFusedGeluOps(OpTable& table) {
  const auto add = [&](const char* name, std::string_view inputs, std::string_view outputs) {
    table.Add({.name = name,
               .domain = kMicrosoftDomain,
               .signatures = {{.inputs = inputs, .outputs = outputs}},
               .lower = LowerGeluWithBias,
               .flops = GeluWithBiasFlops});
  };
  add("Gelu", "X:T", "Y:T");
  add("BiasGelu", "A:T B:T", "C:T");
  add("FastGelu", "X:T bias?:T", "Y:T");
  table.Add({.name = "QuickGelu",
             .domain = kMicrosoftDomain,
             .signatures = {{.inputs = "X:T", .outputs = "Y:T", .attributes = "alpha:float"}},
             .lower = LowerQuickGelu,
             .flops = PerOutputElement(4)});
}

}  // namespace clusterjit
