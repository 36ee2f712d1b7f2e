// Attention, and the other ops of sequence models that work head by head.

#include <array>

#include "frontend/ops/families.h"
#include "frontend/ops/op_context.h"
#include "frontend/ops/shared/attention_core.h"
#include "frontend/ops/shared/numeric.h"
#include "frontend/ops/shared/window.h"

namespace clusterjit {
namespace {

void ApplyMaskInput(const OpContext& c, AttentionOperands& operands) {
  Value mask = c.input(3);
  if (!mask) return;
  const bool selects = mask.dtype() == DType::kBool;
  if (!selects) mask = Convert(mask, Widen(operands.query).dtype());
  // A short mask hides the keys that it does not reach. In opset 23 it could only broadcast.
  const Dim keys = operands.key.dim(2);
  if (c.opset() >= 24 && mask.rank() > 0 && !c.env().Equal(mask.dim(-1), keys) &&
      c.env().Less(mask.dim(-1), keys)) {
    mask = ResizeAxis(mask, mask.rank() - 1, keys, selects ? 0 : -kInfinity);
  }
  if (selects) {
    operands.conditions.push_back(mask);
  } else {
    operands.bias = mask;
  }
  operands.may_hide_all = true;
}

// Hides the keys that are padding, or too far before or after a query.
absl::Status HideByPosition(const OpContext& c, AttentionOperands& operands) {
  Builder& builder = c.builder();
  const Dim queries = operands.query.dim(2);
  const Value key = Positions(builder, operands.key.dim(2), 3, 4);
  // The number of keys before the first query, which is negative if too few are valid.
  Value offset = builder.DimValue(c.input(4) ? c.input(4).dim(2) : 0);
  if (Value lengths = c.input(6)) {
    ABSL_RETURN_IF_ERROR(RequireShape(lengths, {operands.query.dim(0)}, "nonpad_kv_seqlen"));
    lengths = AlignAt(lengths, 0, 4);
    operands.conditions.push_back(Lt(key, lengths));
    operands.may_hide_all = true;
    if (!c.input(4)) offset = lengths - builder.DimValue(queries);
  }
  const Value query = Positions(builder, queries, 2, 4) + offset;
  if (c.Int("is_causal", 0) != 0) operands.conditions.push_back(Le(key, query));
  for (const bool is_left : {true, false}) {
    const char* name = is_left ? "left_window_size" : "right_window_size";
    const int64_t reach = c.Int(name, -1);
    CLUSTERJIT_REQUIRE(reach >= -1, name, " must be -1 or more, not ", reach);
    if (reach == -1) continue;
    operands.conditions.push_back(
        Le(is_left ? query - key : key - query, builder.IntScalar(DType::kI64, reach)));
    operands.may_hide_all |= is_left;
  }
  return absl::OkStatus();
}

absl::Status LowerAttention(OpContext& c) {
  ABSL_ASSIGN_OR_RETURN(const Value q, HeadsFirst(c, c.input(0), "Q", "q_num_heads"));
  ABSL_ASSIGN_OR_RETURN(Value k, HeadsFirst(c, c.input(1), "K", "kv_num_heads"));
  ABSL_ASSIGN_OR_RETURN(Value v, HeadsFirst(c, c.input(2), "V", "kv_num_heads"));
  CLUSTERJIT_REQUIRE(!c.input(4) == !c.input(5), "past_key and past_value must be given together");
  const int64_t shown = c.Int("qk_matmul_output_mode", 0);
  CLUSTERJIT_REQUIRE(shown >= 0 && shown <= 3, "qk_matmul_output_mode must be 0 to 3, not ", shown);
  ABSL_ASSIGN_OR_RETURN(k, AppendToPast(c.input(4), k, "past_key"));
  ABSL_ASSIGN_OR_RETURN(v, AppendToPast(c.input(5), v, "past_value"));

  AttentionOperands operands{
      .query = q,
      .key = k,
      .value = v,
      .softcap = c.Float("softcap", 0),
      .softmax_in_double = DTypeFromOnnx(c.Int("softmax_precision", 1)) == DType::kF64};
  if (c.Has("scale")) operands.scale = c.Float("scale", 1);
  ApplyMaskInput(c, operands);
  ABSL_RETURN_IF_ERROR(HideByPosition(c, operands));
  ABSL_ASSIGN_OR_RETURN(const AttentionSteps steps, Attend(operands));

  const std::array scores = {steps.scaled, steps.capped, steps.masked, steps.weights};
  c.SetOutput(1, k);
  c.SetOutput(2, v);
  c.SetOutput(3, Convert(scores[shown], q.dtype()));
  return c.Return(Convert(RestoreRank(steps.output, c.input(0).rank()), q.dtype()));
}

Dim AttentionFlops(const OpContext& c) {
  const Dim keys = c.input(1).dim(-2) + (c.input(4) ? c.input(4).dim(2) : 0);
  return (PerInputElement(2)(c) + PerOutputElement(2)(c)) * keys;
}

// The cosines or sines for each token, as [batch, 1, time, pairs]. The batch may be 1.
absl::StatusOr<Value> RotationTable(const OpContext& c, int position, std::string_view name,
                                    Value x, const Dim& pairs) {
  Value table = c.input(position);
  const Value tokens = c.input(3);
  ABSL_RETURN_IF_ERROR(RequireRank(table, tokens ? 2 : 3, name));
  CLUSTERJIT_REQUIRE(c.env().ExpectEqual(table.dim(-1), pairs), name, " must have ", pairs,
                     " columns, but has shape ", ToString(table.shape()));
  ABSL_RETURN_IF_ERROR(RequireRank(tokens, 2, "position_ids"));
  if (tokens) table = Take(table, 0, CheckIndex(tokens, table.dim(0)));
  return Reshape(BroadcastTo(table, {x.dim(0), x.dim(2), pairs}), {x.dim(0), 1, x.dim(2), pairs});
}

absl::Status LowerRotaryEmbedding(OpContext& c) {
  ABSL_ASSIGN_OR_RETURN(const Value x, HeadsFirst(c, c.input(0), "X", "num_heads"));
  const int64_t declared = c.Int("rotary_embedding_dim", 0);
  const Dim width = declared == 0 ? x.dim(3) : declared;
  const Dim pairs = FloorDiv(width, 2);
  CLUSTERJIT_REQUIRE(
      declared >= 0 && c.env().ExpectEqual(pairs * 2, width) && c.env().AtMost(width, x.dim(3)),
      "cannot rotate ", width, " of a head's ", x.dim(3), " elements in pairs");
  ABSL_ASSIGN_OR_RETURN(const Value cosine, RotationTable(c, 1, "cos_cache", x, pairs));
  ABSL_ASSIGN_OR_RETURN(const Value sine, RotationTable(c, 2, "sin_cache", x, pairs));
  const bool interleaved = c.Int("interleaved", 0) != 0;
  const Value first = SliceAxis(x, 3, 0, pairs, interleaved ? 2 : 1);
  const Value second = SliceAxis(x, 3, interleaved ? 1 : pairs, pairs, interleaved ? 2 : 1);
  const Value real = first * cosine - second * sine;
  const Value imaginary = first * sine + second * cosine;
  Value y = interleaved ? Reshape(Concat({AlignAt(real, 0, 5), AlignAt(imaginary, 0, 5)}, 4),
                                  Joined(DimRange(x, 0, 3), {width}))
                        : Concat({real, imaginary}, 3);
  if (width != x.dim(3)) y = Concat({y, SliceAxis(x, 3, width, x.dim(3) - width)}, 3);
  return c.Return(RestoreRank(y, c.input(0).rank()));
}

// A gate of LinearAttention as [batch, time, heads or 1, size or 1, 1], to scale the state's rows.
// Its last axis has `narrow` elements, or else `wide` ones.
absl::StatusOr<Value> ReadGate(const OpContext& c, int position, std::string_view name, bool needed,
                               const Shape& narrow, const Shape& wide) {
  const Value gate = Widen(c.input(position));
  CLUSTERJIT_REQUIRE(needed == static_cast<bool>(gate), "this update_rule ",
                     needed ? "needs " : "takes no ", name);
  if (!gate) return gate;
  ABSL_RETURN_IF_ERROR(RequireRank(gate, 3, name));
  const Shape& last = c.env().Equal(gate.dim(2), Product(narrow)) ? narrow : wide;
  const Shape leading = DimRange(c.input(0), 0, 2);
  ABSL_RETURN_IF_ERROR(RequireShape(gate, Joined(leading, {Product(last)}), name));
  return AlignAt(Reshape(gate, Joined(leading, last)), 0, 5);
}

// With `v_num_heads`, neighbouring value heads share a head of `x`, the query or the key.
absl::StatusOr<Value> SplitForValueHeads(const OpContext& c, Value x, std::string_view attribute) {
  ABSL_ASSIGN_OR_RETURN(const Value split, SplitHeads(c, Widen(x), attribute));
  const int64_t value_heads = c.Int("v_num_heads", 0);
  if (value_heads == 0) return split;
  const int64_t heads = c.Int(attribute, 0);
  CLUSTERJIT_REQUIRE(heads == c.Int("kv_num_heads", 0),
                     "v_num_heads needs q_num_heads and kv_num_heads to be equal");
  CLUSTERJIT_REQUIRE(value_heads > 0 && value_heads % heads == 0, "v_num_heads is ", value_heads,
                     ", which is not a positive multiple of ", heads);
  return Take(split, 2,
              Positions(c.builder(), value_heads) / c.builder().DimValue(value_heads / heads));
}

absl::Status LowerLinearAttention(OpContext& c) {
  const std::string rule = c.String("update_rule", "gated_delta");
  const bool gated = rule == "gated" || rule == "gated_delta";
  const bool delta = rule == "delta" || rule == "gated_delta";
  CLUSTERJIT_REQUIRE(gated || delta || rule == "linear",
                     "update_rule must be linear, gated, delta or gated_delta, not '", rule, "'");
  for (int i = 0; const char* name : {"query", "key", "value"}) {
    ABSL_RETURN_IF_ERROR(RequireRank(c.input(i++), 3, name));
  }
  ABSL_ASSIGN_OR_RETURN(const Value q, SplitForValueHeads(c, c.input(0), "q_num_heads"));
  ABSL_ASSIGN_OR_RETURN(const Value k, SplitForValueHeads(c, c.input(1), "kv_num_heads"));
  const char* value_heads = c.Int("v_num_heads", 0) != 0 ? "v_num_heads" : "kv_num_heads";
  ABSL_ASSIGN_OR_RETURN(const Value v, SplitHeads(c, Widen(c.input(2)), value_heads));
  const Dim batch = q.dim(0), time = q.dim(1), heads = k.dim(2), size = q.dim(3);
  ABSL_RETURN_IF_ERROR(RequireShape(k, {batch, time, heads, size}, "key, by heads,"));
  ABSL_RETURN_IF_ERROR(RequireShape(v, {batch, time, heads, v.dim(3)}, "value, by heads,"));
  ABSL_ASSIGN_OR_RETURN(const Dim group, GroupSize(c.env(), q.dim(2), heads));
  ABSL_ASSIGN_OR_RETURN(const Value decay, ReadGate(c, 4, "decay", gated, {heads}, {heads, size}));
  ABSL_ASSIGN_OR_RETURN(const Value beta, ReadGate(c, 5, "beta", delta, {1}, {heads}));
  const Value past = c.input(3);
  const Shape state_shape = {batch, heads, size, v.dim(3)};
  ABSL_RETURN_IF_ERROR(RequireShape(past, state_shape, "past_state"));

  const Value queries = Reshape(q, {batch, time, heads, group, size});
  const Value keys = AlignAt(k, 0, 5);
  const Value values = Reshape(v, {batch, time, heads, 1, v.dim(3)});
  const Value retention = gated ? Exp(decay) : Value();
  const Value initial = past ? Widen(past) : Filled(c.builder(), q.dtype(), state_shape, 0);
  const LoopValues loop =
      CountedLoop(c.builder(), time, {initial}, [&](Value t, const std::vector<Value>& states) {
        const Value key = Take(keys, 1, t);
        Value value = Take(values, 1, t);
        Value state = gated ? states[0] * Take(retention, 1, t) : states[0];
        if (delta) value = (value - SumOver(state * key, {2})) * Take(beta, 1, t);
        state = state + key * value;
        LoopValues next{{state}, {MatMul(Take(queries, 1, t), state)}};
        if (c.wants_output(2)) next.stacked.push_back(state);
        return next;
      });
  const Value outputs =
      Reshape(Transpose(loop.stacked[0], {1, 0, 2, 3, 4}), {batch, time, q.dim(2) * v.dim(3)});
  const double scale = c.Float("scale", 0);
  const Value y =
      scale != 0 ? Scaled(outputs, scale) : outputs * (1 / Sqrt(DimLike(outputs, size)));
  const DType state_type = (past ? past : c.input(0)).dtype();
  c.SetOutput(1, Convert(loop.states[0], state_type));
  if (c.wants_output(2)) {
    c.SetOutput(2, Convert(Transpose(loop.stacked[1], {1, 0, 2, 3, 4}), state_type));
  }
  return c.Return(Convert(y, c.input(0).dtype()));
}

// Reading the state, and updating it.
Dim LinearAttentionFlops(const OpContext& c) {
  const Dim size = FloorDiv(c.input(0).dim(2), c.Int("q_num_heads", 1));
  const int passes = 2 + (c.input(4) ? 1 : 0) + (c.input(5) ? 2 : 0);
  return (PerOutputElement(2)(c) + Product(c.input(2).shape()) * passes) * size;
}

absl::Status LowerCausalConvWithState(OpContext& c) {
  const Value x = c.input(0);
  const Value weight = c.input(1);
  ABSL_RETURN_IF_ERROR(RequireRank(x, 3, "input"));
  ABSL_RETURN_IF_ERROR(RequireFloat(x, "input"));
  ABSL_ASSIGN_OR_RETURN(const WindowAttributes window, ReadWindow(c, x, weight));
  const int64_t size = window.size[0];
  ABSL_ASSIGN_OR_RETURN(const int64_t channels, FixedExtent(c.env(), x.dim(1), "the channels"));
  ABSL_RETURN_IF_ERROR(RequireShape(weight, {channels, 1, size}, "weight"));
  const int64_t dilation = c.Int("dilation", 1);
  CLUSTERJIT_REQUIRE(dilation >= 1 && dilation <= INT32_MAX, "dilation cannot be ", dilation);
  const Shape state = {x.dim(0), channels, (size - 1) * dilation};
  ABSL_RETURN_IF_ERROR(RequireShape(c.input(3), state, "past_state"));
  const std::string activation = c.String("activation", "none");
  CLUSTERJIT_REQUIRE(activation == "none" || activation == "silu" || activation == "swish",
                     "activation must be none, silu or swish, not '", activation, "'");

  const Value history =
      Concat({c.input(3) ? c.input(3) : Filled(c.builder(), x.dtype(), state, 0), x}, 2);
  const Window sliding{window.size, window.strides, {dilation}, {0}, {x.dim(2)}};
  ABSL_ASSIGN_OR_RETURN(const Value y,
                        AddChannelBias(Convolve(history, weight, sliding, channels), c.input(2)));
  c.SetOutput(1, SliceAxis(history, 2, x.dim(2), state[2]));
  return c.Return(activation == "none" ? y : y * Logistic(y));
}

}  // namespace

void AddAttentionOps(OpTable& table) {
  constexpr OpKind kKind = OpKind::kContraction;
  constexpr OpSignature kWithWindows = {
      .since = 25,
      .inputs = "Q:T1 K:T1 V:T2 attn_mask?:U past_key?:T1 past_value?:T2 nonpad_kv_seqlen?:int64",
      .outputs = "Y:T1 present_key?:T1 present_value?:T2 qk_matmul_output?:T1",
      .attributes =
          "is_causal:int kv_num_heads:int left_window_size:int q_num_heads:int "
          "qk_matmul_output_mode:int right_window_size:int scale:float softcap:float "
          "softmax_precision:int"};
  table.Add({.name = "Attention",
             .kind = kKind,
             .signatures = {kWithWindows},
             .lower = LowerAttention,
             .flops = AttentionFlops,
             .keeps_half = true});
  table.Add({.name = "LinearAttention",
             .kind = kKind,
             .signatures = {{29, "query:T key:T value:T past_state?:S decay?:T beta?:T",
                             "output:T present_state:S states?:S",
                             "chunk_size:int kv_num_heads!:int q_num_heads!:int scale:float "
                             "update_rule:string v_num_heads:int"}},
             .lower = LowerLinearAttention,
             .flops = LinearAttentionFlops,
             .keeps_half = true});
  table.Add({.name = "CausalConvWithState",
             .kind = kKind,
             .signatures = {{29, "input:T weight:T bias?:T past_state?:T",
                             "output:T present_state:T", "activation:string dilation:int"}},
             .lower = LowerCausalConvWithState,
             .flops = ConvolutionFlops(1)});
  table.Add(
      {.name = "RotaryEmbedding", .lower = LowerRotaryEmbedding, .flops = PerOutputElement(3)});
}

}  // namespace clusterjit
