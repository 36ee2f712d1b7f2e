// GroupQueryAttention: a decoder's attention, with its rotary embedding and its cache.

#include <cstdint>

#include "frontend/ops/fused/key_value_cache.h"
#include "frontend/ops/fused/support.h"
#include "frontend/ops/shared/attention_core.h"
#include "frontend/ops/shared/numeric.h"
#include "frontend/ops/standard/standard_ops.h"

namespace clusterjit {
namespace {

class GroupQueryLowering {
 public:
  explicit GroupQueryLowering(OpContext& c) : c_(c), builder_(c.builder()) {}

  absl::Status Run() {
    ABSL_RETURN_IF_ERROR(ReadHeads());
    ABSL_RETURN_IF_ERROR(ReadSpan());
    ABSL_RETURN_IF_ERROR(Normalize());
    if (c_.Int("do_rotary", 0) == 1) ABSL_RETURN_IF_ERROR(Rotate());
    ABSL_ASSIGN_OR_RETURN(const UpdatedCache keys, Store("key", key_, kPastKey, kKeyScale));
    ABSL_ASSIGN_OR_RETURN(const UpdatedCache values,
                          Store("value", value_, kPastValue, kValueScale));
    c_.SetOutput(1, keys.present);
    c_.SetOutput(2, values.present);

    AttentionOperands operands{.query = query_,
                               .key = keys.rows,
                               .value = values.rows,
                               .scale = AttentionScale(c_),
                               .softcap = c_.Float("softcap", 0),
                               .sink = c_.input(kHeadSink)};
    ABSL_RETURN_IF_ERROR(RequireShape(operands.sink, {query_.dim(1)}, "head_sink"));
    if (!operands.sink && c_.Int("smooth_softmax", 0) == 1) {
      operands.sink = builder_.Scalar(query_.dtype(), 0);
    }
    ABSL_RETURN_IF_ERROR(Mask(keys.positions, operands));
    ABSL_ASSIGN_OR_RETURN(const AttentionSteps steps, Attend(operands));
    if (c_.wants_output(3)) {
      const int64_t shown = c_.Int("qk_output", 0);
      CLUSTERJIT_REQUIRE(shown == 1 || shown == 2, "output_qk needs a qk_output of 1 or 2");
      CLUSTERJIT_REQUIRE(span_.window == 0, "output_qk is not supported with sliding_window_cache");
      c_.SetOutput(3, shown == 1 ? Select(operands.conditions[0], steps.masked, 0) : steps.weights);
    }
    return c_.Return(RestoreRank(steps.output, 3));
  }

  enum Input : uint8_t {
    kQuery,
    kKey,
    kValue,
    kPastKey,
    kPastValue,
    kLastPositions,
    kTotalLength,
    kCosines,
    kSines,
    kPositionIds,
    kBias,
    kHeadSink,
    kKeyScale,
    kValueScale,
    kQueryNorm,
    kKeyNorm,
    kQueryLengths,
  };

 private:
  absl::Status ReadHeads() {
    const int64_t heads = c_.Int("num_heads", 0), key_heads = c_.Int("kv_num_heads", 0);
    CLUSTERJIT_REQUIRE(key_heads > 0 && heads > 0 && heads <= INT32_MAX && heads % key_heads == 0,
                       "num_heads is ", heads, " and kv_num_heads ", key_heads,
                       ", but the first must be a positive multiple of the second");
    Value q = c_.input(kQuery), k = c_.input(kKey), v = c_.input(kValue);
    CLUSTERJIT_REQUIRE(!k == !v, "key and value must be given together");
    ABSL_RETURN_IF_ERROR(RequireFloat(q, "query"));
    ABSL_RETURN_IF_ERROR(RequireRank(q, 3, "query"));
    if (!k) {
      const int64_t all = heads + 2 * key_heads;
      const Dim size = FloorDiv(q.dim(2), all);
      CLUSTERJIT_REQUIRE(c_.env().ExpectEqual(size * all, q.dim(2)), "a packed query holds ", all,
                         " heads, which do not divide the last axis of shape ",
                         ToString(q.shape()));
      k = SliceAxis(q, 2, size * heads, size * key_heads);
      v = SliceAxis(q, 2, size * (heads + key_heads), size * key_heads);
      q = SliceAxis(q, 2, 0, size * heads);
    }
    ABSL_ASSIGN_OR_RETURN(query_, HeadsFirst(c_, q, "query", "num_heads"));
    ABSL_RETURN_IF_ERROR(RequireRank(k, 3, "key"));
    // A layer that shares another's cache has no keys of its own.
    appends_ = c_.env().ExpectEqual(k.dim(1), q.dim(1)) || !c_.env().Equal(k.dim(1), 0);
    const Shape shape = {q.dim(0), appends_ ? q.dim(1) : 0, query_.dim(3) * key_heads};
    ABSL_RETURN_IF_ERROR(RequireShape(k, shape, "key"));
    ABSL_RETURN_IF_ERROR(RequireShape(v, shape, "value"));
    ABSL_ASSIGN_OR_RETURN(key_, HeadsFirst(c_, Reshape(k, shape), "key", "kv_num_heads"));
    ABSL_ASSIGN_OR_RETURN(value_, HeadsFirst(c_, Reshape(v, shape), "value", "kv_num_heads"));
    return absl::OkStatus();
  }

  absl::StatusOr<Value> PerSequence(Input input, std::string_view name) const {
    ABSL_ASSIGN_OR_RETURN(const Value x, AsWholeNumbers(c_.input(input), name));
    CLUSTERJIT_REQUIRE(c_.env().ExpectEqual(Product(x.shape()), query_.dim(0)), name,
                       " must have an element for each of ", query_.dim(0),
                       " sequences, but has shape ", ToString(x.shape()));
    return Reshape(x, {query_.dim(0), 1, 1, 1});
  }

  absl::Status CheckTotalLength() const {
    const Value past = c_.input(kPastKey);
    CLUSTERJIT_REQUIRE(!past == !c_.input(kPastValue),
                       "past_key and past_value must be given together");
    ABSL_RETURN_IF_ERROR(RequireRank(past, 4, "past_key"));
    if (past) ABSL_RETURN_IF_ERROR(RequireShape(c_.input(kPastValue), past.shape(), "past_value"));
    const Dim least = span_.window > 0 ? 0 : key_.dim(2);
    const bool is_open = span_.window > 0 || c_.input(kQueryLengths);
    const Dim most = is_open ? INT32_MAX : key_.dim(2) + (past ? past.dim(2) : 0);
    CLUSTERJIT_REQUIRE(
        ExpectWithin(c_.env(), least, span_.total) && ExpectWithin(c_.env(), span_.total, most),
        "total_sequence_length must lie between ", least, " and ", most, ", but is ", span_.total);
    return absl::OkStatus();
  }

  // Whether a call is a prompt is left to the run, so that one program serves steps too.
  absl::Status ReadSpan() {
    if (c_.Int("sliding_window_cache", 0) != 0) {
      span_.window = c_.Int("local_window_size", -1);
      CLUSTERJIT_REQUIRE(span_.window > 0 && c_.input(kPastKey),
                         "sliding_window_cache needs a past and a local_window_size");
    }
    ABSL_ASSIGN_OR_RETURN(span_.total, OnlyDim(c_.input(kTotalLength), "total_sequence_length"));
    ABSL_RETURN_IF_ERROR(CheckTotalLength());
    ABSL_ASSIGN_OR_RETURN(const Value last, PerSequence(kLastPositions, "seqlens_k"));
    span_.length = CheckPosition(last, span_.total) + 1;
    const Dim queries = query_.dim(2);
    Value count = builder_.DimValue(queries);
    if (c_.input(kQueryLengths)) {
      ABSL_ASSIGN_OR_RETURN(count, PerSequence(kQueryLengths, "query_seqlens"));
      count = CheckPosition(count, queries + 1);
      is_real_ = Lt(Positions(builder_, queries, 2, 4), count);
      is_prompt_ = builder_.Scalar(DType::kBool, 0);
    } else {
      is_prompt_ = Eq(count, builder_.DimValue(span_.total));
    }
    // A prompt starts every sequence, and is padded at the end of the shorter ones.
    span_.first = CheckPosition(Select(is_prompt_, 0, span_.length - count), span_.total + 1);
    return absl::OkStatus();
  }

  absl::Status Normalize() {
    CLUSTERJIT_REQUIRE(!c_.input(kQueryNorm) == !c_.input(kKeyNorm),
                       "q_norm_weight and k_norm_weight must be given together");
    if (!c_.input(kQueryNorm)) return absl::OkStatus();
    const auto normalized = [&](Value x, Input input, const char* name) -> absl::StatusOr<Value> {
      ABSL_RETURN_IF_ERROR(
          RequireShape(c_.input(input), {x.dim(3)}, absl::StrCat(name, "_weight")));
      const float epsilon =
          c_.Float(absl::StrCat(name, "_epsilon"), c_.Float("qk_norm_epsilon", 1e-6F));
      return Apply(c_, "RMSNormalization", {x, c_.input(input)}, {{"epsilon", epsilon}});
    };
    ABSL_ASSIGN_OR_RETURN(query_, normalized(query_, kQueryNorm, "q_norm"));
    ABSL_ASSIGN_OR_RETURN(key_, normalized(key_, kKeyNorm, "k_norm"));
    return absl::OkStatus();
  }

  Value QueryPositions() const { return span_.first + Positions(builder_, query_.dim(2), 2, 4); }

  absl::Status Rotate() {
    const Value cosines = c_.input(kCosines), sines = c_.input(kSines);
    CLUSTERJIT_REQUIRE(cosines && sines, "do_rotary needs cos_cache and sin_cache");
    const Shape shape = {query_.dim(0), query_.dim(2)};
    Value positions = Reshape(QueryPositions(), shape);
    if (c_.input(kPositionIds)) {
      ABSL_ASSIGN_OR_RETURN(const Value ids,
                            AsWholeNumbers(c_.input(kPositionIds), "position_ids"));
      CLUSTERJIT_REQUIRE(ids.rank() == 2 && c_.env().ExpectEqual(ids.dim(0), shape[0]) &&
                             ExpectWithin(c_.env(), shape[1], ids.dim(1)),
                         "position_ids must have shape ", ToString(shape), ", not ",
                         ToString(ids.shape()));
      // A prompt counts on from the very first of them.
      const Value zero = builder_.DimValue(0);
      positions = Select(is_prompt_, Gather(ids, shape, {-1, -1}, {zero, zero}) + positions,
                         SliceAxis(ids, 1, 0, shape[1]));
    }
    if (is_real_) positions = Select(Reshape(is_real_, shape), positions, 0);
    const bool interleaved = c_.Int("rotary_interleaved", 0) == 1;
    ABSL_ASSIGN_OR_RETURN(query_, RotateHeads(c_, query_, cosines, sines, positions, interleaved));
    if (appends_) {
      ABSL_ASSIGN_OR_RETURN(key_, RotateHeads(c_, key_, cosines, sines, positions, interleaved));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<UpdatedCache> Store(std::string_view name, Value fresh, Input past,
                                     Input scale) const {
    if (is_real_ && appends_) fresh = Select(is_real_, fresh, 0);
    return UpdateCache(c_, {name, c_.input(past), fresh, c_.input(scale)}, span_, appends_);
  }

  // `key` has the position of each of the operands' keys.
  absl::Status Mask(Value key, AttentionOperands& operands) const {
    const int64_t causal = c_.Int("causal", 1), window = c_.Int("local_window_size", -1);
    CLUSTERJIT_REQUIRE(causal == 0 || causal == 1, "causal must be 0 or 1, not ", causal);
    CLUSTERJIT_REQUIRE(causal == 1 || window < 0, "local_window_size needs causal attention");
    // The newest key that each query sees. Padding sees what the last real query does.
    Value newest = span_.length - 1;
    if (causal == 1) newest = Minimum(QueryPositions(), newest);
    Value visible = Le(key, newest);
    if (window >= 0) {
      visible = And(visible, Lt(newest - key, builder_.IntScalar(DType::kI64, window)));
    }
    operands.conditions = {visible};
    Value bias = c_.input(kBias);
    operands.may_hide_all = window == 0 || bias;
    if (!bias) return absl::OkStatus();
    ABSL_RETURN_IF_ERROR(RequireRank(bias, 4, "attention_bias"));
    ABSL_RETURN_IF_ERROR(RequireShape(bias, {bias.dim(0), bias.dim(1), query_.dim(2), span_.total},
                                      "attention_bias"));
    if (span_.window > 0) {
      bias = BroadcastTo(bias, {query_.dim(0), bias.dim(1), bias.dim(2), bias.dim(3)});
      bias = Gather(bias, Joined(DimRange(bias, 0, 3), {key.dim(3)}), {0, 1, 2, -1}, {key});
    }
    operands.bias = bias;
    return absl::OkStatus();
  }

  OpContext& c_;
  Builder& builder_;
  Value query_;  // By heads, as are the next two.
  Value key_;
  Value value_;
  bool appends_ = true;
  TokenSpan span_;
  Value is_prompt_;
  Value is_real_;  // Which queries are not padding, if query_seqlens says.
};

Dim GroupQueryAttentionFlops(const OpContext& c) {
  Dim keys = OnlyDim(c.input(GroupQueryLowering::kTotalLength), "").value_or(0);
  if (c.Int("sliding_window_cache", 0) != 0) {
    keys = Min(keys, c.input(GroupQueryLowering::kPastKey).dim(2) + c.input(0).dim(1));
  }
  return PerOutputElement(4)(c) * keys;
}

}  // namespace

void AddGroupQueryAttentionOps(OpTable& table) {
  constexpr OpSignature kSignature = {
      .inputs =
          "query:T key?:T value?:T past_key?:C past_value?:C seqlens_k:int32 "
          "total_sequence_length:int32 cos_cache?:T sin_cache?:T position_ids?:int64 "
          "attention_bias?:T head_sink?:T k_scale?:S v_scale?:S q_norm_weight?:T k_norm_weight?:T "
          "query_seqlens?:int32",
      .outputs = "output:T present_key?:C present_value?:C output_qk?:T",
      .attributes =
          "causal:int do_rotary:int k_norm_epsilon:float k_quant_type:string "
          "kv_cache_bit_width:int kv_num_heads!:int local_window_size:int num_heads!:int "
          "q_norm_epsilon:float qk_norm_epsilon:float qk_output:int rotary_interleaved:int "
          "scale:float sliding_window_cache:int smooth_softmax:int softcap:float "
          "v_quant_type:string"};
  table.Add({.name = "GroupQueryAttention",
             .domain = kMicrosoftDomain,
             .kind = OpKind::kContraction,
             .signatures = {kSignature},
             .lower = [](OpContext& c) { return GroupQueryLowering(c).Run(); },
             .flops = GroupQueryAttentionFlops,
             .constant_inputs = {GroupQueryLowering::kTotalLength}});
}

}  // namespace clusterjit
