// Attention, and the other ops of sequence models that work head by head.

#include <array>

#include "frontend/ops/families.h"
#include "frontend/ops/op_context.h"
#include "frontend/ops/shared/numeric.h"
#include "frontend/ops/shared/window.h"

namespace clusterjit {
namespace {

// [batch, time, heads * size] as [batch, time, heads, size]. `attribute` gives the heads.
absl::StatusOr<Value> SplitHeads(const OpContext& c, Value x, std::string_view attribute) {
  const int64_t heads = c.Int(attribute, 0);
  CLUSTERJIT_REQUIRE(heads > 0 && c.env().ExpectEqual(Mod(x.dim(2), heads), 0), attribute, " is ",
                     heads, ", which does not divide the last axis of shape ", ToString(x.shape()));
  return Reshape(x, {x.dim(0), x.dim(1), heads, FloorDiv(x.dim(2), heads)});
}

Value SwapTimeAndHeads(Value x) { return Transpose(x, {0, 2, 1, 3}); }

// An input of rank 3 or 4 as [batch, heads, time, size].
absl::StatusOr<Value> HeadsFirst(const OpContext& c, int position, std::string_view name,
                                 std::string_view attribute) {
  const Value x = c.input(position);
  if (x.rank() == 4) return x;
  CLUSTERJIT_REQUIRE(x.rank() == 3, name, " must have rank 3 or 4, but has shape ",
                     ToString(x.shape()));
  ABSL_ASSIGN_OR_RETURN(const Value split, SplitHeads(c, x, attribute));
  return SwapTimeAndHeads(split);
}

// Undoes HeadsFirst for an input of `rank`.
Value RestoreRank(Value y, int rank) {
  return rank == 4 ? y : Reshape(SwapTimeAndHeads(y), {y.dim(0), y.dim(2), y.dim(1) * y.dim(3)});
}

// How many query heads share each key head.
absl::StatusOr<Dim> GroupSize(const OpContext& c, const Dim& query_heads, const Dim& key_heads) {
  if (c.env().Equal(query_heads, key_heads)) return Dim(1);
  const Dim group = FloorDiv(query_heads, key_heads);
  CLUSTERJIT_REQUIRE(c.env().ExpectEqual(group * key_heads, query_heads), "the ", query_heads,
                     " query heads are not a multiple of the ", key_heads, " key heads");
  return group;
}

// Multiplies each head's matrix in `a` by that of its group in `b`, or by its transpose.
Value GroupedProduct(Value a, Value b, const Dim& group, bool transposed) {
  const Axes b_labels = transposed ? Axes{0, 1, 4, 5} : Axes{0, 1, 5, 4};
  if (group == 1) return Contract(a, {0, 1, 3, 5}, b, b_labels, {0, 1, 3, 4});
  const Value grouped = Reshape(a, {a.dim(0), b.dim(1), group, a.dim(2), a.dim(3)});
  const Value product = Contract(grouped, {0, 1, 2, 3, 5}, b, b_labels, {0, 1, 2, 3, 4});
  return Reshape(product, {a.dim(0), a.dim(1), a.dim(2), product.dim(4)});
}

absl::StatusOr<Value> AppendToPast(Value past, Value x, std::string_view name) {
  if (!past) return x;
  ABSL_RETURN_IF_ERROR(RequireRank(past, 4, name));
  ABSL_RETURN_IF_ERROR(RequireShape(past, {x.dim(0), x.dim(1), past.dim(2), x.dim(3)}, name));
  return Concat({past, x}, 2);
}

absl::StatusOr<Value> MaskScores(const OpContext& c, Value scores) {
  Builder& builder = c.builder();
  const Shape& shape = scores.shape();
  if (Value mask = c.input(3)) {
    const bool selects = mask.dtype() == DType::kBool;
    if (!selects) mask = Convert(mask, scores.dtype());
    // A short mask hides the keys that it does not reach. In opset 23 it could only broadcast.
    if (c.opset() >= 24 && mask.rank() > 0 && !c.env().Equal(mask.dim(-1), shape[3]) &&
        c.env().Less(mask.dim(-1), shape[3])) {
      mask = ResizeAxis(mask, mask.rank() - 1, shape[3], selects ? 0 : -kInfinity);
    }
    mask = BroadcastTo(mask, shape);
    scores = selects ? Select(mask, scores, -kInfinity) : scores + mask;
  }
  const Value key = builder.Iota(shape, 3);
  if (c.Int("is_causal", 0) != 0) {
    const Value past = builder.DimValue(c.input(4) ? c.input(4).dim(2) : 0);
    scores = Select(Le(key, builder.Iota(shape, 2) + past), scores, -kInfinity);
  }
  if (const Value lengths = c.input(6)) {
    ABSL_RETURN_IF_ERROR(RequireShape(lengths, {shape[0]}, "nonpad_kv_seqlen"));
    scores = Select(Lt(key, AlignAt(lengths, 0, 4)), scores, -kInfinity);
  }
  return scores;
}

absl::Status LowerAttention(OpContext& c) {
  ABSL_ASSIGN_OR_RETURN(const Value q, HeadsFirst(c, 0, "Q", "q_num_heads"));
  ABSL_ASSIGN_OR_RETURN(Value k, HeadsFirst(c, 1, "K", "kv_num_heads"));
  ABSL_ASSIGN_OR_RETURN(Value v, HeadsFirst(c, 2, "V", "kv_num_heads"));
  ABSL_RETURN_IF_ERROR(RequireFloat(q, "Q"));
  ABSL_RETURN_IF_ERROR(RequireShape(k, {q.dim(0), k.dim(1), k.dim(2), q.dim(3)}, "K, by heads,"));
  ABSL_RETURN_IF_ERROR(RequireShape(v, {q.dim(0), k.dim(1), k.dim(2), v.dim(3)}, "V, by heads,"));
  CLUSTERJIT_REQUIRE(!c.input(4) == !c.input(5), "past_key and past_value must be given together");
  const int64_t shown = c.Int("qk_matmul_output_mode", 0);
  CLUSTERJIT_REQUIRE(shown >= 0 && shown <= 3, "qk_matmul_output_mode must be 0 to 3, not ", shown);
  ABSL_ASSIGN_OR_RETURN(const Dim group, GroupSize(c, q.dim(1), k.dim(1)));
  ABSL_ASSIGN_OR_RETURN(k, AppendToPast(c.input(4), k, "past_key"));
  ABSL_ASSIGN_OR_RETURN(v, AppendToPast(c.input(5), v, "past_value"));

  const Value products = GroupedProduct(Widen(q), Widen(k), group, /*transposed=*/true);
  ABSL_RETURN_IF_ERROR(c.builder().status());
  const Value scores = c.Has("scale") ? Scaled(products, c.Float("scale", 1))
                                      : products * (1 / Sqrt(DimLike(products, q.dim(3))));
  const double cap = c.Float("softcap", 0);
  const Value capped = cap > 0 ? Tanh(scores / cap) * cap : scores;
  ABSL_ASSIGN_OR_RETURN(const Value masked, MaskScores(c, capped));
  const bool in_double = DTypeFromOnnx(c.Int("softmax_precision", 1)) == DType::kF64;
  const Value weights = Softmax(in_double ? Convert(masked, DType::kF64) : masked, {3});
  const Value y =
      GroupedProduct(Convert(weights, Widen(v).dtype()), Widen(v), group, /*transposed=*/false);

  c.SetOutput(1, k);
  c.SetOutput(2, v);
  c.SetOutput(3, Convert(std::array{scores, capped, masked, weights}[shown], q.dtype()));
  return c.Return(Convert(RestoreRank(y, c.input(0).rank()), q.dtype()));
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
  ABSL_ASSIGN_OR_RETURN(const Value x, HeadsFirst(c, 0, "X", "num_heads"));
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

absl::Status LowerLinearAttention(OpContext& c) {
  const std::string rule = c.String("update_rule", "gated_delta");
  const bool gated = rule == "gated" || rule == "gated_delta";
  const bool delta = rule == "delta" || rule == "gated_delta";
  CLUSTERJIT_REQUIRE(gated || delta || rule == "linear",
                     "update_rule must be linear, gated, delta or gated_delta, not '", rule, "'");
  for (int i = 0; const char* name : {"query", "key", "value"}) {
    ABSL_RETURN_IF_ERROR(RequireRank(c.input(i++), 3, name));
  }
  ABSL_ASSIGN_OR_RETURN(const Value q, SplitHeads(c, Widen(c.input(0)), "q_num_heads"));
  ABSL_ASSIGN_OR_RETURN(const Value k, SplitHeads(c, Widen(c.input(1)), "kv_num_heads"));
  ABSL_ASSIGN_OR_RETURN(const Value v, SplitHeads(c, Widen(c.input(2)), "kv_num_heads"));
  const Dim batch = q.dim(0), time = q.dim(1), heads = k.dim(2), size = q.dim(3);
  ABSL_RETURN_IF_ERROR(RequireShape(k, {batch, time, heads, size}, "key, by heads,"));
  ABSL_RETURN_IF_ERROR(RequireShape(v, {batch, time, heads, v.dim(3)}, "value, by heads,"));
  ABSL_ASSIGN_OR_RETURN(const Dim group, GroupSize(c, q.dim(2), heads));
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
        return LoopValues{{state}, {MatMul(Take(queries, 1, t), state)}};
      });
  const Value outputs =
      Reshape(Transpose(loop.stacked[0], {1, 0, 2, 3, 4}), {batch, time, q.dim(2) * v.dim(3)});
  const double scale = c.Float("scale", 0);
  const Value y =
      scale != 0 ? Scaled(outputs, scale) : outputs * (1 / Sqrt(DimLike(outputs, size)));
  c.SetOutput(1, Convert(loop.states[0], (past ? past : c.input(0)).dtype()));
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
  const Shape state = {x.dim(0), channels, size - 1};
  ABSL_RETURN_IF_ERROR(RequireShape(c.input(3), state, "past_state"));
  const std::string activation = c.String("activation", "none");
  CLUSTERJIT_REQUIRE(activation == "none" || activation == "silu" || activation == "swish",
                     "activation must be none, silu or swish, not '", activation, "'");

  const Value history =
      Concat({c.input(3) ? c.input(3) : Filled(c.builder(), x.dtype(), state, 0), x}, 2);
  const Window sliding{window.size, window.strides, window.dilations, {0}, {x.dim(2)}};
  ABSL_ASSIGN_OR_RETURN(const Value y,
                        AddChannelBias(Convolve(history, weight, sliding, channels), c.input(2)));
  c.SetOutput(1, SliceAxis(history, 2, x.dim(2), size - 1));
  return c.Return(activation == "none" ? y : y * Logistic(y));
}

}  // namespace

void AddAttentionOps(OpTable& table) {
  constexpr OpKind kKind = OpKind::kContraction;
  table.Add({.name = "Attention",
             .kind = kKind,
             .lower = LowerAttention,
             .flops = AttentionFlops,
             .keeps_half = true});
  table.Add({.name = "LinearAttention",
             .kind = kKind,
             .lower = LowerLinearAttention,
             .flops = LinearAttentionFlops,
             .keeps_half = true});
  table.Add({.name = "CausalConvWithState",
             .kind = kKind,
             .lower = LowerCausalConvWithState,
             .flops = ConvolutionFlops(1)});
  table.Add(
      {.name = "RotaryEmbedding", .lower = LowerRotaryEmbedding, .flops = PerOutputElement(3)});
}

}  // namespace clusterjit
