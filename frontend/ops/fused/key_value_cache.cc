#include "frontend/ops/fused/key_value_cache.h"

#include <string>

#include "frontend/ops/fused/support.h"
#include "frontend/ops/shared/attention_core.h"
#include "frontend/ops/shared/choice.h"
#include "frontend/ops/shared/numeric.h"

namespace clusterjit {
namespace {

// A cache holds floats, or their multiples of `scale`: as int8, or plus 8 as the two halves of a
// uint8, the low one first.
struct CacheEncoding {
  int64_t bits = 0;
  Value scale;

  Value Encode(Value x) const {
    if (bits == 0) return x;
    const Value steps = Unary(prim::Op::kRound, x / scale);
    if (bits == 8) return Convert(steps, DType::kI8);
    const Value codes = Convert(Minimum(steps + 8, 15), DType::kU8);
    const Dim bytes = FloorDiv(x.dim(3), 2);
    return SliceAxis(codes, 3, 0, bytes, 2) + SliceAxis(codes, 3, 1, bytes, 2) * 16;
  }

  Value Decode(Value x) const {
    if (bits == 0) return x;
    if (bits == 8) return Convert(x, scale.dtype()) * scale;
    const Value shifts = Convert(Positions(x.builder(), 2) * 4, DType::kU8);
    const Value codes = And(Binary(prim::Op::kShiftRight, AlignAt(x, 0, 5), shifts), 15);
    const Shape shape = Joined(DimRange(x, 0, 3), {x.dim(3) * 2});
    return (Convert(Reshape(codes, shape), scale.dtype()) - 8) * scale;
  }
};

absl::StatusOr<CacheEncoding> ReadCacheEncoding(const OpContext& c, const CacheOperands& operands) {
  const std::string_view letter = operands.name.substr(0, 1);
  const std::string attribute = absl::StrCat(letter, "_quant_type");
  const std::string type = c.String(attribute, "NONE");
  ABSL_RETURN_IF_ERROR(CheckChoice(attribute, type, {"NONE", "PER_TENSOR", "PER_CHANNEL"}));
  if (type == "NONE") return CacheEncoding();
  const Value x = operands.fresh;
  const int64_t bits = c.Int("kv_cache_bit_width", 0);
  CLUSTERJIT_REQUIRE(bits == 4 || bits == 8, "kv_cache_bit_width must be 4 or 8, not ", bits);
  CLUSTERJIT_REQUIRE(bits == 8 || c.env().ExpectEqual(Mod(x.dim(3), 2), 0),
                     "a cache of 4 bits needs heads of even size, not ", x.dim(3));
  const Shape shape = type == "PER_TENSOR" ? Shape() : Shape{1, x.dim(1), 1, x.dim(3)};
  CLUSTERJIT_REQUIRE(
      operands.scale && c.env().ExpectEqual(Product(operands.scale.shape()), Product(shape)),
      attribute, " ", type, " needs a ", letter, "_scale of size ", Product(shape));
  return CacheEncoding{bits, Convert(Reshape(operands.scale, shape), x.dtype())};
}

// `capacity` rows: the first `kept` of `past`, then `fresh` if there is one, then zeros. In the
// memory of `past`, as in ONNX Runtime, the rest stay as they were.
Value AppendRows(Value past, Value kept, Value fresh, const Dim& capacity) {
  Builder& builder = past.builder();
  const Value cleared = Select(Lt(Positions(builder, past.dim(2), 2, 4), kept), past, 0);
  const Value cache = ResizeAxis(cleared, 2, capacity);
  if (!fresh) return cache;
  return Scatter(cache, fresh, {0, 1, -1, 3}, {kept + Positions(builder, fresh.dim(2), 2, 4)},
                 prim::Reducer::kReplace, /*is_cleared_cache=*/cleared.id() != past.id());
}

absl::StatusOr<UpdatedCache> UpdateWholeCache(Value past, Value fresh, const TokenSpan& span) {
  const Dim capacity = Max(span.total, past.dim(2));
  const Dim most_kept = fresh ? Min(past.dim(2), capacity - fresh.dim(2)) : past.dim(2);
  const Value kept = CheckPosition(fresh ? span.first : span.length, most_kept + 1);
  const Value present = AppendRows(past, kept, fresh, capacity);
  return UpdatedCache{present, SliceAxis(present, 2, 0, span.total),
                      Positions(past.builder(), span.total, 3, 4)};
}

// When such a cache is full, it drops all the rows that the next token's window does not need.
absl::StatusOr<UpdatedCache> UpdateWindowedCache(Value past, Value fresh, const TokenSpan& span) {
  Builder& builder = past.builder();
  const Dim capacity = past.dim(2);
  CLUSTERJIT_REQUIRE(fresh, "sliding_window_cache needs a key and a value for each query");
  CLUSTERJIT_REQUIRE(ExpectWithin(builder.env(), span.window, capacity), "the cache's ", capacity,
                     " rows cannot hold a local_window_size of ", span.window);
  const Value stride = builder.DimValue(capacity - span.window + 1);
  const auto dropped = [&](Value tokens) {
    return (Maximum(tokens - builder.DimValue(capacity), 0) + stride - 1) / stride * stride;
  };
  const Value before = dropped(span.first), after = dropped(span.length);
  const Dim rows = capacity + fresh.dim(2);
  const Value all = AppendRows(past, span.first - before, fresh, rows);
  const Value position = Positions(builder, capacity, 2, 4) + after;
  const Value moved = Gather(all, past.shape(), {0, 1, -1, 3}, {position - before});
  return UpdatedCache{Select(Lt(position, span.length), moved, 0), all,
                      Positions(builder, rows, 3, 4) + before};
}

}  // namespace

absl::StatusOr<UpdatedCache> UpdateCache(const OpContext& c, const CacheOperands& operands,
                                         const TokenSpan& span, bool appends) {
  ABSL_ASSIGN_OR_RETURN(const CacheEncoding encoding, ReadCacheEncoding(c, operands));
  const Value coded = encoding.Encode(operands.fresh);
  ABSL_RETURN_IF_ERROR(CheckPast(operands.past, coded, absl::StrCat("past_", operands.name)));
  const Shape empty = {coded.dim(0), coded.dim(1), 0, coded.dim(3)};
  const Value past = operands.past ? operands.past : Filled(c.builder(), coded.dtype(), empty, 0);
  const Value fresh = appends ? coded : Value();
  ABSL_ASSIGN_OR_RETURN(UpdatedCache cache, span.window > 0 ? UpdateWindowedCache(past, fresh, span)
                                                            : UpdateWholeCache(past, fresh, span));
  cache.rows = encoding.Decode(cache.rows);
  return cache;
}

}  // namespace clusterjit
