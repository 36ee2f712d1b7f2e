// Ops that read or write elements at positions that another tensor gives.

#include "frontend/ops/families.h"
#include "frontend/ops/op_context.h"
#include "frontend/ops/op_table.h"
#include "frontend/ops/shared/extents.h"
#include "frontend/ops/shared/numeric.h"

namespace clusterjit {
namespace {

// The `axes` and `indices` arguments of Gather and Scatter, and the shape that they address.
struct Addressing {
  Shape shape;
  Axes axes;
  std::vector<Value> indices;
};

absl::Status CheckIndexType(Value indices) {
  CLUSTERJIT_REQUIRE(IsInteger(indices.dtype()), "indices must be integers, not ",
                     DTypeName(indices.dtype()));
  return absl::OkStatus();
}

bool SameShape(ShapeEnv& env, const Shape& a, const Shape& b) {
  return std::ranges::equal(a, b,
                            [&](const Dim& x, const Dim& y) { return env.ExpectEqual(x, y); });
}

absl::Status LowerGather(OpContext& c) {
  const Value x = c.input(0);
  const Value indices = c.input(1);
  ABSL_RETURN_IF_ERROR(CheckIndexType(indices));
  ABSL_ASSIGN_OR_RETURN(const int64_t axis, NormalizeAxis(c.Int("axis", 0), x.rank()));
  const std::optional<Tensor> constant =
      Product(indices.shape()) == 1 ? c.builder().PeekConstant(indices) : std::nullopt;
  if (!constant) return c.Return(Take(x, axis, CheckIndex(indices, x.dim(axis))));

  const int64_t index = constant->IntAt(0);
  CLUSTERJIT_REQUIRE(c.env().Less(index < 0 ? ~index : index, x.dim(axis)), "index ", index,
                     " is out of range for axis ", axis, " of ", x.type().ToString());
  Shape shape = JoinShapes(SubShape(x.shape(), 0, axis), indices.shape());
  shape = JoinShapes(shape, SubShape(x.shape(), axis + 1, x.rank()));
  return c.Return(Reshape(SliceAxis(x, axis, index < 0 ? x.dim(axis) + index : index, 1), shape));
}

// GatherElements and ScatterElements: each index replaces one coordinate of its own position.
absl::StatusOr<Addressing> AddressElements(const OpContext& c) {
  const Value x = c.input(0);
  const Value indices = c.input(1);
  ABSL_RETURN_IF_ERROR(CheckIndexType(indices));
  ABSL_ASSIGN_OR_RETURN(const int64_t axis, NormalizeAxis(c.Int("axis", 0), x.rank()));
  bool fits = indices.rank() == x.rank();
  for (int i = 0; fits && i < x.rank(); ++i) {
    fits = i == axis || c.env().AtMost(indices.dim(i), x.dim(i));
  }
  CLUSTERJIT_REQUIRE(fits, "indices of shape ", ToString(indices.shape()), " do not fit ",
                     x.type().ToString());
  Axes axes = FirstAxes(x.rank());
  axes[axis] = -1;
  return Addressing{indices.shape(), axes, {CheckIndex(indices, x.dim(axis))}};
}

// GatherND and ScatterND: the last axis of the indices holds leading coordinates.
absl::StatusOr<Addressing> AddressSlices(const OpContext& c) {
  const Value x = c.input(0);
  const Value indices = c.input(1);
  ABSL_RETURN_IF_ERROR(CheckIndexType(indices));
  const int64_t batch = c.Int("batch_dims", 0);
  const int last = indices.rank() - 1;
  CLUSTERJIT_REQUIRE(batch >= 0 && batch <= last && batch <= x.rank(), "indices of shape ",
                     ToString(indices.shape()), " cannot address ", x.type().ToString(),
                     " with batch_dims ", batch);
  ABSL_ASSIGN_OR_RETURN(const int64_t depth,
                        FixedExtent(c.env(), indices.dim(last), "the number of coordinates"));
  CLUSTERJIT_REQUIRE(
      depth <= x.rank() - batch &&
          SameShape(c.env(), SubShape(x.shape(), 0, batch), SubShape(indices.shape(), 0, batch)),
      "indices of shape ", ToString(indices.shape()), " do not fit ", x.type().ToString());
  const Shape outer = SubShape(indices.shape(), 0, last);
  const Shape inner = SubShape(x.shape(), batch + depth, x.rank());
  Addressing result{JoinShapes(outer, inner), FirstAxes(batch), {}};
  for (int64_t i = 0; i < depth; ++i) {
    const Value coordinate = CheckIndex(ElementAt(indices, last, i), x.dim(batch + i));
    result.axes.push_back(-1);
    result.indices.push_back(Reshape(coordinate, JoinShapes(outer, Shape(inner.size(), 1))));
  }
  for (int i = 0; i < std::ssize(inner); ++i) result.axes.push_back(last + i);
  return result;
}

absl::Status GatherAt(OpContext& c, const absl::StatusOr<Addressing>& at) {
  ABSL_RETURN_IF_ERROR(at.status());
  return c.Return(Gather(c.input(0), at->shape, at->axes, at->indices));
}

absl::StatusOr<prim::Reducer> ScatterReducer(const OpContext& c) {
  using enum prim::Reducer;
  const std::string name = c.String("reduction", "none");
  if (name == "none") return kReplace;
  const DType dtype = c.input(0).dtype();
  CLUSTERJIT_REQUIRE(dtype != DType::kString, "strings take no reduction");
  if (name == "mean") {
    CLUSTERJIT_REQUIRE(IsFloat(dtype) || IsInteger(dtype), DTypeName(dtype), " has no mean");
    return kSum;
  }
  if (name == "add") return dtype == DType::kBool ? kMax : kSum;
  if (name == "mul") return dtype == DType::kBool ? kMin : kProduct;
  CLUSTERJIT_REQUIRE(name == "max" || name == "min", "unknown reduction '", name, "'");
  return name == "max" ? kMax : kMin;
}

// The mean of each element and its updates. Terms are divided before they are added, so that no sum
// overflows. Integers add their remainders separately, and round down.
Value ScatterMean(Value x, Value updates, const Addressing& at) {
  Builder& builder = x.builder();
  const DType dtype = x.dtype();
  const DType wide = IsFloat(dtype) ? DType::kF64 : dtype == DType::kU64 ? dtype : DType::kI64;
  x = Convert(x, wide);
  updates = Convert(updates, wide);
  const auto sum = [&](Value own, Value others) {
    return Scatter(own, others, at.axes, at.indices, prim::Reducer::kSum);
  };
  const Value counts = sum(Filled(builder, wide, x.shape(), 1), Filled(builder, wide, at.shape, 1));
  const Value peers = Gather(counts, at.shape, at.axes, at.indices);
  const Value quotients = sum(x / counts, updates / peers);
  if (IsFloat(dtype)) return Convert(quotients, dtype);
  const Value rest = sum(Binary(prim::Op::kRem, x, counts), Binary(prim::Op::kRem, updates, peers));
  return Convert(quotients + (rest - WrapAround(rest, counts)) / counts, dtype);
}

absl::Status ScatterAt(OpContext& c, const absl::StatusOr<Addressing>& at) {
  ABSL_RETURN_IF_ERROR(at.status());
  ABSL_ASSIGN_OR_RETURN(const prim::Reducer reducer, ScatterReducer(c));
  const Value x = c.input(0);
  const Value updates = c.input(2);
  CLUSTERJIT_REQUIRE(updates.dtype() == x.dtype() && SameShape(c.env(), updates.shape(), at->shape),
                     "updates must be ", DTypeName(x.dtype()), ToString(at->shape), ", not ",
                     updates.type().ToString());
  if (c.String("reduction", "") == "mean") return c.Return(ScatterMean(x, updates, *at));
  return c.Return(Scatter(x, updates, at->axes, at->indices, reducer));
}

Dim ScatterFlops(const OpContext& c) {
  return c.String("reduction", "none") == "none" ? 0 : Product(c.input(2).shape());
}

absl::Status LowerTensorScatter(OpContext& c) {
  const Value cache = c.input(0);
  const Value update = c.input(1);
  Builder& builder = c.builder();
  const int rank = cache.rank();
  ABSL_ASSIGN_OR_RETURN(const int64_t axis, NormalizeAxis(c.Int("axis", -2), rank));
  CLUSTERJIT_REQUIRE(axis > 0, "axis 0 is the batch, so it cannot be the sequence");
  bool fits = update.rank() == rank && update.dtype() == cache.dtype();
  for (int i = 0; fits && i < rank; ++i) {
    fits = i == axis ? c.env().AtMost(update.dim(i), cache.dim(i))
                     : c.env().ExpectEqual(update.dim(i), cache.dim(i));
  }
  CLUSTERJIT_REQUIRE(fits, "the update ", update.type().ToString(), " does not fit the cache ",
                     cache.type().ToString());
  Value position = Positions(builder, update.dim(axis), axis, rank);
  if (const Value starts = c.input(2)) {
    ABSL_RETURN_IF_ERROR(CheckIndexType(starts));
    CLUSTERJIT_REQUIRE(SameShape(c.env(), starts.shape(), {cache.dim(0)}),
                       "write_indices must have one element for each sample");
    position = position + AlongAxis(Convert(starts, DType::kI64), 0, rank);
  }
  const std::string mode = c.String("mode", "linear");
  CLUSTERJIT_REQUIRE(mode == "linear" || mode == "circular", "unknown mode '", mode, "'");
  position = mode == "linear" ? CheckPosition(position, cache.dim(axis))
                              : WrapAround(position, builder.DimValue(cache.dim(axis)));
  Axes axes = FirstAxes(rank);
  axes[axis] = -1;
  return c.Return(Scatter(cache, update, axes, {position}, prim::Reducer::kReplace));
}

absl::Status LowerReverseSequence(OpContext& c) {
  const Value x = c.input(0);
  const int64_t batch = c.Int("batch_axis", 1);
  const int64_t time = c.Int("time_axis", 0);
  CLUSTERJIT_REQUIRE((batch == 0 && time == 1) || (batch == 1 && time == 0),
                     "batch_axis and time_axis must be 0 and 1, in either order");
  ABSL_RETURN_IF_ERROR(RequireMinRank(x, 2, "the input"));
  ABSL_RETURN_IF_ERROR(CheckIndexType(c.input(1)));
  CLUSTERJIT_REQUIRE(SameShape(c.env(), c.input(1).shape(), {x.dim(batch)}),
                     "sequence_lens must have one element for each sample");
  const Value length = AlongAxis(CheckPosition(c.input(1), x.dim(time) + 1), batch, x.rank());
  const Value step = Positions(c.builder(), x.dim(time), time, x.rank());
  Axes axes = FirstAxes(x.rank());
  axes[time] = -1;
  return c.Return(Gather(x, x.shape(), axes, {Select(Lt(step, length), length - 1 - step, step)}));
}

// Adds every block into a padded image, then crops it.
absl::Status LowerCol2Im(OpContext& c) {
  const Value x = c.input(0);
  ShapeEnv& env = c.env();
  ABSL_ASSIGN_OR_RETURN(const Shape image, ReadDims(c.input(1), "image_shape"));
  ABSL_ASSIGN_OR_RETURN(const Shape block, ReadDims(c.input(2), "block_shape"));
  ABSL_RETURN_IF_ERROR(CheckExtents(env, image));
  ABSL_RETURN_IF_ERROR(CheckExtents(env, block));
  const int64_t n = std::ssize(image);
  const Axes strides = c.Ints("strides", Axes(n, 1));
  const Axes dilations = c.Ints("dilations", Axes(n, 1));
  const Axes pads = c.Ints("pads", Axes(2 * n, 0));
  ABSL_RETURN_IF_ERROR(RequireRank(x, 3, "the input"));
  CLUSTERJIT_REQUIRE(std::ssize(block) == n && std::ssize(strides) == n &&
                         std::ssize(dilations) == n && std::ssize(pads) == 2 * n,
                     "block_shape, strides, dilations and pads must each cover ", n, " axes");
  const auto within = [](int64_t value, int64_t low) { return value >= low && value <= INT32_MAX; };
  const Shape outer = {x.dim(0), FloorDiv(x.dim(1), Product(block))};
  Shape padded = outer;
  Shape starts = {0, 0};
  Shape counts;
  Addressing at{.axes = {0, 1}};
  for (int64_t i = 0; i < n; ++i) {
    CLUSTERJIT_REQUIRE(within(strides[i], 1) && within(dilations[i], 1) && within(pads[i], 0) &&
                           within(pads[i + n], 0) && env.Less(0, block[i]),
                       "the block, stride, dilation or padding of axis ", i, " is out of range");
    padded.push_back(image[i] + pads[i] + pads[i + n]);
    starts.emplace_back(pads[i]);
    const Dim room = padded.back() - (block[i] - 1) * dilations[i] - 1;
    CLUSTERJIT_REQUIRE(env.AtMost(0, room), "the block is larger than the image");
    counts.push_back(FloorDiv(room, strides[i]) + 1);
    const auto offsets = [&](const Dim& count, int64_t axis, int64_t step) {
      return Positions(c.builder(), count, axis, 2 + 2 * n) * c.builder().DimValue(step);
    };
    at.axes.push_back(-1);
    at.indices.push_back(offsets(block[i], 2 + i, dilations[i]) +
                         offsets(counts[i], 2 + n + i, strides[i]));
  }
  CLUSTERJIT_REQUIRE(env.ExpectEqual(outer[1] * Product(block), x.dim(1)) &&
                         env.ExpectEqual(Product(counts), x.dim(2)),
                     x.type().ToString(), " does not hold ", ToString(counts), " blocks of ",
                     ToString(block));
  const Value sum =
      Scatter(BroadcastTo(ZeroOf(c.builder(), x.dtype()), padded),
              Reshape(x, JoinShapes(JoinShapes(outer, block), counts)), at.axes, at.indices,
              x.dtype() == DType::kBool ? prim::Reducer::kMax : prim::Reducer::kSum);
  return c.Return(Slice(sum, starts, JoinShapes(outer, image), Axes(2 + n, 1)));
}

}  // namespace

void AddIndexOps(OpTable& table) {
  table.Add({.name = "Gather", .lower = LowerGather, .keeps_half = true});
  table.Add({.name = "GatherElements",
             .lower = [](OpContext& c) { return GatherAt(c, AddressElements(c)); },
             .keeps_half = true});
  table.Add({.name = "GatherND",
             .lower = [](OpContext& c) { return GatherAt(c, AddressSlices(c)); },
             .keeps_half = true});
  for (const char* name : {"Scatter", "ScatterElements"}) {
    table.Add({.name = name,
               .lower = [](OpContext& c) { return ScatterAt(c, AddressElements(c)); },
               .flops = ScatterFlops,
               .keeps_half = true});
  }
  table.Add({.name = "ScatterND",
             .lower = [](OpContext& c) { return ScatterAt(c, AddressSlices(c)); },
             .flops = ScatterFlops,
             .keeps_half = true});
  table.Add({.name = "TensorScatter", .lower = LowerTensorScatter, .keeps_half = true});
  table.Add({.name = "ReverseSequence", .lower = LowerReverseSequence, .keeps_half = true});
  table.Add({.name = "Col2Im",
             .lower = LowerCol2Im,
             .flops = PerInputElement(1),
             .constant_inputs = {1, 2}});
}

}  // namespace clusterjit
