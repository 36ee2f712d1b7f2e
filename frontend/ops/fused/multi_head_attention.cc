// MultiHeadAttention, and Attention and QAttention, which first project their one input.

#include <algorithm>
#include <array>
#include <limits>
#include <optional>
#include <vector>

#include "frontend/ops/fused/support.h"
#include "frontend/ops/shared/attention_core.h"
#include "frontend/ops/shared/numeric.h"
#include "frontend/ops/standard/standard_ops.h"

namespace clusterjit {
namespace {

// What the three ops have in common. All but the first three are optional.
struct MultiHeadInputs {
  Value query;  // By heads, as are the next four.
  Value key;
  Value value;
  Value past_key;
  Value past_value;
  Value past_length;  // Makes the past a buffer of which only so many rows are in use.
  Value beams;        // For each row of that buffer, the beam that holds it.
  Value mask;
  Value attention_bias;
};

struct MultiHeadResults {
  Value output;
  Value present_key;
  Value present_value;
  Value scores;
};

// Which keys `mask` lets through, to broadcast to the scores' `shape`. Absent for all of them.
absl::StatusOr<Value> UnmaskedKeys(Value mask, const Shape& shape) {
  ABSL_ASSIGN_OR_RETURN(mask, AsWholeNumbers(mask, "the mask"));
  ShapeEnv& env = mask.builder().env();
  const Dim &batch = shape[0], &queries = shape[2], &keys = shape[3];
  CLUSTERJIT_REQUIRE(mask.rank() >= 1 && mask.rank() <= 3,
                     "the mask must have rank 1, 2 or 3, but has shape ", ToString(mask.shape()));
  if (mask.rank() == 3) {
    ABSL_RETURN_IF_ERROR(RequireShape(mask, {batch, queries, keys}, "the mask"));
    return Reshape(Gt(mask, 0), {batch, 1, queries, keys});
  }
  if (mask.rank() == 2) {
    // One flag for all of a query's keys cannot favour any.
    if (!env.ExpectEqual(mask.dim(1), keys) && env.Equal(mask.dim(1), 1)) return Value();
    ABSL_RETURN_IF_ERROR(RequireShape(mask, {batch, keys}, "the mask"));
    return Reshape(Gt(mask, 0), {batch, 1, 1, keys});
  }
  // Each sequence's end comes first. Then come its start, or offsets that only GPUs use.
  const bool has_more = !env.ExpectEqual(mask.dim(0), batch);
  const bool has_starts = has_more && env.Equal(mask.dim(0), batch * 2);
  CLUSTERJIT_REQUIRE(!has_more || has_starts || env.Equal(mask.dim(0), batch * 3 + 2), "a mask of ",
                     mask.dim(0), " lengths does not suit a batch of ", batch);
  const Value key = Positions(mask.builder(), keys, 3, 4);
  const auto bounds = [&](const Dim& first) {
    return AlignAt(SliceAxis(mask, 0, first, batch), 0, 4);
  };
  return has_starts ? And(Lt(key, bounds(0)), Ge(key, bounds(batch))) : Lt(key, bounds(0));
}

// All that is added to the scores. It is finite unless attention_bias is not, so a query whose keys
// are all masked still attends to them.
absl::StatusOr<Value> MultiHeadBias(const OpContext& c, const MultiHeadInputs& in,
                                    const Dim& past) {
  Builder& builder = c.builder();
  const Dim queries = in.query.dim(2);
  const Shape shape = {in.query.dim(0), in.query.dim(1), queries, past + in.key.dim(2)};
  const Value zero = builder.Scalar(in.query.dtype(), 0);
  Value bias;
  if (in.mask) {
    ABSL_ASSIGN_OR_RETURN(const Value unmasked, UnmaskedKeys(in.mask, shape));
    if (unmasked) bias = Select(unmasked, zero, c.Float("mask_filter_value", -10000));
  }
  if (c.Int("unidirectional", 0) == 1) {
    const Value query = Positions(builder, queries, 2, 4);
    Value is_earlier = Le(Positions(builder, shape[3], 3, 4), query + builder.DimValue(past));
    // The last query sees every key, even if there are more new keys than queries.
    if (in.key.dim(2) != queries) {
      is_earlier = Or(is_earlier, Eq(query, builder.DimValue(queries - 1)));
    }
    bias = Select(is_earlier, bias ? bias : zero, std::numeric_limits<float>::lowest());
  }
  if (!in.attention_bias) return bias;
  ABSL_RETURN_IF_ERROR(RequireRank(in.attention_bias, 4, "attention_bias"));
  return bias ? bias + in.attention_bias : in.attention_bias;
}

// The first `length` rows of `past`, each from the beam of the same batch entry that `beams` names.
absl::StatusOr<Value> RowsOfBeams(Value past, const Dim& length, Value beams) {
  Builder& builder = past.builder();
  ABSL_RETURN_IF_ERROR(RequireRank(beams, 3, "cache_indirection"));
  const Dim entries = beams.dim(0), width = beams.dim(1);
  CLUSTERJIT_REQUIRE(builder.env().ExpectEqual(entries * width, past.dim(0)) &&
                         ExpectWithin(builder.env(), length, beams.dim(2)),
                     "cache_indirection of shape ", ToString(beams.shape()),
                     " does not suit a past of shape ", ToString(past.shape()));
  ABSL_ASSIGN_OR_RETURN(beams, AsWholeNumbers(beams, "cache_indirection"));
  const Value sources = CheckPosition(SliceAxis(beams, 2, 0, length), width) +
                        Positions(builder, entries, 0, 3) * builder.DimValue(width);
  return Gather(past, {past.dim(0), past.dim(1), length, past.dim(3)}, {-1, 1, 2, 3},
                {Reshape(sources, {past.dim(0), 1, length, 1})});
}

struct ExtendedPast {
  Value attended;
  Value present;
};

absl::StatusOr<ExtendedPast> ExtendPast(const MultiHeadInputs& in, Value past, Value fresh,
                                        std::string_view name) {
  if (!past || !in.past_length) {
    ABSL_ASSIGN_OR_RETURN(const Value joined, AppendToPast(past, fresh, name));
    return ExtendedPast{joined, joined};
  }
  ShapeEnv& env = past.builder().env();
  ABSL_RETURN_IF_ERROR(CheckPast(past, fresh, name));
  ABSL_ASSIGN_OR_RETURN(const Dim length, OnlyDim(in.past_length, "past_sequence_length"));
  const Dim end = length + fresh.dim(2);
  CLUSTERJIT_REQUIRE(ExpectWithin(env, 0, length) && ExpectWithin(env, length, past.dim(2)) &&
                         ExpectWithin(env, end, past.dim(2)),
                     "past_sequence_length is ", length, ", but ", name, " has ", past.dim(2),
                     " rows and must take ", fresh.dim(2), " more");
  Value earlier = SliceAxis(past, 2, 0, length);
  const Value present = Concat({earlier, fresh, SliceAxis(past, 2, end, past.dim(2) - end)}, 2);
  // Beams part only once the prompt is over.
  if (in.beams && env.Equal(in.query.dim(2), 1)) {
    ABSL_ASSIGN_OR_RETURN(earlier, RowsOfBeams(past, length, in.beams));
  }
  return ExtendedPast{Concat({earlier, fresh}, 2), present};
}

absl::StatusOr<MultiHeadResults> AttendByHeads(const OpContext& c, const MultiHeadInputs& in) {
  CLUSTERJIT_REQUIRE(c.env().ExpectEqual(in.key.dim(1), in.query.dim(1)), "num_heads is ",
                     in.query.dim(1), ", but the key has ", in.key.dim(1));
  ABSL_ASSIGN_OR_RETURN(const ExtendedPast keys, ExtendPast(in, in.past_key, in.key, "past_key"));
  ABSL_ASSIGN_OR_RETURN(const ExtendedPast values,
                        ExtendPast(in, in.past_value, in.value, "past_value"));
  ABSL_ASSIGN_OR_RETURN(const Value bias,
                        MultiHeadBias(c, in, keys.attended.dim(2) - in.key.dim(2)));
  ABSL_ASSIGN_OR_RETURN(const AttentionSteps steps, Attend({.query = in.query,
                                                            .key = keys.attended,
                                                            .value = values.attended,
                                                            .scale = AttentionScale(c),
                                                            .bias = bias}));
  return MultiHeadResults{RestoreRank(steps.output, 3), keys.present, values.present, steps.masked};
}

// The FLOPs of both products, for `query_elements` and a key and a past of so many rows.
Dim MultiHeadProductFlops(const OpContext& c, const Dim& query_elements, const Dim& fresh,
                          Value past, Value past_length) {
  Dim keys = past ? past.dim(-2) : 0;
  if (past && past_length) keys = OnlyDim(past_length, "past_sequence_length").value_or(keys);
  return (query_elements * 2 + PerOutputElement(2)(c)) * (keys + fresh);
}

absl::Status LowerMultiHeadAttention(OpContext& c) {
  std::array<Value, 3> parts = {c.input(0), c.input(1), c.input(2)};
  CLUSTERJIT_REQUIRE(parts[1] && parts[2],
                     "key and value are needed: packed QKV and packed KV are not supported");
  ABSL_RETURN_IF_ERROR(RequireRank(parts[0], 3, "query"));
  ABSL_RETURN_IF_ERROR(RequireRank(parts[2], parts[1].rank(), "value"));
  CLUSTERJIT_REQUIRE(!c.input(6) == !c.input(7), "past_key and past_value must be given together");
  const Value bias = c.input(3);
  ABSL_RETURN_IF_ERROR(RequireRank(bias, 1, "bias"));
  Dim start = 0;
  for (int i = 0; const char* name : {"query", "key", "value"}) {
    Value& part = parts[i++];
    ABSL_ASSIGN_OR_RETURN(const Value by_heads, HeadsFirst(c, part, name, "num_heads"));
    const Dim width = by_heads.dim(1) * by_heads.dim(3);
    // A key and a value that come by heads are from an earlier step, and have their bias.
    if (bias && part.rank() == 3) {
      CLUSTERJIT_REQUIRE(ExpectWithin(c.env(), start + width, bias.dim(0)), "the bias has only ",
                         bias.dim(0), " elements");
      ABSL_ASSIGN_OR_RETURN(
          part, HeadsFirst(c, part + SliceAxis(bias, 0, start, width), name, "num_heads"));
    } else {
      part = by_heads;
    }
    start += width;
  }
  ABSL_RETURN_IF_ERROR(RequireShape(bias, {start}, "bias"));
  ABSL_ASSIGN_OR_RETURN(const MultiHeadResults results,
                        AttendByHeads(c, {.query = parts[0],
                                          .key = parts[1],
                                          .value = parts[2],
                                          .past_key = c.input(6),
                                          .past_value = c.input(7),
                                          .past_length = c.input(8),
                                          .beams = c.input(9),
                                          .mask = c.input(4),
                                          .attention_bias = c.input(5)}));
  c.SetOutput(1, results.present_key);
  c.SetOutput(2, results.present_value);
  c.SetOutput(3, results.scores);
  return c.Return(results.output);
}

Dim MultiHeadAttentionFlops(const OpContext& c) {
  return MultiHeadProductFlops(c, PerInputElement(1)(c), c.input(1).dim(-2), c.input(6),
                               c.input(8));
}

// The inputs of Attention or QAttention after the projection.
struct ProjectedInputs {
  Value projected;  // The query, the key and the value, side by side, without the bias.
  Value mask;
  Value past;  // The keys and the values, stacked.
  Value attention_bias;
  Value past_length;
};

absl::Status CheckProjection(const OpContext& c) {
  CLUSTERJIT_REQUIRE(c.Int("do_rotary", 0) == 0,
                     "do_rotary is not supported: use RotaryEmbedding and MultiHeadAttention");
  ABSL_RETURN_IF_ERROR(RequireRank(c.input(0), 3, "input"));
  ABSL_RETURN_IF_ERROR(RequireRank(c.input(1), 2, "weights"));
  ABSL_RETURN_IF_ERROR(RequireShape(c.input(1), {c.input(0).dim(2), c.input(1).dim(1)}, "weights"));
  return RequireShape(c.input(2), {c.input(1).dim(1)}, "bias");
}

absl::StatusOr<Shape> ProjectionWidths(const OpContext& c) {
  const Dim columns = c.input(1).dim(1);
  const std::vector<int64_t> given = c.Ints("qkv_hidden_sizes");
  const auto is_width = [](int64_t n) { return n > 0 && n <= INT32_MAX; };
  CLUSTERJIT_REQUIRE(given.empty() || (given.size() == 3 && std::ranges::all_of(given, is_width)),
                     "qkv_hidden_sizes must be three positive numbers");
  const Shape widths = given.empty() ? Shape(3, FloorDiv(columns, 3)) : ToShape(given);
  CLUSTERJIT_REQUIRE(c.env().ExpectEqual(widths[0] + widths[1] + widths[2], columns), "the ",
                     columns, " columns of the weights cannot be split as ", ToString(widths));
  return widths;
}

absl::Status AttendToProjection(OpContext& c, const ProjectedInputs& in) {
  ABSL_ASSIGN_OR_RETURN(const Shape widths, ProjectionWidths(c));
  const Value projected = c.input(2) ? in.projected + c.input(2) : in.projected;
  std::array<Value, 3> parts;
  Dim start = 0;
  for (int i = 0; i < 3; start += widths[i++]) {
    ABSL_ASSIGN_OR_RETURN(parts[i], HeadsFirst(c, SliceAxis(projected, 2, start, widths[i]),
                                               "the projection", "num_heads"));
  }
  MultiHeadInputs inputs{.query = parts[0],
                         .key = parts[1],
                         .value = parts[2],
                         .mask = in.mask,
                         .attention_bias = in.attention_bias};
  if (in.past) {
    ABSL_RETURN_IF_ERROR(RequireRank(in.past, 5, "past"));
    ABSL_RETURN_IF_ERROR(RequireShape(in.past, Joined({2}, DimRange(in.past, 1, 5)), "past"));
    inputs.past_key = ElementAt(in.past, 0, 0);
    inputs.past_value = ElementAt(in.past, 0, 1);
    if (c.Int("past_present_share_buffer", 0) != 0) {
      CLUSTERJIT_REQUIRE(in.past_length, "past_present_share_buffer needs past_sequence_length");
      inputs.past_length = in.past_length;
    }
  }
  ABSL_ASSIGN_OR_RETURN(const MultiHeadResults results, AttendByHeads(c, inputs));
  if (c.wants_output(1)) {
    CLUSTERJIT_REQUIRE(c.env().ExpectEqual(widths[1], widths[2]),
                       "present needs keys and values of the same size");
    const Shape shape = Joined({1}, results.present_key.shape());
    c.SetOutput(
        1, Concat({Reshape(results.present_key, shape), Reshape(results.present_value, shape)}, 0));
  }
  return c.Return(results.output);
}

absl::Status LowerProjectingAttention(OpContext& c) {
  ABSL_RETURN_IF_ERROR(CheckProjection(c));
  return AttendToProjection(c, {.projected = MatMul(c.input(0), c.input(1)),
                                .mask = c.input(3),
                                .past = c.input(4),
                                .attention_bias = c.input(5),
                                .past_length = c.input(6)});
}

absl::Status LowerQAttention(OpContext& c) {
  ABSL_RETURN_IF_ERROR(CheckProjection(c));
  ABSL_ASSIGN_OR_RETURN(const Value input_scale, ReadScalar(c.input(3), "input_scale"));
  Value zero_point = c.input(6);
  if (zero_point) {
    ABSL_ASSIGN_OR_RETURN(zero_point, ReadScalar(zero_point, "input_zero_point"));
  }
  // The weights' scale and zero point serve all columns, or one each.
  const Shape columns = {c.input(1).dim(1)};
  const Value scale = BroadcastTo(input_scale * c.input(4), columns);
  CLUSTERJIT_REQUIRE(!c.input(7) || c.input(7).rank() <= 1,
                     "weight_zero_point must be a scalar or a vector");
  ABSL_ASSIGN_OR_RETURN(const Value sums, Apply(c, "MatMulInteger",
                                                {c.input(0), c.input(1), zero_point, c.input(7)}));
  return AttendToProjection(
      c,
      {.projected = Convert(sums, scale.dtype()) * scale, .mask = c.input(5), .past = c.input(8)});
}

Dim ProjectingAttentionFlops(const OpContext& c) {
  const Value x = c.input(0);
  const bool is_quantized = c.node().op == "QAttention";
  const bool shares = c.Int("past_present_share_buffer", 0) != 0 && !is_quantized;
  const Dim query_elements = x.dim(0) * x.dim(1) * ProjectionWidths(c)->front();
  return PerInputElement(2)(c) * c.input(1).dim(1) +
         MultiHeadProductFlops(c, query_elements, x.dim(1), c.input(is_quantized ? 8 : 4),
                               shares ? c.input(6) : Value());
}

}  // namespace

void AddMultiHeadAttentionOps(OpTable& table) {
  table.Add({.name = "MultiHeadAttention",
             .domain = kMicrosoftDomain,
             .kind = OpKind::kContraction,
             .signatures = {{.inputs = "query:T key?:T value?:T bias?:T key_padding_mask?:int32 "
                                       "attention_bias?:T past_key?:T past_value?:T "
                                       "past_sequence_length?:int32 cache_indirection?:int32",
                             .outputs = "output:T present_key?:T present_value?:T qk?:T",
                             .attributes = "mask_filter_value:float num_heads!:int scale:float "
                                           "unidirectional:int"}},
             .lower = LowerMultiHeadAttention,
             .flops = MultiHeadAttentionFlops,
             .constant_inputs = {8}});
  table.Add({.name = "Attention",
             .domain = kMicrosoftDomain,
             .kind = OpKind::kContraction,
             .signatures = {{.inputs = "input:T weights:T bias?:T mask_index?:int32 past?:T "
                                       "attention_bias?:T past_sequence_length?:int32",
                             .outputs = "output:T present?:T",
                             .attributes = "do_rotary:int mask_filter_value:float num_heads!:int "
                                           "past_present_share_buffer:int qkv_hidden_sizes:ints "
                                           "rotary_embedding_dim:int scale:float "
                                           "unidirectional:int"}},
             .lower = LowerProjectingAttention,
             .flops = ProjectingAttentionFlops,
             .constant_inputs = {6}});
  table.Add({.name = "QAttention",
             .domain = kMicrosoftDomain,
             .kind = OpKind::kContraction,
             .signatures = {{.inputs = "input:T1 weight:T2 bias:T input_scale:T weight_scale:T "
                                       "mask_index?:int32 input_zero_point?:T1 "
                                       "weight_zero_point?:T2 past?:T",
                             .outputs = "output:T present?:T",
                             .attributes = "do_rotary:int mask_filter_value:float num_heads!:int "
                                           "past_present_share_buffer:int scale:float "
                                           "unidirectional:int"}},
             .lower = LowerQAttention,
             .flops = ProjectingAttentionFlops});
}

}  // namespace clusterjit
