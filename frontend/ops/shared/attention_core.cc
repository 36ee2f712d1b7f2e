#include "frontend/ops/shared/attention_core.h"

#include <utility>

#include "frontend/ops/shared/numeric.h"

namespace clusterjit {
namespace {

Value SwapTimeAndHeads(Value x) { return Transpose(x, {0, 2, 1, 3}); }

// Query heads that share a key head get an axis of their own. It stays from the first product to
// the second, since a reshape between them would keep the compiler from moving the softmax's
// division.
class HeadGroups {
 public:
  HeadGroups(Dim key_heads, Dim group)
      : key_heads_(std::move(key_heads)), group_(std::move(group)) {}

  // `x` has at most rank 4, and broadcasts to all the query heads.
  Value Split(Value x) const {
    if (!x) return x;
    x = Reshape(x, Joined(Shape(4 - x.rank(), 1), x.shape()));
    if (group_ == 1) return x;
    if (x.dim(1) == 1) return Reshape(x, {x.dim(0), 1, 1, x.dim(2), x.dim(3)});
    x = BroadcastTo(x, {x.dim(0), key_heads_ * group_, x.dim(2), x.dim(3)});
    return Reshape(x, {x.dim(0), key_heads_, group_, x.dim(2), x.dim(3)});
  }

  Value Join(Value x) const {
    return group_ == 1 ? x : Reshape(x, {x.dim(0), key_heads_ * group_, x.dim(3), x.dim(4)});
  }

  // Multiplies each head's matrix in `a` by that of its group in `b`, or by its transpose.
  Value Multiply(Value a, Value b, bool transposed) const {
    const Axes b_labels = transposed ? Axes{0, 1, 4, 5} : Axes{0, 1, 5, 4};
    return group_ == 1 ? Contract(a, {0, 1, 3, 5}, b, b_labels, {0, 1, 3, 4})
                       : Contract(a, {0, 1, 2, 3, 5}, b, b_labels, {0, 1, 2, 3, 4});
  }

 private:
  Dim key_heads_;
  Dim group_;
};

Value RowMaximum(Value x) { return Reduce(x, prim::Reducer::kMax, {x.rank() - 1}, true); }

// Whether each query has a key, by the masks and whatever the scores are. Absent without masks.
Value SeesSomeKey(Value bias, const std::vector<Value>& conditions) {
  Value visible;
  for (const Value condition : conditions) visible = visible ? And(visible, condition) : condition;
  if (!bias) return visible ? RowMaximum(visible) : Value();
  return Ne(RowMaximum(visible ? Select(visible, bias, -kInfinity) : bias), -kInfinity);
}

// The part of each row's weight that a key with the score `sink` leaves to the others.
Value ShareBesideSink(Value scores, Value sink) {
  const Value top = RowMaximum(scores);
  const Value total = SumOver(Exp(scores - top), {scores.rank() - 1});
  return total / (total + Exp(sink - top));
}

}  // namespace

absl::StatusOr<Value> SplitHeads(const OpContext& c, Value x, std::string_view attribute) {
  const int64_t heads = c.Int(attribute, 0);
  CLUSTERJIT_REQUIRE(heads > 0 && c.env().ExpectEqual(Mod(x.dim(2), heads), 0), attribute, " is ",
                     heads, ", which does not divide the last axis of shape ", ToString(x.shape()));
  return Reshape(x, {x.dim(0), x.dim(1), heads, FloorDiv(x.dim(2), heads)});
}

absl::StatusOr<Value> HeadsFirst(const OpContext& c, Value x, std::string_view name,
                                 std::string_view attribute) {
  if (x.rank() == 4) return x;
  CLUSTERJIT_REQUIRE(x.rank() == 3, name, " must have rank 3 or 4, but has shape ",
                     ToString(x.shape()));
  ABSL_ASSIGN_OR_RETURN(const Value split, SplitHeads(c, x, attribute));
  return SwapTimeAndHeads(split);
}

Value RestoreRank(Value y, int rank) {
  return rank == 4 ? y : Reshape(SwapTimeAndHeads(y), {y.dim(0), y.dim(2), y.dim(1) * y.dim(3)});
}

absl::StatusOr<Dim> GroupSize(ShapeEnv& env, const Dim& query_heads, const Dim& key_heads) {
  if (env.Equal(query_heads, key_heads)) return Dim(1);
  const Dim group = FloorDiv(query_heads, key_heads);
  CLUSTERJIT_REQUIRE(env.ExpectEqual(group * key_heads, query_heads), "the ", query_heads,
                     " query heads are not a multiple of the ", key_heads, " key heads");
  return group;
}

absl::Status CheckPast(Value past, Value x, std::string_view name) {
  if (!past) return absl::OkStatus();
  ABSL_RETURN_IF_ERROR(RequireRank(past, 4, name));
  CLUSTERJIT_REQUIRE(past.dtype() == x.dtype(), name, " must hold ", DTypeName(x.dtype()), ", not ",
                     DTypeName(past.dtype()));
  return RequireShape(past, {x.dim(0), x.dim(1), past.dim(2), x.dim(3)}, name);
}

absl::StatusOr<Value> AppendToPast(Value past, Value x, std::string_view name) {
  ABSL_RETURN_IF_ERROR(CheckPast(past, x, name));
  return past ? Concat({past, x}, 2) : x;
}

absl::StatusOr<AttentionSteps> Attend(const AttentionOperands& operands) {
  const Value q = Widen(operands.query), k = Widen(operands.key), v = Widen(operands.value);
  Builder& builder = q.builder();
  ABSL_RETURN_IF_ERROR(RequireFloat(q, "Q"));
  ABSL_RETURN_IF_ERROR(RequireFloat(v, "V"));
  ABSL_RETURN_IF_ERROR(RequireShape(k, {q.dim(0), k.dim(1), k.dim(2), q.dim(3)}, "K, by heads,"));
  ABSL_RETURN_IF_ERROR(RequireShape(v, {q.dim(0), k.dim(1), k.dim(2), v.dim(3)}, "V, by heads,"));
  for (const Value mask : Joined({operands.bias}, operands.conditions)) {
    CLUSTERJIT_REQUIRE(!mask || mask.rank() <= 4, "a mask must have rank 4 or less, but has shape ",
                       ToString(mask.shape()));
  }
  ABSL_ASSIGN_OR_RETURN(const Dim group, GroupSize(builder.env(), q.dim(1), k.dim(1)));
  const HeadGroups heads(k.dim(1), group);
  const Value bias = operands.bias ? heads.Split(Convert(operands.bias, q.dtype())) : Value();
  std::vector<Value> conditions = operands.conditions;
  for (Value& condition : conditions) condition = heads.Split(condition);
  const Value has_key = operands.may_hide_all ? SeesSomeKey(bias, conditions) : Value();
  const Value grouped = heads.Split(q);
  // Stages run in the order of their last instructions, the broadcast's reshape among them, and one
  // between the two products would part them.
  const Shape output_shape = Joined(DimRange(grouped, 0, grouped.rank() - 1), {v.dim(3)});
  const Value has_output = has_key ? BroadcastTo(has_key, output_shape) : Value();

  const Value products = heads.Multiply(grouped, k, /*transposed=*/true);
  ABSL_RETURN_IF_ERROR(builder.status());
  const Value scaled = operands.scale ? Scaled(products, *operands.scale)
                                      : products * (1 / Sqrt(DimLike(products, q.dim(3))));
  const double cap = operands.softcap;
  const Value capped = cap > 0 ? Tanh(scaled / cap) * cap : scaled;
  Value masked = capped;
  if (bias) masked = masked + BroadcastTo(bias, capped.shape());
  for (const Value condition : conditions) {
    masked = Select(BroadcastTo(condition, capped.shape()), masked, -kInfinity);
  }
  const Value weights = Softmax(operands.softmax_in_double ? Convert(masked, DType::kF64) : masked,
                                {masked.rank() - 1});

  // These change whole rows, so they can follow the second product and leave the softmax plain.
  const auto adjust = [&](Value x, Value is_kept) {
    if (const Value sink = operands.sink) {
      const Value by_heads = heads.Split(AlignAt(Convert(sink, q.dtype()), 1, 4));
      x = x * Convert(ShareBesideSink(masked, by_heads), x.dtype());
    }
    if (is_kept) x = Select(is_kept, x, 0);
    return heads.Join(x);
  };
  return AttentionSteps{
      .scaled = heads.Join(scaled),
      .capped = heads.Join(capped),
      .masked = heads.Join(masked),
      .weights = adjust(weights, has_key),
      .output =
          adjust(heads.Multiply(Convert(weights, v.dtype()), v, /*transposed=*/false), has_output)};
}

}  // namespace clusterjit
