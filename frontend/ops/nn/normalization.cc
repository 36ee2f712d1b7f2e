#include "frontend/ops/families.h"
#include "frontend/ops/op_context.h"
#include "frontend/ops/shared/casts.h"
#include "frontend/ops/shared/numeric.h"

namespace clusterjit {
namespace {

// All in the reduced shape, except `centered`.
struct Moments {
  Value mean;
  Value centered;
  Value variance;
};

Moments MomentsOver(Value x, const Axes& axes) {
  const Value mean = MeanOver(x, axes);
  const Value centered = x - mean;
  return {mean, centered, MeanOver(centered * centered, axes)};
}

Value InverseDeviation(const OpContext& c, Value variance) {
  return 1 / Sqrt(variance + c.Float("epsilon", 1e-5F));
}

// `x` in the type of its statistics: its own, float32 or `stash_type`, whichever is widest.
Value Stashed(const OpContext& c, Value x) {
  const bool in_double = DTypeFromOnnx(c.Int("stash_type", 1)) == DType::kF64;
  return in_double ? Convert(x, DType::kF64) : Widen(x);
}

Value Standardize(const OpContext& c, Value x, const Axes& axes) {
  const Moments moments = MomentsOver(Stashed(c, x), axes);
  return Convert(moments.centered * InverseDeviation(c, moments.variance), x.dtype());
}

// Applies inputs 1 and 2, which hold a scale and a bias for each position along axis 1.
absl::StatusOr<Value> ScaleChannels(const OpContext& c, Value x) {
  ABSL_RETURN_IF_ERROR(RequireShape(c.input(1), {x.dim(1)}, "the scale"));
  ABSL_RETURN_IF_ERROR(RequireShape(c.input(2), {x.dim(1)}, "the bias"));
  return x * AlignAt(c.input(1), 1, x.rank()) + AlignAt(c.input(2), 1, x.rank());
}

absl::Status LowerBatchNormalization(OpContext& c) {
  Value x = Widen(c.input(0));
  ABSL_RETURN_IF_ERROR(RequireMinRank(x, 1, "X"));
  if (x.rank() == 1) x = AlignAt(x, 0, 2);
  // With `spatial` off, which opset 9 dropped, each activation has statistics of its own.
  const int64_t statistics_end = c.Int("spatial", 1) != 0 ? 2 : x.rank();
  const Shape statistics = DimRange(x, 1, statistics_end);
  Value vectors[4];
  for (int i = 0; const char* name : {"scale", "B", "the mean", "the variance"}) {
    ABSL_RETURN_IF_ERROR(RequireShape(c.input(i + 1), statistics, name));
    vectors[i] = Convert(c.input(i + 1), x.dtype());
    ++i;
  }
  const auto& [gain, bias, mean, variance] = vectors;
  const auto aligned = [&](Value vector) { return AlignAt(vector, 1, x.rank()); };

  Value y;
  const bool wants_statistics = c.wants_output(1) || c.wants_output(2);
  if (c.opset() >= 14 ? c.Int("training_mode", 0) != 0 : wants_statistics) {
    const Moments batch = MomentsOver(x, Joined({0}, AxisRange(statistics_end, x.rank())));
    y = batch.centered * (aligned(gain) * InverseDeviation(c, batch.variance)) + aligned(bias);
    const double momentum = c.Float("momentum", 0.9F);
    for (int i = 0; i < 2; ++i) {
      const Value current = Reshape(i == 0 ? batch.mean : batch.variance, statistics);
      const DType dtype = c.input(3 + i).dtype();
      c.SetOutput(1 + i, Convert(vectors[2 + i] * momentum + current * (1 - momentum), dtype));
      c.SetOutput(3 + i, Convert(current, dtype));
    }
  } else {
    CLUSTERJIT_REQUIRE(!wants_statistics, "running statistics need training_mode");
    const Value scale = gain * InverseDeviation(c, variance);
    y = x * aligned(scale) + aligned(bias - mean * scale);
  }
  return c.Return(Reshape(Convert(y, c.input(0).dtype()), c.input(0).shape()));
}

absl::Status LowerInstanceNormalization(OpContext& c) {
  const Value x = c.input(0);
  ABSL_RETURN_IF_ERROR(RequireMinRank(x, 2, "the input"));
  ABSL_ASSIGN_OR_RETURN(const Value y, ScaleChannels(c, Standardize(c, x, AxisRange(2, x.rank()))));
  return c.Return(y);
}

absl::Status LowerGroupNormalization(OpContext& c) {
  const Value x = c.input(0);
  ABSL_RETURN_IF_ERROR(RequireMinRank(x, 2, "X"));
  const int64_t groups = c.Int("num_groups", 0);
  CLUSTERJIT_REQUIRE(groups > 0 && c.env().ExpectEqual(Mod(x.dim(1), groups), 0), "num_groups is ",
                     groups, ", which does not divide the ", x.dim(1), " channels");
  const Value grouped =
      Reshape(x, Joined({x.dim(0), groups, FloorDiv(x.dim(1), groups)}, DimRange(x, 2, x.rank())));
  const Value standard = Standardize(c, grouped, AxisRange(2, grouped.rank()));
  // Before opset 21 there was a scale for each group, not for each channel.
  ABSL_ASSIGN_OR_RETURN(const Value y,
                        ScaleChannels(c, c.opset() < 21 ? standard : Reshape(standard, x.shape())));
  return c.Return(Reshape(y, x.shape()));
}

absl::StatusOr<Axes> TrailingAxes(const OpContext& c) {
  const int rank = c.input(0).rank();
  ABSL_ASSIGN_OR_RETURN(const int64_t axis, NormalizeAxis(c.Int("axis", -1), rank));
  return AxisRange(axis, rank);
}

absl::Status LowerLayerNormalization(OpContext& c) {
  const Value x = Widen(c.input(0));
  ABSL_ASSIGN_OR_RETURN(const Axes axes, TrailingAxes(c));
  ABSL_ASSIGN_OR_RETURN(const DType stash, ElementType(c.Int("stash_type", 1), "stash_type"));
  const Moments moments = MomentsOver(Stashed(c, x), axes);
  const Value inverse = InverseDeviation(c, moments.variance);
  // In the version that ONNX Runtime has before opset 17, the result has the scale's type.
  const Value like = c.input(c.opset() < 17 ? 1 : 0);
  Value y = Convert(moments.centered * inverse, Widen(like).dtype()) *
            BroadcastTo(Widen(c.input(1)), x.shape());
  if (c.input(2)) y = y + BroadcastTo(Widen(c.input(2)), x.shape());
  c.SetOutput(1, Convert(moments.mean, stash));
  c.SetOutput(2, Convert(inverse, stash));
  return c.Return(Convert(y, like.dtype()));
}

absl::Status LowerRmsNormalization(OpContext& c) {
  const Value x = Stashed(c, c.input(0));
  const Value scale = Widen(c.input(1));
  ABSL_ASSIGN_OR_RETURN(const Axes axes, TrailingAxes(c));
  const Value normal = Convert(x * InverseDeviation(c, MeanOver(x * x, axes)), scale.dtype());
  return c.Return(Convert(normal * BroadcastTo(scale, x.shape()), c.input(1).dtype()));
}

// Before opset 9 the op is ONNX Runtime's, which has flags in place of `axes`, and no epsilon.
absl::Status LowerMeanVarianceNormalization(OpContext& c) {
  const Value x = c.input(0);
  Axes usual = c.Int("across_channels", 0) != 0 ? Axes{0, 1, 2, 3} : Axes{0, 2, 3};
  std::erase_if(usual, [&](int64_t axis) { return axis >= x.rank(); });
  ABSL_ASSIGN_OR_RETURN(Axes axes, NormalizeAxes(c.Ints("axes", usual), x.rank()));
  std::ranges::sort(axes);
  const Moments moments = MomentsOver(x, axes.empty() ? AxisRange(0, x.rank()) : axes);
  if (c.Int("normalize_variance", 1) == 0) return c.Return(moments.centered);
  const double epsilon = c.Float("epsilon", c.opset() < 9 ? 0 : 1e-9F);
  return c.Return(moments.centered * (1 / (Sqrt(moments.variance) + epsilon)));
}

absl::Status LowerLpNormalization(OpContext& c) {
  const Value x = c.input(0);
  ABSL_RETURN_IF_ERROR(RequireFloat(x, "the input"));
  ABSL_ASSIGN_OR_RETURN(const int64_t axis, NormalizeAxis(c.Int("axis", -1), x.rank()));
  const int64_t p = c.Int("p", 2);
  CLUSTERJIT_REQUIRE(p == 1 || p == 2, "p must be 1 or 2, not ", p);
  const Value norm = p == 1 ? SumOver(Abs(x), {axis}) : Sqrt(SumOver(x * x, {axis}));
  return c.Return(x / Select(Eq(norm, 0), kInfinity, norm));
}

absl::Status LowerLrn(OpContext& c) {
  const Value x = c.input(0);
  ABSL_RETURN_IF_ERROR(RequireMinRank(x, 2, "X"));
  ABSL_RETURN_IF_ERROR(RequireFloat(x, "X"));
  const int64_t size = c.Int("size", 0);
  CLUSTERJIT_REQUIRE(size > 0, "size must be positive, not ", size);
  // The channels become a spatial axis to pool over. A window need not reach past all of them.
  const Dim channels = x.dim(1);
  const Dim rest = Product(DimRange(x, 2, x.rank()));
  const int64_t reach = channels.is_constant() ? channels.constant() : size;
  const int64_t before = std::min((size - 1) / 2, reach);
  const Window window{.size = {before + 1 + std::min(size / 2, reach), 1},
                      .strides = {1, 1},
                      .dilations = {1, 1},
                      .padding_before = {before, 0},
                      .output = {channels, rest}};
  const Value squares = Reshape(x * x, {x.dim(0), 1, channels, rest});
  const Value sums = Reshape(ReduceWindow(squares, prim::Reducer::kSum, window), x.shape());
  const double alpha = c.Float("alpha", 1e-4F);
  const Value base = sums * (alpha / static_cast<double>(size)) + c.Float("bias", 1);
  const double beta = c.Float("beta", 0.75F);
  // The usual exponent needs only square roots.
  return c.Return(
      x / (beta == 0.75 ? Sqrt(base) * Sqrt(Sqrt(base)) : Binary(prim::Op::kPow, base, beta)));
}

}  // namespace

void AddNormalizationOps(OpTable& table) {
  // The inputs or outputs of these three may differ in type.
  table.Add({.name = "BatchNormalization",
             .lower = LowerBatchNormalization,
             .flops = PerOutputElement(2),
             .keeps_half = true});
  table.Add({.name = "LayerNormalization",
             .signatures = {{1, "X:T Scale:V B?:V", "Y:V Mean?:U InvStdDev?:U",
                             "axis:int epsilon:float stash_type:int"}},
             .lower = LowerLayerNormalization,
             .flops = PerOutputElement(6),
             .keeps_half = true});
  table.Add({.name = "RMSNormalization",
             .lower = LowerRmsNormalization,
             .flops = PerOutputElement(4),
             .keeps_half = true});

  table.Add({.name = "GroupNormalization",
             .lower = LowerGroupNormalization,
             .flops = PerOutputElement(6)});
  table.Add({.name = "InstanceNormalization",
             .lower = LowerInstanceNormalization,
             .flops = PerOutputElement(6)});
  table.Add(
      {.name = "LpNormalization", .lower = LowerLpNormalization, .flops = PerOutputElement(3)});
  table.Add({.name = "LRN", .lower = LowerLrn, .flops = [](const OpContext& c) {
               return PerOutputElement(1)(c) * (Dim(c.Int("size", 0)) + 4);
             }});
  table.Add(
      {.name = "MeanVarianceNormalization",
       .signatures = {{1, "input:T", "output:T", "across_channels:int normalize_variance:int"},
                      {29, "X:T", "Y:T", "axes:ints epsilon:float"}},
       .lower = LowerMeanVarianceNormalization,
       .flops = PerOutputElement(4)});
}

}  // namespace clusterjit
