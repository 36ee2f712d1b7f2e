// GridSample, and AffineGrid, which makes its grids.

#include <cmath>

#include "frontend/ops/families.h"
#include "frontend/ops/op_context.h"
#include "frontend/ops/op_table.h"
#include "frontend/ops/shared/extents.h"
#include "frontend/ops/shared/interpolation.h"

namespace clusterjit {
namespace {

constexpr int kMaxNeighbours = 1024;

// One input position along one axis, for every point of the grid.
struct Tap {
  Value index;
  Value weight;  // Absent for the nearest neighbour.
  Value inside;  // Absent unless the padding is zeros.
};

// 0 for a mode that ONNX does not define.
int TapsPerAxis(const NodeView& c) {
  const std::string mode = c.String("mode", "linear");
  if (mode == "nearest") return 1;
  if (mode == "linear" || mode == "bilinear") return 2;
  return mode == "cubic" || mode == "bicubic" ? 4 : 0;
}

std::vector<Tap> TapsAlongAxis(const OpContext& c, Value normalized, const Dim& extent) {
  Builder& builder = c.builder();
  const bool aligned = c.Int("align_corners", 0) != 0;
  const std::string padding = c.String("padding_mode", "zeros");
  const int count = TapsPerAxis(c);
  const Value length = FloatExtent(builder, extent, normalized.dtype());
  const Value source =
      aligned ? (normalized + 1) / 2 * (length - 1) : ((normalized + 1) * length - 1) / 2;
  const Value base = Unary(count == 1 ? prim::Op::kRound : prim::Op::kFloor, source);
  const Value base_index = Convert(Maximum(Minimum(base, 0x1p60), -0x1p60), DType::kI64);
  std::vector<Tap> taps(count);
  for (int i = 0; i < count; ++i) {
    Tap& tap = taps[i];
    const int offset = i - (count - 1) / 2;
    tap.index = base_index + offset;
    const Value distance = source - base - offset;
    if (count > 1) tap.weight = count == 2 ? LinearWeight(distance) : CubicWeight(distance, -0.75);
    if (padding == "zeros") {
      tap.inside = And(Ge(tap.index, 0), Lt(tap.index, builder.DimValue(extent)));
    } else if (padding == "reflection") {
      const Value period = builder.DimValue(aligned ? 2 * extent - 2 : 2 * extent);
      const Value phase = WrapAround(tap.index, period);
      tap.index = Minimum(phase, period - phase - (aligned ? 0 : 1));
    }  // Gather's clamping is the padding "border".
  }
  return taps;
}

// Blends along the axes after those whose positions are in `chosen`.
Value Blend(Value x, const Shape& shape, const std::vector<std::vector<Tap>>& taps,
            std::vector<Value>& chosen) {
  if (chosen.size() == taps.size()) {
    Axes axes = {0, 1};
    axes.resize(x.rank(), -1);
    return Gather(x, shape, axes, chosen);
  }
  Value sum;
  for (const Tap& tap : taps[chosen.size()]) {
    chosen.push_back(tap.index);
    Value term = Blend(x, shape, taps, chosen);
    chosen.pop_back();
    if (tap.weight) term = term * Convert(tap.weight, x.dtype());
    if (tap.inside) term = Select(tap.inside, term, ZeroOf(x.builder(), x.dtype()));
    sum = sum ? sum + term : term;
  }
  return sum;
}

absl::Status LowerGridSample(OpContext& c) {
  const Value x = c.input(0);
  const Value grid = c.input(1);
  const int spatial = x.rank() - 2;
  CLUSTERJIT_REQUIRE(spatial >= 1 && grid.rank() == x.rank() && IsFloat(grid.dtype()) &&
                         c.env().ExpectEqual(grid.dim(0), x.dim(0)) &&
                         c.env().ExpectEqual(grid.dim(-1), spatial),
                     "the grid ", grid.type().ToString(), " does not fit ", x.type().ToString());
  const int count = TapsPerAxis(c);
  CLUSTERJIT_REQUIRE(count > 0, "unknown mode '", c.String("mode", ""), "'");
  CLUSTERJIT_REQUIRE(std::pow(count, spatial) <= kMaxNeighbours, "cannot interpolate along ",
                     spatial, " axes");
  const std::string padding = c.String("padding_mode", "zeros");
  CLUSTERJIT_REQUIRE(padding == "zeros" || padding == "border" || padding == "reflection",
                     "unknown padding_mode '", padding, "'");
  const Shape points = SubShape(grid.shape(), 1, spatial + 1);
  const Value wide_grid = Convert(grid, BlendingType(grid.dtype()));
  std::vector<std::vector<Tap>> taps;
  for (int axis = 0; axis < spatial; ++axis) {
    // A point lists its coordinates from the last axis to the first.
    const Value coordinate = ElementAt(wide_grid, spatial + 1, spatial - 1 - axis);
    taps.push_back(
        TapsAlongAxis(c, Reshape(coordinate, JoinShapes({x.dim(0), 1}, points)), x.dim(2 + axis)));
  }
  const Shape shape = JoinShapes({x.dim(0), x.dim(1)}, points);
  std::vector<Value> chosen;
  if (count == 1) return c.Return(Blend(x, shape, taps, chosen));
  return c.Return(
      FromBlended(Blend(Convert(x, BlendingType(x.dtype())), shape, taps, chosen), x.dtype()));
}

Dim GridSampleFlops(const OpContext& c) {
  const auto neighbours = std::llround(std::pow(TapsPerAxis(c), c.input(0).rank() - 2));
  return PerOutputElement(2 * neighbours)(c);
}

absl::Status LowerAffineGrid(OpContext& c) {
  const Value theta = c.input(0);
  ShapeEnv& env = c.env();
  ABSL_ASSIGN_OR_RETURN(const Shape size, ReadDims(c.input(1), "size"));
  ABSL_RETURN_IF_ERROR(CheckExtents(env, size));
  const int64_t spatial = std::ssize(size) - 2;
  CLUSTERJIT_REQUIRE((spatial == 2 || spatial == 3) && theta.rank() == 3 &&
                         IsFloat(theta.dtype()) && env.ExpectEqual(theta.dim(0), size[0]) &&
                         env.ExpectEqual(theta.dim(1), spatial) &&
                         env.ExpectEqual(theta.dim(2), spatial + 1),
                     "theta ", theta.type().ToString(), " does not fit size ", ToString(size));
  Shape column_shape(spatial + 2, 1);
  column_shape.front() = theta.dim(0);
  column_shape.back() = spatial;
  const auto column = [&](int64_t i) { return Reshape(ElementAt(theta, 2, i), column_shape); };
  Value grid = column(spatial);
  for (int64_t axis = 0; axis < spatial; ++axis) {
    const Dim& extent = size[2 + axis];
    const Value length = FloatExtent(c.builder(), extent, theta.dtype());
    const Value position =
        Convert(Positions(c.builder(), extent, 1 + axis, spatial + 2), theta.dtype());
    const Value normalized = c.Int("align_corners", 0) != 0
                                 ? 2 * position / Maximum(length - 1, 1) - 1
                                 : (2 * position + 1) / length - 1;
    grid = grid + normalized * column(spatial - 1 - axis);
  }
  return c.Return(grid);
}

}  // namespace

void AddGridSamplingOps(OpTable& table) {
  table.Add({.name = "GridSample",
             .lower = LowerGridSample,
             .flops = GridSampleFlops,
             .keeps_half = true});
  table.Add({.name = "AffineGrid",
             .lower = LowerAffineGrid,
             .flops = [](const OpContext& c) { return PerOutputElement(2)(c) * c.input(0).dim(1); },
             .constant_inputs = {1}});
}

}  // namespace clusterjit
