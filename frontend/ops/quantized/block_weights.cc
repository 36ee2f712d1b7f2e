// Products and look-ups whose weights are packed in a few bits each, with a scale for each block.

#include <algorithm>
#include <bit>
#include <cstdint>
#include <vector>

#include "frontend/ops/op_context.h"
#include "frontend/ops/quantized/families.h"
#include "frontend/ops/quantized/operands.h"
#include "frontend/ops/shared/casts.h"
#include "frontend/ops/shared/numeric.h"
#include "frontend/ops/standard/standard_ops.h"

namespace clusterjit {
namespace {

// Keeps products of the attributes far from overflow.
constexpr int64_t kLargestExtent = int64_t{1} << 30;

absl::StatusOr<int64_t> ReadExtent(const OpContext& c, std::string_view name) {
  const int64_t extent = c.Int(name, 0);
  CLUSTERJIT_REQUIRE(extent >= 0 && extent <= kLargestExtent, name, " cannot be ", extent);
  return extent;
}

absl::StatusOr<int64_t> ReadBlockSize(const OpContext& c) {
  const int64_t size = c.Int("block_size", 128);
  CLUSTERJIT_REQUIRE(
      size >= 16 && size <= kLargestExtent && std::has_single_bit(static_cast<uint64_t>(size)),
      "block_size must be a power of two from 16, not ", size);
  return size;
}

absl::StatusOr<int> ReadBits(const OpContext& c) {
  const int64_t bits = c.Int("bits", 4);
  CLUSTERJIT_REQUIRE(bits == 2 || bits == 4 || bits == 8, "bits must be 2, 4 or 8, not ", bits);
  return static_cast<int>(bits);
}

enum class BitOrder : uint8_t { kLowFirst, kHighFirst };

// The first `count` numbers of `bits` bits each that the last axis of `bytes` holds, as uint8.
Value Unpack(Value bytes, int bits, const Dim& count, BitOrder order = BitOrder::kLowFirst) {
  const int64_t last = bytes.rank() - 1;
  if (bits < 8) {
    std::vector<uint8_t> shifts;
    for (int shift = 0; shift < 8; shift += bits) shifts.push_back(shift);
    if (order == BitOrder::kHighFirst) std::ranges::reverse(shifts);
    const int64_t each = 8 / bits;
    const Value shifted = Binary(prim::Op::kShiftRight, AlignAt(bytes, 0, last + 2),
                                 bytes.builder().Constant(Tensor::Of<uint8_t>({each}, shifts)));
    bytes = Reshape(And(shifted, (1 << bits) - 1),
                    Joined(DimRange(bytes, 0, last), {bytes.dim(last) * each}));
  }
  return SliceAxis(bytes, last, 0, count);
}

// `x` in `shape`. Older quantisers merge some of the last axes, or all of them.
absl::StatusOr<Value> Unflatten(Value x, const Shape& shape, std::string_view name) {
  ShapeEnv& env = x.builder().env();
  const bool may_be_merged = x.rank() == 1 || (x.rank() > 1 && env.ExpectEqual(x.dim(0), shape[0]));
  CLUSTERJIT_REQUIRE(may_be_merged && env.ExpectEqual(Product(x.shape()), Product(shape)), name,
                     " must have shape ", ToString(shape), ", not ", ToString(x.shape()));
  return Reshape(x, shape);
}

absl::Status CheckLeftOperand(Value a, int64_t depth) {
  ABSL_RETURN_IF_ERROR(RequireFloat(a, "A"));
  ABSL_RETURN_IF_ERROR(RequireMinRank(a, 1, "A"));
  return RequireShape(a, Joined(DimRange(a, 0, a.rank() - 1), {depth}), "A");
}

// How MatMulNBits stores its weights: `rows` of `depth` numbers.
struct BlockLayout {
  int64_t rows;
  int64_t depth;
  int64_t block_size;
  int bits;

  int64_t blocks() const { return (depth + block_size - 1) / block_size; }
  Shape packed_shape() const { return {rows, blocks(), block_size * bits / 8}; }
};

// As [rows, blocks], in `dtype`.
absl::StatusOr<Value> ReadBlockZeroPoints(const OpContext& c, const BlockLayout& layout,
                                          DType dtype) {
  const Value given = c.input(3);
  const Shape shape = {layout.rows, layout.blocks()};
  if (!given) return Filled(c.builder(), dtype, shape, 1 << (layout.bits - 1));
  if (given.dtype() == dtype) return Unflatten(given, shape, "zero_points");
  CLUSTERJIT_REQUIRE(given.dtype() == DType::kU8,
                     "zero_points must be uint8 or have the type of A, not ",
                     DTypeName(given.dtype()));
  ABSL_ASSIGN_OR_RETURN(
      const Value packed,
      Unflatten(given, {layout.rows, CeilDiv(layout.blocks() * layout.bits, 8)}, "zero_points"));
  return Convert(Unpack(packed, layout.bits, layout.blocks()), dtype);
}

// The weights of MatMulNBits, as [rows, depth].
absl::StatusOr<Value> DequantizeBlocks(const OpContext& c, const BlockLayout& layout) {
  const DType dtype = c.input(0).dtype();
  ABSL_RETURN_IF_ERROR(RequireElementType(c.input(2), dtype, "scales"));
  ABSL_ASSIGN_OR_RETURN(const Value packed, Unflatten(c.input(1), layout.packed_shape(), "B"));
  ABSL_ASSIGN_OR_RETURN(const Value scales,
                        Unflatten(c.input(2), {layout.rows, layout.blocks()}, "scales"));
  ABSL_ASSIGN_OR_RETURN(const Value zero_points, ReadBlockZeroPoints(c, layout, dtype));
  const Value codes = Convert(Unpack(packed, layout.bits, layout.block_size), dtype);
  const int64_t padded_depth = layout.blocks() * layout.block_size;
  const auto as_rows = [&](Value blocked) {
    return SliceAxis(Reshape(blocked, {layout.rows, padded_depth}), 1, 0, layout.depth);
  };

  Value groups = c.input(4);
  if (!groups) return as_rows((codes - AlignAt(zero_points, 0, 3)) * AlignAt(scales, 0, 3));
  // Each position along the depth names the block whose scale and zero point it takes.
  ABSL_RETURN_IF_ERROR(RequireElementType(groups, DType::kI32, "g_idx"));
  if (groups.rank() != 1 || !c.env().Equal(groups.dim(0), padded_depth)) {
    ABSL_RETURN_IF_ERROR(RequireShape(groups, {layout.depth}, "g_idx"));
  }
  groups = CheckPosition(SliceAxis(groups, 0, 0, layout.depth), layout.blocks());
  return (as_rows(codes) - Take(zero_points, 1, groups)) * Take(scales, 1, groups);
}

// A model leaves a projection out by giving B its usual shape, but for extents of 0.
bool OmitsWeights(Value packed, const Shape& usual) {
  ShapeEnv& env = packed.builder().env();
  return env.Equal(Product(packed.shape()), 0) &&
         std::ranges::equal(packed.shape(), usual, [&](const Dim& extent, const Dim& expected) {
           return env.Equal(extent, 0) || env.Equal(extent, expected);
         });
}

// `a`, filled up to whole blocks, with each rounded to 127ths of its largest magnitude.
Value RoundToBytes(Value a, const BlockLayout& layout) {
  if (const Dim missing = layout.depth - a.dim(a.rank() - 1);
      !a.builder().env().Equal(missing, 0)) {
    const Shape filling = Joined(DimRange(a, 0, a.rank() - 1), {missing});
    a = Concat({a, Filled(a.builder(), a.dtype(), filling, 0)}, a.rank() - 1);
  }
  const Shape outer = Joined(DimRange(a, 0, a.rank() - 1), {layout.blocks()});
  const Value blocks = Reshape(a, Joined(outer, {layout.block_size}));
  const Value largest = Reduce(Abs(blocks), prim::Reducer::kMax, {a.rank()}, false);
  const Value steps = Select(Eq(largest, 0), 0, 127 / largest);
  const Value bytes =
      Convert(Unary(prim::Op::kRound, blocks * AlignAt(steps, 0, blocks.rank())), DType::kI8);
  const Value rounded = Convert(bytes, DType::kF32) * AlignAt(largest / 127, 0, blocks.rank());
  return Reshape(rounded, a.shape());
}

// `accuracy_level` is the least that the model accepts. Only level 4, bytes, is worth taking up.
absl::Status LowerMatMulNBits(OpContext& c) {
  BlockLayout layout{};
  ABSL_ASSIGN_OR_RETURN(layout.rows, ReadExtent(c, "N"));
  ABSL_ASSIGN_OR_RETURN(layout.depth, ReadExtent(c, "K"));
  ABSL_ASSIGN_OR_RETURN(layout.block_size, ReadBlockSize(c));
  ABSL_ASSIGN_OR_RETURN(layout.bits, ReadBits(c));
  CLUSTERJIT_REQUIRE(c.Int("weight_prepacked", 0) == 0,
                     "weight_prepacked is not supported: it means a GPU's layout");
  const Value a = c.input(0);
  const Value bias = c.input(5);
  ABSL_RETURN_IF_ERROR(CheckLeftOperand(a, layout.depth));
  ABSL_RETURN_IF_ERROR(RequireElementType(c.input(1), DType::kU8, "B"));
  ABSL_RETURN_IF_ERROR(RequireElementType(bias, a.dtype(), "bias"));
  ABSL_RETURN_IF_ERROR(RequireShape(bias, {layout.rows}, "bias"));

  if (OmitsWeights(c.input(1), layout.packed_shape())) {
    return c.Return(BroadcastTo(bias ? bias : ZeroOf(c.builder(), a.dtype()),
                                Joined(DimRange(a, 0, a.rank() - 1), {layout.rows})));
  }
  const bool takes_bytes = c.Int("accuracy_level", 0) == 4 && a.dtype() == DType::kF32 &&
                           layout.depth > 0 && !c.input(4);
  if (takes_bytes) layout.depth = layout.blocks() * layout.block_size;
  ABSL_ASSIGN_OR_RETURN(const Value weights, DequantizeBlocks(c, layout));
  const Value y = MatMul(takes_bytes ? RoundToBytes(a, layout) : a, Transpose(weights, {1, 0}));
  return c.Return(bias ? y + bias : y);
}

// What the codes of bitsandbytes' two formats stand for, as shares of a block's largest magnitude.
std::vector<float> Bnb4Levels(bool is_normal_float) {
  if (is_normal_float) {
    return {-1.0F,         -0.6961928F, -0.52507305F, -0.39491749F, -0.28444138F, -0.18477343F,
            -0.091050036F, 0.0F,        0.0795803F,   0.1609302F,   0.2461123F,   0.33791524F,
            0.44070983F,   0.562617F,   0.72295684F,  1.0F};
  }
  std::vector<float> levels;
  for (const float sign : {1.0F, -1.0F}) {
    for (const float twelfths : {0.0F, 0.0625F, 8.0F, 12.0F, 4.0F, 6.0F, 2.0F, 3.0F}) {
      levels.push_back(sign * twelfths / 12);
    }
  }
  return levels;
}

// Its blocks run on from one row of the weights into the next.
absl::Status LowerMatMulBnb4(OpContext& c) {
  ABSL_ASSIGN_OR_RETURN(const int64_t rows, ReadExtent(c, "N"));
  ABSL_ASSIGN_OR_RETURN(const int64_t columns, ReadExtent(c, "K"));
  ABSL_ASSIGN_OR_RETURN(int64_t block_size, ReadBlockSize(c));
  const int64_t format = c.Int("quant_type", 0);
  CLUSTERJIT_REQUIRE(format == 0 || format == 1, "quant_type must be 0 (FP4) or 1 (NF4), not ",
                     format);
  const bool transposes = c.Int("transB", 1) != 0;
  const Value a = c.input(0);
  ABSL_RETURN_IF_ERROR(CheckLeftOperand(a, transposes ? columns : rows));
  ABSL_RETURN_IF_ERROR(RequireElementType(c.input(1), DType::kU8, "B"));
  ABSL_RETURN_IF_ERROR(RequireElementType(c.input(2), a.dtype(), "absmax"));

  const int64_t count = rows * columns;
  block_size = std::clamp<int64_t>(count, 1, block_size);
  const Dim blocks = CeilDiv(count, block_size);
  const auto read_flat = [&](int input, const Dim& size, std::string_view name) {
    return Unflatten(Reshape(c.input(input), {Product(c.input(input).shape())}), {size}, name);
  };
  ABSL_ASSIGN_OR_RETURN(const Value packed, read_flat(1, CeilDiv(count, 2), "B"));
  ABSL_ASSIGN_OR_RETURN(const Value largest, read_flat(2, blocks, "absmax"));
  const Value levels = c.builder().Constant(Tensor::Of<float>({16}, Bnb4Levels(format == 1)));
  const Value shares =
      Take(Convert(levels, a.dtype()), 0, Unpack(packed, 4, count, BitOrder::kHighFirst));
  const Value repeated =
      Reshape(BroadcastInDim(largest, {blocks, block_size}, {0}), {blocks * block_size});
  const Value weights = Reshape(shares * SliceAxis(repeated, 0, 0, count), {rows, columns});
  return c.Return(MatMul(a, transposes ? Transpose(weights, {1, 0}) : weights));
}

// The inputs of GatherBlockQuantized that describe its table.
struct QuantizedTable {
  Value data;
  Value scales;       // Of the data's shape, but for one element a block along `block_axis`.
  Value zero_points;  // May be absent.
  int64_t gather_axis;
  int64_t block_axis;
  int64_t block_size;  // 0 if one block spans the axis.
  int bits;            // Of the numbers packed along the last axis. 8 if they are not packed.
};

absl::StatusOr<QuantizedTable> ReadQuantizedTable(const OpContext& c) {
  QuantizedTable table{
      .data = c.input(0), .scales = c.input(2), .zero_points = c.input(3), .bits = 8};
  const DType dtype = table.data.dtype();
  const int rank = table.data.rank();
  const bool holds_floats = IsStorageOnly(dtype) && !IsAnyInteger(dtype);
  CLUSTERJIT_REQUIRE(
      holds_floats || dtype == DType::kU8 || dtype == DType::kU4 || dtype == DType::kI4,
      "data must be uint8, int4, uint4 or a float of 8 bits or fewer, not ", DTypeName(dtype));
  ABSL_RETURN_IF_ERROR(RequireFloat(table.scales, "scales"));
  ABSL_RETURN_IF_ERROR(RequireRank(table.scales, rank, "scales"));
  ABSL_RETURN_IF_ERROR(RequireElementType(table.zero_points, dtype, "zero_points"));
  CLUSTERJIT_REQUIRE(!holds_floats || !table.zero_points, "floats take no zero_points");
  ABSL_ASSIGN_OR_RETURN(table.gather_axis, NormalizeAxis(c.Int("gather_axis", 0), rank));
  ABSL_ASSIGN_OR_RETURN(table.block_axis, NormalizeAxis(c.Int("quantize_axis", 1), rank));
  if (!holds_floats || c.Int("block_size", 1) != 0) {
    ABSL_ASSIGN_OR_RETURN(table.block_size, ReadBlockSize(c));
  }
  if (dtype == DType::kU8) {
    ABSL_ASSIGN_OR_RETURN(table.bits, ReadBits(c));
    CLUSTERJIT_REQUIRE(
        table.bits == 8 || (table.block_axis == rank - 1 && table.gather_axis != rank - 1),
        "with packed data, the last axis must be quantize_axis and not gather_axis");
  } else {
    CLUSTERJIT_REQUIRE(holds_floats || c.Int("bits", 4) == 4, "bits must be 4 for ",
                       DTypeName(dtype));
  }

  Shape shape = table.data.shape();
  Dim& blocks = shape[table.block_axis];
  blocks = table.block_size == 0 ? Dim(1) : CeilDiv(blocks * (8 / table.bits), table.block_size);
  Shape given = shape;
  for (int axis = 0; holds_floats && axis < rank; ++axis) {
    if (axis != table.block_axis && c.env().Equal(table.scales.dim(axis), 1)) given[axis] = 1;
  }
  ABSL_RETURN_IF_ERROR(RequireShape(table.scales, given, "scales"));
  table.scales = BroadcastTo(table.scales, shape);
  shape.back() = CeilDiv(shape.back(), 8 / table.bits);
  ABSL_RETURN_IF_ERROR(RequireShape(table.zero_points, shape, "zero_points"));
  return table;
}

// Only the chosen slices are unpacked and dequantised, so the table is never copied.
absl::Status LowerGatherBlockQuantized(OpContext& c) {
  ABSL_ASSIGN_OR_RETURN(const QuantizedTable table, ReadQuantizedTable(c));
  CLUSTERJIT_REQUIRE(IsSigned(c.input(1).dtype()), "indices must be signed integers, not ",
                     DTypeName(c.input(1).dtype()));
  const int64_t axis = table.gather_axis;
  const Value extent = c.builder().DimValue(table.data.dim(axis));
  Value index = Convert(c.input(1), DType::kI64);
  index = Select(Lt(index, 0), index + extent, index);

  const Value chosen = Take(table.data, axis, index);
  const Value codes =
      table.bits == 8 ? chosen : Unpack(chosen, table.bits, chosen.dim(-1) * (8 / table.bits));
  const bool gathers_blocks = axis == table.block_axis;
  const Value block_index = gathers_blocks && table.block_size != 0
                                ? index / c.builder().DimValue(table.block_size)
                                : index;
  Value scales = Take(table.scales, axis, block_index);
  Value zero_points;
  if (table.zero_points) {
    zero_points = Take(table.zero_points, axis, block_index);
    if (table.bits < 8) zero_points = Unpack(zero_points, table.bits, scales.dim(-1));
  } else if (codes.dtype() == DType::kU8) {
    zero_points = c.builder().IntScalar(DType::kU8, 1 << (table.bits - 1));
  }

  Attributes blocking = {{"axis", int64_t{0}}, {"block_size", int64_t{1}}};
  if (gathers_blocks || table.block_size == 0) {
    scales = BroadcastTo(scales, codes.shape());
  } else {
    blocking["axis"] = table.block_axis + (table.block_axis > axis ? index.rank() - 1 : 0);
    blocking["block_size"] = table.block_size;
  }
  ABSL_ASSIGN_OR_RETURN(const Value y,
                        Apply(c, "DequantizeLinear", {codes, scales, zero_points}, blocking));
  // An index out of range gives zeros.
  return c.Return(Select(AlignAt(And(Ge(index, 0), Lt(index, extent)), axis, y.rank()), y, 0));
}

}  // namespace

void AddBlockWeightOps(OpTable& table) {
  table.Add({.name = "MatMulNBits",
             .domain = kMicrosoftDomain,
             .kind = OpKind::kContraction,
             .signatures = {{.inputs = "A:T B:uint8 scales:T zero_points?:Z g_idx?:int32 bias?:T",
                             .outputs = "Y:T",
                             .attributes = "K!:int N!:int accuracy_level:int bits:int "
                                           "block_size!:int weight_prepacked:int"}},
             .lower = LowerMatMulNBits,
             .flops = MatMulFlops});
  table.Add({.name = "MatMulBnb4",
             .domain = kMicrosoftDomain,
             .kind = OpKind::kContraction,
             .signatures = {{.inputs = "A:T B:uint8 absmax:T",
                             .outputs = "Y:T",
                             .attributes = "K!:int N!:int block_size!:int quant_type!:int "
                                           "training_mode:int transB:int"}},
             .lower = LowerMatMulBnb4,
             .flops = MatMulFlops});
  table.Add(
      {.name = "GatherBlockQuantized",
       .domain = kMicrosoftDomain,
       .signatures = {{.inputs = "data:Q indices:I scales:T zero_points?:Q",
                       .outputs = "output:T",
                       .attributes = "bits:int block_size:int gather_axis:int quantize_axis:int"}},
       .lower = LowerGatherBlockQuantized,
       .flops = PerOutputElement(2)});
}

}  // namespace clusterjit
