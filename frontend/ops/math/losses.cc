#include "frontend/ops/families.h"
#include "frontend/ops/op_context.h"
#include "frontend/ops/shared/numeric.h"

namespace clusterjit {
namespace {

// The loss for `log_probabilities`, [N, C, others...]. Input 1 holds the classes, 2 their weights.
absl::Status ReturnLoss(OpContext& c, Value log_probabilities) {
  Builder& builder = c.builder();
  const int rank = log_probabilities.rank();
  const Dim classes = log_probabilities.dim(1);
  const Shape shape = Joined({log_probabilities.dim(0)}, DimRange(log_probabilities, 2, rank));
  ABSL_RETURN_IF_ERROR(RequireShape(c.input(1), shape, "the target"));
  ABSL_RETURN_IF_ERROR(RequireShape(c.input(2), {classes}, "the weights"));
  CLUSTERJIT_REQUIRE(IsInteger(c.input(1).dtype()), "the target must hold integers, not ",
                     DTypeName(c.input(1).dtype()));
  const std::string reduction = c.String("reduction", "mean");
  CLUSTERJIT_REQUIRE(reduction == "none" || reduction == "sum" || reduction == "mean",
                     "reduction must be none, sum or mean, not '", reduction, "'");

  const Value given = Convert(c.input(1), DType::kI64);
  const Value counted = c.Has("ignore_index")
                            ? Ne(given, builder.DimValue(c.Int("ignore_index", 0)))
                            : Filled(builder, DType::kBool, shape, 1);
  const Value target = CheckPosition(Select(counted, given, 0), classes);
  Value losses =
      -Gather(log_probabilities, shape, Joined({0, -1}, AxisRange(1, rank - 1)), {target});
  Value weights = Filled(builder, losses.dtype(), shape, 1);
  if (c.input(2)) {
    weights = Take(c.input(2), 0, target);
    losses = losses * weights;
  }
  losses = Select(counted, losses, 0);
  if (reduction == "none") return c.Return(losses);
  const auto total = [&](Value x) {
    return Reduce(x, prim::Reducer::kSum, AxisRange(0, rank - 1), false);
  };
  return c.Return(reduction == "sum" ? total(losses)
                                     : total(losses) / total(Select(counted, weights, 0)));
}

absl::Status LowerNegativeLogLikelihoodLoss(OpContext& c) {
  ABSL_RETURN_IF_ERROR(RequireMinRank(c.input(0), 2, "the input"));
  ABSL_RETURN_IF_ERROR(RequireFloat(c.input(0), "the input"));
  return ReturnLoss(c, c.input(0));
}

absl::Status LowerSoftmaxCrossEntropyLoss(OpContext& c) {
  ABSL_RETURN_IF_ERROR(RequireMinRank(c.input(0), 2, "the scores"));
  const Value log_probabilities = LogSoftmax(c.input(0), {1});
  c.SetOutput(1, log_probabilities);
  return ReturnLoss(c, log_probabilities);
}

Dim FlopsPerTarget(const OpContext& c) { return Product(c.input(1).shape()) * 2; }

}  // namespace

void AddLossOps(OpTable& table) {
  table.Add({.name = "NegativeLogLikelihoodLoss",
             .lower = LowerNegativeLogLikelihoodLoss,
             .flops = FlopsPerTarget});
  table.Add(
      {.name = "SoftmaxCrossEntropyLoss",
       .lower = LowerSoftmaxCrossEntropyLoss,
       .flops = [](const OpContext& c) { return PerInputElement(3)(c) + FlopsPerTarget(c); }});
}

}  // namespace clusterjit
