// Layer normalisation without the mean, after a residual sum, and after a sum of embeddings.

#include <vector>

#include "frontend/ops/fused/support.h"
#include "frontend/ops/shared/numeric.h"
#include "frontend/ops/standard/standard_ops.h"

namespace clusterjit {
namespace {

constexpr float kBertEpsilon = 1e-12F;

// The statistic that RMSNormalization scales by, but does not return.
Value InverseRootMeanSquare(Value x, int64_t axis, float epsilon) {
  return Convert(1 / Sqrt(MeanOver(x * x, AxisRange(axis, x.rank())) + epsilon), DType::kF32);
}

absl::Status LowerSimplifiedLayerNormalization(OpContext& c) {
  const Value x = c.input(0);
  ABSL_RETURN_IF_ERROR(RequireFloat(x, "X"));
  ABSL_RETURN_IF_ERROR(RequireFloat(c.input(1), "scale"));
  ABSL_ASSIGN_OR_RETURN(const int64_t axis, NormalizeAxis(c.Int("axis", -1), x.rank()));
  ABSL_ASSIGN_OR_RETURN(const Value y,
                        Apply(c, "RMSNormalization", c.inputs(), c.node().attributes));
  c.SetOutput(1, InverseRootMeanSquare(Widen(x), axis, c.Float("epsilon", 1e-5F)));
  return c.Return(y);
}

absl::Status LowerSkipNormalization(OpContext& c) {
  const bool is_simplified = c.node().op == "SkipSimplifiedLayerNormalization";
  const Value x = Widen(c.input(0));
  const Value gamma = Widen(c.input(2));
  const Value beta = is_simplified ? Value() : Widen(c.input(3));
  const Value bias = Widen(c.input(is_simplified ? 3 : 4));
  ABSL_RETURN_IF_ERROR(RequireFloat(x, "input"));
  ABSL_RETURN_IF_ERROR(RequireMinRank(x, 1, "input"));
  ABSL_RETURN_IF_ERROR(RequireShape(gamma, {x.dim(-1)}, "gamma"));
  ABSL_RETURN_IF_ERROR(RequireShape(beta, {x.dim(-1)}, "beta"));
  ABSL_RETURN_IF_ERROR(RequireShape(bias, {x.dim(-1)}, "bias"));
  Value sum = x + BroadcastTo(Widen(c.input(1)), x.shape());
  if (bias) sum = sum + bias;

  const float epsilon = c.Float("epsilon", kBertEpsilon);
  std::vector<Value> results;  // The output, the mean and the inverse deviation.
  if (is_simplified) {
    ABSL_ASSIGN_OR_RETURN(const Value y,
                          Apply(c, "RMSNormalization", {sum, gamma}, {{"epsilon", epsilon}}));
    const Value inverse = InverseRootMeanSquare(sum, x.rank() - 1, epsilon);
    results = {y, Filled(c.builder(), DType::kF32, inverse.shape(), 0), inverse};
  } else {
    ABSL_ASSIGN_OR_RETURN(results, ApplyForOutputs(c, "LayerNormalization", 3, {sum, gamma, beta},
                                                   {{"epsilon", epsilon}}));
  }
  c.SetOutput(1, results[1]);
  c.SetOutput(2, results[2]);
  c.SetOutput(3, Convert(sum, c.input(0).dtype()));
  return c.Return(Convert(results[0], c.input(0).dtype()));
}

// Inputs 2 to 6 of the embedding ops, or `rows` of them, as floats. The quantised op has a scale
// and a zero point for each, six and eleven inputs later.
absl::StatusOr<Value> EmbeddingParameter(OpContext& c, int position, Value rows) {
  if (c.node().op == "EmbedLayerNormalization") return rows;
  CLUSTERJIT_REQUIRE(c.input(position + 6) && c.input(position + 11),
                     "segment_embedding needs its scale and zero point");
  ABSL_ASSIGN_OR_RETURN(const Value scale, ReadScalar(c.input(position + 6), "scale"));
  ABSL_ASSIGN_OR_RETURN(const Value zero_point, ReadScalar(c.input(position + 11), "zero_point"));
  return Apply(c, "DequantizeLinear", {rows, scale, zero_point});
}

absl::StatusOr<Value> LookUpEmbedding(OpContext& c, int position, std::string_view name,
                                      Value ids) {
  const Value table = c.input(position);
  ABSL_RETURN_IF_ERROR(RequireRank(table, 2, name));
  ABSL_RETURN_IF_ERROR(RequireShape(table, {table.dim(0), c.input(2).dim(1)}, name));
  ABSL_ASSIGN_OR_RETURN(ids, AsWholeNumbers(ids, absl::StrCat("the ids for ", name)));
  return EmbeddingParameter(c, position, Take(table, 0, CheckPosition(ids, table.dim(0))));
}

absl::StatusOr<Value> SumOfEmbeddings(OpContext& c) {
  const Value ids = c.input(0);
  ABSL_RETURN_IF_ERROR(RequireRank(ids, 2, "input_ids"));
  ABSL_RETURN_IF_ERROR(RequireShape(c.input(1), ids.shape(), "segment_ids"));
  CLUSTERJIT_REQUIRE(!c.input(1) == !c.input(4),
                     "segment_ids and segment_embedding must be given together");
  const bool has_positions = c.node().op == "EmbedLayerNormalization" && c.input(8);
  const Value positions = has_positions ? c.input(8) : Positions(c.builder(), ids.dim(1));
  ABSL_ASSIGN_OR_RETURN(const Value words, LookUpEmbedding(c, 2, "word_embedding", ids));
  ABSL_ASSIGN_OR_RETURN(const Value places, LookUpEmbedding(c, 3, "position_embedding", positions));
  const Value sum = words + BroadcastTo(places, words.shape());
  if (!c.input(1)) return sum;
  ABSL_ASSIGN_OR_RETURN(const Value segments,
                        LookUpEmbedding(c, 4, "segment_embedding", c.input(1)));
  return sum + segments;
}

absl::Status LowerEmbedLayerNormalization(OpContext& c) {
  ABSL_ASSIGN_OR_RETURN(const Value sum, SumOfEmbeddings(c));
  ABSL_RETURN_IF_ERROR(RequireFloat(sum, "word_embedding"));
  ABSL_RETURN_IF_ERROR(RequireShape(c.input(5), {sum.dim(2)}, "gamma"));
  ABSL_RETURN_IF_ERROR(RequireShape(c.input(6), {sum.dim(2)}, "beta"));
  ABSL_ASSIGN_OR_RETURN(const Value gamma, EmbeddingParameter(c, 5, c.input(5)));
  ABSL_ASSIGN_OR_RETURN(const Value beta, EmbeddingParameter(c, 6, c.input(6)));
  ABSL_ASSIGN_OR_RETURN(const Value y, Apply(c, "LayerNormalization", {sum, gamma, beta},
                                             {{"epsilon", c.Float("epsilon", kBertEpsilon)}}));
  const Value mask = c.input(7);
  ABSL_RETURN_IF_ERROR(RequireShape(mask, c.input(0).shape(), "mask"));
  c.SetOutput(1, mask ? Reduce(Convert(Eq(mask, 1), DType::kI32), prim::Reducer::kSum, {1}, false)
                      : Filled(c.builder(), DType::kI32, {sum.dim(0)}, 0));
  c.SetOutput(2, sum);
  return c.Return(y);
}

}  // namespace

void AddFusedNormalizationOps(OpTable& table) {
  // The statistics of these three are float32, whatever the input is.
  table.Add({.name = "SimplifiedLayerNormalization",
             .signatures = {{.inputs = "X:T scale:V",
                             .outputs = "Y:V inv_std_var?:float32",
                             .attributes = "axis:int epsilon:float stash_type:int"}},
             .lower = LowerSimplifiedLayerNormalization,
             .flops = PerOutputElement(4),
             .keeps_half = true});
  const auto add_skip = [&](const char* name, std::string_view inputs, int64_t flops) {
    table.Add({.name = name,
               .domain = kMicrosoftDomain,
               .signatures = {{.inputs = inputs,
                               .outputs = "output:T mean?:float32 inv_std_var?:float32 "
                                          "input_skip_bias_sum?:T",
                               .attributes = "epsilon:float"}},
               .lower = LowerSkipNormalization,
               .flops = PerOutputElement(flops),
               .keeps_half = true});
  };
  add_skip("SkipLayerNormalization", "input:T skip:T gamma:T beta?:T bias?:T", 7);
  add_skip("SkipSimplifiedLayerNormalization", "input:T skip:T gamma:T bias?:T", 5);

  table.Add({.name = "EmbedLayerNormalization",
             .domain = kMicrosoftDomain,
             .signatures = {{.inputs = "input_ids:int32 segment_ids?:int32 word_embedding:T "
                                       "position_embedding:T segment_embedding?:T gamma:T beta:T "
                                       "mask?:int32 position_ids?:int32",
                             .outputs = "output:T mask_index?:int32 embedding_sum?:T",
                             .attributes = "epsilon:float mask_index_type:int"}},
             .lower = LowerEmbedLayerNormalization,
             .flops = PerOutputElement(8)});
  table.Add(
      {.name = "QEmbedLayerNormalization",
       .domain = kMicrosoftDomain,
       .signatures =
           {{.inputs = "input_ids:int32 segment_ids?:int32 word_embedding_quant:Q "
                       "position_embedding_quant:Q segment_embedding?:Q gamma_quant:Q beta_quant:Q "
                       "mask?:int32 word_embedding_scale:T position_embedding_scale:T "
                       "segment_embedding_scale?:T gamma_scale:T beta_scale:T "
                       "word_embedding_zero_point:Q position_embedding_zero_point:Q "
                       "segment_embedding_zero_point?:Q gamma_zero_point:Q beta_zero_point:Q",
             .outputs = "layernorm_out:T mask_index_out:int32",
             .attributes = "epsilon:float"}},
       .lower = LowerEmbedLayerNormalization,
       .flops = PerOutputElement(14)});
}

}  // namespace clusterjit
