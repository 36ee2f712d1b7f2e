// Pack and Unpack: small codes as a stream of bits.

#include <bit>

#include "frontend/ops/families.h"
#include "frontend/ops/op_context.h"
#include "frontend/ops/shared/casts.h"
#include "frontend/ops/shared/numeric.h"

namespace clusterjit {
namespace {

// A group of codes is stored as one number, of which they are the digits, lowest first.
struct DigitGroups {
  int64_t radix = 0;
  std::vector<int64_t> place_values;
  int bits = 0;

  int64_t size() const { return std::ssize(place_values); }
  Dim CountFor(const Dim& codes) const { return CeilDiv(codes, size()); }
  Dim WordsFor(const Dim& codes, DType word) const {
    return CeilDiv(CountFor(codes) * bits, BitWidth(word));
  }
  Value PlaceValues(Builder& builder) const {
    return builder.Constant(Tensor::Of({size()}, place_values));
  }
};

absl::StatusOr<DigitGroups> ReadDigitGroups(const NodeView& node) {
  CLUSTERJIT_REQUIRE(
      node.Has("bits") != node.Has("radix") && node.Has("radix") == node.Has("group_size"),
      "give either bits, or radix and group_size");
  const int64_t bits = node.Int("bits", 1);
  CLUSTERJIT_REQUIRE(bits >= 1 && bits <= 8, "bits must lie between 1 and 8, not ", bits);
  DigitGroups groups{.radix = node.Int("radix", int64_t{1} << bits)};
  CLUSTERJIT_REQUIRE(groups.radix >= 2 && groups.radix <= 256,
                     "radix must lie between 2 and 256, not ", groups.radix);
  const int64_t size = node.Int("group_size", 1);
  CLUSTERJIT_REQUIRE(size > 0, "group_size must be positive, not ", size);
  int64_t place = 1;
  while (groups.size() < size) {
    groups.place_values.push_back(place);
    CLUSTERJIT_REQUIRE(!__builtin_mul_overflow(place, groups.radix, &place), size,
                       " digits of radix ", groups.radix, " do not fit in 63 bits");
  }
  groups.bits = std::bit_width(static_cast<uint64_t>(place - 1));
  return groups;
}

absl::Status RequireWordType(DType dtype) {
  CLUSTERJIT_REQUIRE(dtype == DType::kU8 || dtype == DType::kU32,
                     "packed words must be uint8 or uint32, not ", DTypeName(dtype));
  return absl::OkStatus();
}

// Exchanges the node's axis with the last, and so also undoes that.
absl::StatusOr<Value> SwapPackedAxis(const NodeView& node, Value x) {
  ABSL_ASSIGN_OR_RETURN(const int64_t axis, NormalizeAxis(node.Int("axis", -1), x.rank()));
  Axes order = AxisRange(0, x.rank());
  std::swap(order[axis], order.back());
  return Transpose(x, order);
}

// Reads the last axis, of fields `from` bits wide, as `count` int64 fields of `to` bits.
Value RegroupBits(Value fields, int from, int to, const Dim& count) {
  Builder& builder = fields.builder();
  const int last = fields.rank() - 1;
  const int most_overlapping = (to + from - 2) / from + 1;
  const Value start = Positions(builder, count, 1, 2) * to;
  const Value source = start / from + Positions(builder, most_overlapping, 0, 2);
  const Value field = Select(Lt(source, builder.DimValue(fields.dim(last))),
                             Convert(Take(fields, last, source), DType::kI64), 0);
  // A shift by a negative count gives 0.
  const Value offset = source * from - start;
  const Value placed = Or(Binary(prim::Op::kShiftLeft, field, offset),
                          Binary(prim::Op::kShiftRight, field, -offset));
  return And(Reduce(placed, prim::Reducer::kSum, {last}, /*keep_dims=*/false),
             builder.IntScalar(DType::kI64, INT64_MAX >> (63 - to)));
}

absl::Status LowerPack(OpContext& c) {
  CLUSTERJIT_REQUIRE(c.input(0).dtype() == DType::kU8, "X must be uint8, not ",
                     DTypeName(c.input(0).dtype()));
  ABSL_ASSIGN_OR_RETURN(const DigitGroups groups, ReadDigitGroups(c));
  ABSL_ASSIGN_OR_RETURN(const DType word, ElementType(c.Int("output_type", 2), "output_type"));
  ABSL_RETURN_IF_ERROR(RequireWordType(word));
  ABSL_ASSIGN_OR_RETURN(const Value codes, SwapPackedAxis(c, c.input(0)));
  const int last = codes.rank() - 1;
  const Dim count = groups.CountFor(codes.dim(last));
  const Value digits = Reshape(ResizeAxis(codes, last, count * groups.size()),
                               Joined(DimRange(codes, 0, last), {count, groups.size()}));
  const Value numbers = Reduce(Convert(digits, DType::kI64) * groups.PlaceValues(c.builder()),
                               prim::Reducer::kSum, {last + 1}, /*keep_dims=*/false);
  const Value words =
      RegroupBits(numbers, groups.bits, BitWidth(word), groups.WordsFor(codes.dim(last), word));
  ABSL_ASSIGN_OR_RETURN(const Value y, SwapPackedAxis(c, Convert(words, word)));
  return c.Return(y);
}

absl::Status LowerUnpack(OpContext& c) {
  const DType word = c.input(0).dtype();
  ABSL_RETURN_IF_ERROR(RequireWordType(word));
  ABSL_ASSIGN_OR_RETURN(const DigitGroups groups, ReadDigitGroups(c));
  ABSL_ASSIGN_OR_RETURN(const Value words, SwapPackedAxis(c, c.input(0)));
  ABSL_ASSIGN_OR_RETURN(const Dim codes, OnlyDim(c.input(1), "count"));
  const int last = words.rank() - 1;
  // The bounds come first, so that counting the words cannot overflow.
  CLUSTERJIT_REQUIRE(
      c.env().AtMost(0, codes) && c.env().AtMost(codes, words.dim(last) * BitWidth(word)) &&
          c.env().ExpectEqual(groups.WordsFor(codes, word), words.dim(last)),
      "count is ", codes, ", which does not match the ", words.dim(last), " words of a row");
  const Dim count = groups.CountFor(codes);
  const Value numbers = RegroupBits(words, BitWidth(word), groups.bits, count);
  const Value digits =
      Binary(prim::Op::kRem, AlignAt(numbers, 0, last + 2) / groups.PlaceValues(c.builder()),
             c.builder().DimValue(groups.radix));
  const Value padded = Reshape(Convert(digits, DType::kU8),
                               Joined(DimRange(words, 0, last), {count * groups.size()}));
  ABSL_ASSIGN_OR_RETURN(const Value y, SwapPackedAxis(c, SliceAxis(padded, last, 0, codes)));
  return c.Return(y);
}

}  // namespace

void AddPackingOps(OpTable& table) {
  table.Add({.name = "Pack",
             .signatures = {{29, "X:uint8", "Y:W",
                             "axis:int bits:int group_size:int output_type:int radix:int"}},
             .lower = LowerPack,
             .flops = PerInputElement(2)});
  table.Add({.name = "Unpack",
             .signatures = {{29, "X:W count:int64", "Y:uint8",
                             "axis:int bits:int group_size:int radix:int"}},
             .lower = LowerUnpack,
             .flops = PerOutputElement(2),
             .constant_inputs = {1}});
}

}  // namespace clusterjit
