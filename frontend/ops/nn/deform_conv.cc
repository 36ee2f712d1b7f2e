// DeformConv: samples the input at every displaced tap, then contracts with the filter.

#include "frontend/ops/families.h"
#include "frontend/ops/op_context.h"
#include "frontend/ops/shared/numeric.h"
#include "frontend/ops/shared/window.h"

namespace clusterjit {
namespace {

// Interpolation reads two to the power of this many elements for each tap.
constexpr int kMaxSpatialRank = 6;

// In two parts, since their sum would lose more of the fraction the larger the image.
struct Coordinate {
  Value whole;
  Value fraction;
};

// Interpolates linearly between the elements of `x`, [N, groups, channels, spatial...], with zeros
// around them. `positions` has a coordinate for each spatial axis, and `indices` those fixed so
// far.
Value Interpolate(Value x, const Shape& shape, const std::vector<Coordinate>& positions,
                  const std::vector<Value>& indices) {
  const size_t axis = indices.size();
  if (axis == positions.size()) return Gather(x, shape, Joined({0, 1, 2}, Axes(axis, -1)), indices);
  const auto& [below, fraction] = positions[axis];
  const auto neighbour = [&](Value at, Value weight) {
    const Value inside = And(Ge(at, 0), Lt(at, DimLike(at, x.shape()[3 + axis])));
    const Value sample =
        Interpolate(x, shape, positions, Joined(indices, {Convert(at, DType::kI64)}));
    return Select(inside, sample * weight, 0);
  };
  const Value lower = neighbour(below, 1 - fraction);
  return lower + neighbour(below + 1, fraction);
}

absl::Status LowerDeformConv(OpContext& c) {
  Builder& builder = c.builder();
  const Value x = c.input(0);
  const Value filter = c.input(1);
  const Value mask = c.input(4);
  ABSL_RETURN_IF_ERROR(RequireFloat(x, "X"));
  ABSL_ASSIGN_OR_RETURN(const PlacedWindow window, PlaceWindow(c, x, filter));
  ABSL_ASSIGN_OR_RETURN(const int64_t groups, ReadGroups(c, x, filter));
  const int rank = x.rank() - 2;
  CLUSTERJIT_REQUIRE(rank <= kMaxSpatialRank, "at most ", kMaxSpatialRank,
                     " spatial axes are supported");
  const int64_t fields = c.Int("offset_group", 1);
  CLUSTERJIT_REQUIRE(fields > 0 && c.env().ExpectEqual(Mod(x.dim(1), fields), 0),
                     "offset_group is ", fields, ", which does not divide the ", x.dim(1),
                     " channels");
  const Dim batch = x.dim(0);
  const Dim taps = Product(ToShape(window.size));
  ABSL_RETURN_IF_ERROR(
      RequireShape(c.input(2), Joined({batch, taps * fields * rank}, window.output), "offset"));
  ABSL_RETURN_IF_ERROR(RequireShape(mask, Joined({batch, taps * fields}, window.output), "mask"));

  // Samples are laid out as [N, offset groups, their channels, window..., output...].
  const Shape field = Joined(Joined({batch, fields, 1}, ToShape(window.size)), window.output);
  const Value offsets = Reshape(c.input(2), Joined({batch, fields, taps, rank}, window.output));
  std::vector<Coordinate> positions;
  for (int i = 0; i < rank; ++i) {
    const Value regular = builder.Iota(field, 3 + rank + i) * builder.DimValue(window.strides[i]) +
                          builder.Iota(field, 3 + i) * builder.DimValue(window.dilations[i]) -
                          builder.DimValue(window.padding_before[i]);
    const Value offset = Reshape(ElementAt(offsets, 3, i), field);
    const Value steps = Floor(offset);
    positions.push_back({Convert(regular, x.dtype()) + steps, offset - steps});
  }
  Shape shape = field;
  shape[2] = FloorDiv(x.dim(1), fields);
  Value samples =
      Interpolate(Reshape(x, Joined({batch, fields, shape[2]}, DimRange(x, 2, x.rank()))), shape,
                  positions, {});
  if (mask) samples = samples * Reshape(mask, field);

  const Dim depth = filter.dim(1) * taps;
  const Value product = MatMul(Reshape(filter, {groups, FloorDiv(filter.dim(0), groups), depth}),
                               Reshape(samples, {batch, groups, depth, Product(window.output)}));
  ABSL_ASSIGN_OR_RETURN(
      const Value y,
      AddChannelBias(Reshape(product, Joined({batch, filter.dim(0)}, window.output)), c.input(3)));
  return c.Return(y);
}

}  // namespace

void AddDeformConvOps(OpTable& table) {
  table.Add({.name = "DeformConv",
             .kind = OpKind::kContraction,
             .lower = LowerDeformConv,
             .flops = ConvolutionFlops(1)});
}

}  // namespace clusterjit
