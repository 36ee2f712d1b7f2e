// Ops that cut, join and pad tensors at offsets that are known before they run.

#include <algorithm>

#include "frontend/ops/families.h"
#include "frontend/ops/op_context.h"
#include "frontend/ops/op_table.h"
#include "frontend/ops/shared/extents.h"

namespace clusterjit {
namespace {

// Beyond every extent, yet safe to add to one.
constexpr int64_t kUnbounded = int64_t{1} << 60;

// Leaves out the parts that add nothing along `axis` and disagree on another, as ONNX Runtime does.
// Scripts that grow a tensor from an empty one export those.
std::vector<Value> WithoutEmptyMisfits(ShapeEnv& env, std::vector<Value> parts, int64_t axis) {
  const auto is_empty = [&](Value part) { return env.Example(part.dim(axis)) == 0; };
  const auto filled = std::ranges::find_if_not(parts, is_empty);
  const Value model = filled == parts.end() ? parts.front() : *filled;
  std::erase_if(parts, [&](Value part) {
    bool fits = true;
    for (int i = 0; i < part.rank() && is_empty(part); ++i) {
      fits &= i == axis || env.Example(part.dim(i)) == env.Example(model.dim(i));
    }
    if (fits) return false;
    // These guards keep the choice of `model`, and of what is left out.
    env.Equal(model.dim(axis), 0);
    return env.Equal(part.dim(axis), 0);
  });
  return parts;
}

absl::Status LowerConcat(OpContext& c) {
  const Value first = c.input(0);
  for (const Value& part : c.inputs()) {
    CLUSTERJIT_REQUIRE(part, "an input is missing");
    CLUSTERJIT_REQUIRE(part.rank() == first.rank() && part.dtype() == first.dtype(), "cannot join ",
                       first.type().ToString(), " and ", part.type().ToString());
  }
  ABSL_ASSIGN_OR_RETURN(const int64_t axis, NormalizeAxis(c.Int("axis", 1), first.rank()));
  return c.Return(Concat(WithoutEmptyMisfits(c.env(), c.inputs(), axis), axis));
}

absl::StatusOr<Shape> SplitSizes(const OpContext& c, const Dim& extent) {
  ABSL_ASSIGN_OR_RETURN(Shape sizes, ReadDimsOrAttribute(c, 1, "split"));
  const int parts = c.num_outputs();
  if (!sizes.empty()) {
    CLUSTERJIT_REQUIRE(!c.Has("num_outputs"), "give either 'split' or 'num_outputs', not both");
    CLUSTERJIT_REQUIRE(std::ssize(sizes) == parts, "split ", ToString(sizes),
                       " does not match the node's ", parts, " outputs");
    return sizes;
  }
  CLUSTERJIT_REQUIRE(c.Int("num_outputs", parts) == parts, "num_outputs is ",
                     c.Int("num_outputs", 0), ", but the node has ", parts);
  sizes.assign(parts, CeilDiv(extent, parts));
  if (c.opset() >= 18) sizes.back() = extent - sizes[0] * (parts - 1);
  return sizes;
}

absl::Status LowerSplit(OpContext& c) {
  const Value x = c.input(0);
  ShapeEnv& env = c.env();
  ABSL_ASSIGN_OR_RETURN(const int64_t axis, NormalizeAxis(c.Int("axis", 0), x.rank()));
  ABSL_ASSIGN_OR_RETURN(const Shape sizes, SplitSizes(c, x.dim(axis)));
  Shape offsets = {0};
  bool fits = true;
  for (const Dim& size : sizes) {
    // An extent is never near overflow, but a value read from an input may be.
    const bool is_extent = !size.is_constant() && ProvablyAtMost(0, size);
    fits = fits && (is_extent || (env.AtMost(0, size) && env.AtMost(size, x.dim(axis))));
    offsets.push_back(offsets.back() + size);
  }
  CLUSTERJIT_REQUIRE(fits && env.ExpectEqual(offsets.back(), x.dim(axis)), "cannot split axis ",
                     axis, " of ", x.type().ToString(), " into ", ToString(sizes));
  for (int i = 0; i < std::ssize(sizes); ++i) {
    c.SetOutput(i, SliceAxis(x, axis, offsets[i], sizes[i]));
  }
  return absl::OkStatus();
}

// A Slice bound as a position, counted from the end if negative. Bounds that count from the start
// reach at most `extent + last`, and those that count from the end reach back to `first`.
Dim ResolveBound(ShapeEnv& env, const Dim& bound, const Dim& extent, int64_t first, int64_t last) {
  // The sign is settled first, so that no later guard can overflow.
  if (env.Less(bound, 0)) {
    if (env.AtMost(bound, -kUnbounded)) return first;
    return extent - LimitTo(env, -bound, extent - first);
  }
  const bool is_extent = !bound.is_constant() && ProvablyAtMost(0, bound);
  if (!is_extent && env.AtMost(kUnbounded, bound)) return extent + last;
  return LimitTo(env, bound, extent + last);
}

Value SliceRange(Value x, int64_t axis, const Dim& start, const Dim& end, int64_t step) {
  ShapeEnv& env = x.builder().env();
  const Dim extent = x.dim(axis);
  step = std::clamp(step, -kUnbounded, kUnbounded);
  Dim from;
  Dim distance;
  if (step > 0) {
    from = ResolveBound(env, start, extent, 0, 0);
    distance = ResolveBound(env, end, extent, 0, 0) - from;
  } else {
    from = Min(ResolveBound(env, start, extent, 0, -1), extent - 1);
    distance = from - ResolveBound(env, end, extent, -1, -1);
  }
  const Dim size = CeilDiv(AtLeastZero(env, distance), std::abs(step));
  return SliceAxis(x, axis, size == 0 ? 0 : from, size, size == 0 || size == 1 ? 1 : step);
}

absl::Status LowerSlice(OpContext& c) {
  Value x = c.input(0);
  ABSL_ASSIGN_OR_RETURN(const Shape starts, ReadDimsOrAttribute(c, 1, "starts"));
  ABSL_ASSIGN_OR_RETURN(const Shape ends, ReadDimsOrAttribute(c, 2, "ends"));
  ABSL_ASSIGN_OR_RETURN(Axes axes, ReadIntsOrAttribute(c, 3, "axes"));
  ABSL_ASSIGN_OR_RETURN(Axes steps, ReadIntsOrAttribute(c, 4, "steps"));
  if (axes.empty()) axes = FirstAxes(std::ssize(starts));
  if (steps.empty()) steps.assign(starts.size(), 1);
  CLUSTERJIT_REQUIRE(
      ends.size() == starts.size() && axes.size() == starts.size() && steps.size() == starts.size(),
      "starts, ends, axes and steps must be equally long, but have ", starts.size(), ", ",
      ends.size(), ", ", axes.size(), " and ", steps.size(), " elements");
  ABSL_ASSIGN_OR_RETURN(axes, NormalizeAxes(axes, x.rank()));
  for (size_t i = 0; i < axes.size(); ++i) {
    CLUSTERJIT_REQUIRE(steps[i] != 0, "the step along axis ", axes[i], " is 0");
    x = SliceRange(x, axes[i], starts[i], ends[i], steps[i]);
  }
  return c.Return(x);
}

// The parts of `x` padded with its own elements along one axis. Negative amounts crop first. Only
// the borders are gathered, so that the rest is a plain copy.
absl::StatusOr<std::vector<Value>> PaddedParts(Value x, int64_t axis, const Dim& before,
                                               const Dim& after, std::string_view mode) {
  Builder& builder = x.builder();
  ShapeEnv& env = builder.env();
  const Dim added_before = AtLeastZero(env, before);
  const Dim added_after = AtLeastZero(env, after);
  const Dim kept = x.dim(axis) + (before - added_before) + (after - added_after);
  CLUSTERJIT_REQUIRE(
      env.Less(0, kept) || (env.Equal(kept, 0) && env.Equal(before + after + x.dim(axis), 0)),
      "mode '", mode, "' has nothing to repeat along axis ", axis, " of ", x.type().ToString());
  x = SliceAxis(x, axis, added_before - before, kept);
  const auto border = [&](const Dim& start, const Dim& size) {
    Value source = Positions(builder, size) + builder.DimValue(start);
    if (mode == "wrap") {
      source = WrapAround(source, builder.DimValue(kept));
    } else if (mode == "reflect") {
      const Value last = builder.DimValue(kept - 1);
      source = last - Abs(Binary(prim::Op::kRem, Abs(source), 2 * last) - last);
    }
    return Take(x, axis, source);  // Its clamping is the mode "edge".
  };
  std::vector<Value> parts = {x};
  if (added_before != 0) parts.insert(parts.begin(), border(-added_before, added_before));
  if (added_after != 0) parts.push_back(border(kept, added_after));
  return parts;
}

absl::StatusOr<Value> PadFromInside(Value x, absl::Span<const int64_t> axes, const Shape& before,
                                    const Shape& after, std::string_view mode) {
  if (axes.empty()) return x;
  const int64_t axis = axes[0];
  ABSL_ASSIGN_OR_RETURN(std::vector<Value> parts,
                        PaddedParts(x, axis, before[axis], after[axis], mode));
  // Padding each part by itself saves a pass over the whole, but triples the parts for each axis.
  if (axes.size() > 2) parts = {Concat(parts, axis)};
  for (Value& part : parts) {
    ABSL_ASSIGN_OR_RETURN(part, PadFromInside(part, axes.subspan(1), before, after, mode));
  }
  return Concat(parts, axis);
}

absl::StatusOr<Value> PadFill(const OpContext& c) {
  const DType dtype = c.input(0).dtype();
  if (c.Has("value") && IsFloat(dtype)) return c.builder().Scalar(dtype, c.Float("value", 0));
  if (!c.input(2) || Product(c.input(2).shape()) == 0) return ZeroOf(c.builder(), dtype);
  CLUSTERJIT_REQUIRE(c.input(2).dtype() == dtype, "cannot pad ", DTypeName(dtype), " with ",
                     DTypeName(c.input(2).dtype()));
  return ReadScalar(c.input(2), "constant_value");
}

absl::Status LowerPad(OpContext& c) {
  Value x = c.input(0);
  ABSL_ASSIGN_OR_RETURN(const Shape pads,
                        ReadDimsOrAttribute(c, 1, c.opset() < 2 ? "paddings" : "pads"));
  Axes axes = FirstAxes(x.rank());
  if (c.input(3)) {
    ABSL_ASSIGN_OR_RETURN(axes, ReadInts(c.input(3), "axes"));
    ABSL_ASSIGN_OR_RETURN(axes, NormalizeAxes(axes, x.rank()));
  }
  CLUSTERJIT_REQUIRE(pads.size() == 2 * axes.size(), "pads ", ToString(pads), " must have ",
                     2 * axes.size(), " elements");
  for (const Dim& amount : pads) {
    const int64_t example = c.env().Example(amount).value_or(0);
    CLUSTERJIT_REQUIRE(example > -kUnbounded && example < kUnbounded, "pads ", ToString(pads),
                       " are too large");
  }
  Shape before(x.rank(), 0);
  Shape after(x.rank(), 0);
  Shape padded = x.shape();
  for (size_t i = 0; i < axes.size(); ++i) {
    before[axes[i]] = pads[i];
    after[axes[i]] = pads[i + axes.size()];
    padded[axes[i]] += pads[i] + pads[i + axes.size()];
  }
  ABSL_RETURN_IF_ERROR(CheckExtents(c.env(), padded));
  const std::string mode = c.String("mode", "constant");
  if (mode == "constant") {
    ABSL_ASSIGN_OR_RETURN(const Value fill, PadFill(c));
    return c.Return(Pad(x, fill, before, after));
  }
  CLUSTERJIT_REQUIRE(mode == "edge" || mode == "reflect" || mode == "wrap", "unknown mode '", mode,
                     "'");
  std::erase_if(axes, [&](int64_t axis) { return before[axis] == 0 && after[axis] == 0; });
  std::ranges::sort(axes);
  ABSL_ASSIGN_OR_RETURN(x, PadFromInside(x, axes, before, after, mode));
  return c.Return(x);
}

absl::Status LowerCenterCropPad(OpContext& c) {
  Value x = c.input(0);
  ABSL_ASSIGN_OR_RETURN(const Shape sizes, ReadDims(c.input(1), "shape"));
  ABSL_ASSIGN_OR_RETURN(const Axes axes,
                        NormalizeAxes(c.Ints("axes", FirstAxes(x.rank())), x.rank()));
  CLUSTERJIT_REQUIRE(sizes.size() == axes.size(), "shape ", ToString(sizes), " must have ",
                     axes.size(), " elements");
  ABSL_RETURN_IF_ERROR(CheckExtents(c.env(), sizes));
  Shape before(x.rank(), 0);
  Shape after(x.rank(), 0);
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t axis = axes[i];
    const Dim growth = sizes[i] - x.dim(axis);
    if (c.env().AtMost(growth, 0)) {
      x = SliceAxis(x, axis, FloorDiv(-growth, 2), sizes[i]);
    } else {
      before[axis] = FloorDiv(growth, 2);
      after[axis] = growth - before[axis];
    }
  }
  return c.Return(Pad(x, ZeroOf(c.builder(), x.dtype()), before, after));
}

}  // namespace

void AddSliceOps(OpTable& table) {
  table.Add({.name = "Concat", .lower = LowerConcat, .keeps_half = true});
  table.Add({.name = "Split", .lower = LowerSplit, .constant_inputs = {1}, .keeps_half = true});
  table.Add(
      {.name = "Slice", .lower = LowerSlice, .constant_inputs = {1, 2, 3, 4}, .keeps_half = true});
  table.Add({.name = "Pad", .lower = LowerPad, .constant_inputs = {1, 3}, .keeps_half = true});
  table.Add({.name = "CenterCropPad",
             .lower = LowerCenterCropPad,
             .constant_inputs = {1},
             .keeps_half = true});
}

}  // namespace clusterjit
