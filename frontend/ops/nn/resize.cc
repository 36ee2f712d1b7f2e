// Resize and Upsample, one axis at a time: each is a few gathers, with positions and weights that
// depend only on the shapes.

#include <algorithm>
#include <cmath>

#include "frontend/ops/families.h"
#include "frontend/ops/op_context.h"
#include "frontend/ops/op_table.h"
#include "frontend/ops/shared/choice.h"
#include "frontend/ops/shared/extents.h"
#include "frontend/ops/shared/interpolation.h"
#include "frontend/ops/shared/numeric.h"

namespace clusterjit {
namespace {

constexpr DType kCoordinate = DType::kF64;
constexpr int64_t kMaxQuickTaps = 256;

struct AxisResize {
  int64_t axis = 0;
  Dim input;
  Dim output;
  std::optional<double> scale;  // Unset if it is exactly output / input.
  Value region_start;           // These two only for "tf_crop_and_resize".
  Value region_end;
};

struct Method {
  std::string mode;
  std::string transformation = "asymmetric";
  std::string rounding;  // Empty before opset 11: down when enlarging, else up.
  bool antialias = false;
  bool exclude_outside = false;
  double cubic_slope = 0;

  int radius() const { return mode == "cubic" ? 2 : 1; }
  bool crops() const { return transformation == "tf_crop_and_resize"; }
};

bool IsLegacy(const NodeView& c) { return c.node().op == "Upsample" || c.opset() < 11; }

absl::StatusOr<Method> ReadMethod(const NodeView& c) {
  Method method{.mode = c.String("mode", "nearest")};
  if (method.mode == "bilinear") method.mode = "linear";
  ABSL_RETURN_IF_ERROR(CheckChoice("mode", method.mode, {"nearest", "linear", "cubic"}));
  if (IsLegacy(c)) return method;
  method.transformation = c.String("coordinate_transformation_mode", "half_pixel");
  ABSL_RETURN_IF_ERROR(
      CheckChoice("coordinate_transformation_mode", method.transformation,
                  {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                   "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"}));
  method.rounding = c.String("nearest_mode", "round_prefer_floor");
  ABSL_RETURN_IF_ERROR(CheckChoice("nearest_mode", method.rounding,
                                   {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}));
  method.antialias = c.Int("antialias", 0) != 0;
  method.exclude_outside = c.Int("exclude_outside", 0) != 0;
  method.cubic_slope = c.Float("cubic_coeff_a", -0.75F);
  return method;
}

// floor(extent * scale). It stays symbolic for whole scales, halves, quarters and so on.
absl::StatusOr<Dim> ScaleExtent(ShapeEnv& env, const Dim& extent, float scale) {
  constexpr int kDenominator = 64;
  CLUSTERJIT_REQUIRE(
      scale > 0 && scale * static_cast<double>(env.Example(extent).value_or(1) + 1) < 0x1p56,
      "scale ", scale, " is out of range");
  for (int denominator = 1; denominator <= kDenominator; denominator *= 2) {
    const double numerator = static_cast<double>(scale) * denominator;
    if (numerator != std::floor(numerator)) continue;
    return FloorDiv(extent * static_cast<int64_t>(numerator), denominator);
  }
  ABSL_ASSIGN_OR_RETURN(const int64_t pinned, FixedExtent(env, extent, "a resized extent"));
  // In float32, as ONNX's shape inference has it, so that 10 * 0.7 is 7.
  return Dim(static_cast<int64_t>(static_cast<float>(pinned) * scale));
}

// An empty tensor stands for an omitted one in opset 11.
bool IsGiven(Value value) { return value && Product(value.shape()) != 0; }

absl::StatusOr<std::vector<float>> ReadScales(const OpContext& c) {
  if (c.Has("height_scale")) {
    return std::vector<float>{1, 1, c.Float("height_scale", 1), c.Float("width_scale", 1)};
  }
  const Value input = c.input(IsLegacy(c) ? 1 : 2);
  if (!IsGiven(input)) return c.Floats("scales");
  CLUSTERJIT_REQUIRE(IsFloat(input.dtype()), "scales must be floats");
  ABSL_ASSIGN_OR_RETURN(const Tensor tensor, c.builder().AsTensor(input));
  std::vector<float> scales(tensor.size());
  for (int64_t i = 0; i < tensor.size(); ++i) scales[i] = static_cast<float>(tensor.DoubleAt(i));
  return scales;
}

// Gives all the axes one scale, the least or the greatest that their sizes ask for.
absl::Status KeepAspectRatio(ShapeEnv& env, bool least, std::vector<AxisResize>& axes) {
  double scale = least ? INFINITY : 0;
  for (AxisResize& r : axes) {
    ABSL_ASSIGN_OR_RETURN(r.input, FixedExtent(env, r.input, "a resized extent"));
    ABSL_ASSIGN_OR_RETURN(const int64_t output, FixedExtent(env, r.output, "a resized extent"));
    CLUSTERJIT_REQUIRE(r.input != 0, "an empty input has no aspect ratio");
    const double ratio = static_cast<double>(output) / static_cast<double>(r.input.constant());
    scale = least ? std::min(scale, ratio) : std::max(scale, ratio);
  }
  for (AxisResize& r : axes) {
    r.scale = scale;
    r.output = std::llround(std::min(scale * static_cast<double>(r.input.constant()), 0x1p62));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<AxisResize>> ReadAxes(const OpContext& c) {
  const Value x = c.input(0);
  ABSL_ASSIGN_OR_RETURN(const Axes axes,
                        NormalizeAxes(c.Ints("axes", FirstAxes(x.rank())), x.rank()));
  ABSL_ASSIGN_OR_RETURN(const std::vector<float> scales, ReadScales(c));
  CLUSTERJIT_REQUIRE(scales.empty() == IsGiven(c.input(3)), "give either scales or sizes");
  Shape sizes;
  if (scales.empty()) {
    ABSL_ASSIGN_OR_RETURN(sizes, ReadDims(c.input(3), "sizes"));
    ABSL_RETURN_IF_ERROR(CheckExtents(c.env(), sizes));
  }
  CLUSTERJIT_REQUIRE(scales.size() + sizes.size() == axes.size(), "expected ", axes.size(),
                     " scales or sizes, not ", scales.size() + sizes.size());
  std::vector<AxisResize> result;
  for (size_t i = 0; i < axes.size(); ++i) {
    AxisResize& r = result.emplace_back(AxisResize{.axis = axes[i], .input = x.dim(axes[i])});
    if (scales.empty()) {
      r.output = sizes[i];
    } else {
      r.scale = scales[i];
      ABSL_ASSIGN_OR_RETURN(r.output, ScaleExtent(c.env(), r.input, scales[i]));
    }
  }
  const std::string policy = c.String("keep_aspect_ratio_policy", "stretch");
  ABSL_RETURN_IF_ERROR(
      CheckChoice("keep_aspect_ratio_policy", policy, {"stretch", "not_larger", "not_smaller"}));
  if (scales.empty() && policy != "stretch") {
    ABSL_RETURN_IF_ERROR(KeepAspectRatio(c.env(), policy == "not_larger", result));
  }
  return result;
}

absl::Status ReadRegion(Value region, std::vector<AxisResize>& axes) {
  const int64_t count = std::ssize(axes);
  CLUSTERJIT_REQUIRE(
      region && region.rank() == 1 && region.builder().env().ExpectEqual(region.dim(0), 2 * count),
      "tf_crop_and_resize needs a roi of ", 2 * count, " elements");
  for (int64_t i = 0; i < count; ++i) {
    axes[i].region_start = Convert(ElementAt(region, 0, i), kCoordinate);
    axes[i].region_end = Convert(ElementAt(region, 0, count + i), kCoordinate);
  }
  return absl::OkStatus();
}

bool IsUnchanged(Builder& builder, const AxisResize& r) {
  const auto is = [&](Value value, double number) {
    const std::optional<Tensor> constant = builder.PeekConstant(value);
    return constant && constant->DoubleAt(0) == number;
  };
  if (r.region_start && !(is(r.region_start, 0) && is(r.region_end, 1))) return false;
  return r.scale ? *r.scale == 1 : builder.env().Equal(r.input, r.output);
}

// Where in the input each position of the output lies.
Value SourceCoordinates(Builder& builder, const AxisResize& r, const std::string& transformation) {
  const Value position = Convert(Positions(builder, r.output), kCoordinate);
  const Value input = FloatExtent(builder, r.input, kCoordinate);
  const Value output = FloatExtent(builder, r.output, kCoordinate);
  const auto unscale = [&](Value v) { return r.scale ? v / *r.scale : v * input / output; };
  if (transformation == "asymmetric") return unscale(position);
  if (transformation == "tf_half_pixel_for_nn") return unscale(position + 0.5);
  if (transformation == "align_corners") {
    return Select(Gt(output, 1), position * (input - 1) / (output - 1), 0);
  }
  if (transformation == "tf_crop_and_resize") {
    const Value span = (r.region_end - r.region_start) * (input - 1);
    return r.region_start * (input - 1) +
           Select(Gt(output, 1), position * span / (output - 1), span / 2);
  }
  const Value centered = unscale(position + 0.5) - 0.5;
  if (transformation == "pytorch_half_pixel") return Select(Gt(output, 1), centered, 0);
  if (transformation == "half_pixel" || !r.scale) return centered;
  return input / 2 * (1 - output / (input * *r.scale)) + centered;
}

// How often nearest-neighbour resizing repeats each element, if that is all that it does.
std::optional<int64_t> Repetitions(const AxisResize& r, const Method& method) {
  const Dim factor = FloorDiv(r.output, r.input);
  if (!factor.is_constant() || factor * r.input != r.output ||
      r.scale.value_or(static_cast<double>(factor.constant())) !=
          static_cast<double>(factor.constant())) {
    return std::nullopt;
  }
  const bool rounds_down = method.rounding.empty() || method.rounding == "floor";
  const bool repeats =
      rounds_down
          ? method.transformation == "asymmetric" || method.transformation == "tf_half_pixel_for_nn"
          : method.rounding != "ceil" && (method.transformation.starts_with("half_pixel") ||
                                          method.transformation == "pytorch_half_pixel");
  return repeats ? std::optional(factor.constant()) : std::nullopt;
}

Value ResizeNearest(Value x, const AxisResize& r, const Method& method, Value source) {
  if (const std::optional<int64_t> count = Repetitions(r, method)) {
    Shape shape = x.shape();
    shape.insert(shape.begin() + r.axis + 1, *count);
    Axes axes = FirstAxes(x.rank() + 1);
    axes.erase(axes.begin() + r.axis + 1);
    Shape merged = x.shape();
    merged[r.axis] = r.output;
    return Reshape(BroadcastInDim(x, shape, axes), merged);
  }
  // A scale such as 1/3 is only as exact as float32, so 2.9999999 must count as 3.
  if (r.scale) source = Convert(source, DType::kF32);
  if (method.rounding == "round_prefer_floor") source = source - 0.5;
  if (method.rounding == "round_prefer_ceil") source = source + 0.5;
  const bool up = method.rounding == "ceil" || method.rounding == "round_prefer_floor" ||
                  (method.rounding.empty() && r.scale < 1);
  const Value rounded = Unary(up ? prim::Op::kCeil : prim::Op::kFloor, source);
  return Take(x, r.axis, Convert(rounded, DType::kI64));
}

// How many inputs on each side of its source an output blends.
Dim Reach(const AxisResize& r, const Method& method) {
  if (!method.antialias || r.output == 0) return method.radius();
  if (!r.scale) return Max(CeilDiv(r.input * method.radius(), r.output), method.radius());
  return static_cast<int64_t>(std::ceil(method.radius() / std::clamp(*r.scale, 0x1p-56, 1.0)));
}

Value ResizeBlending(Value x, const AxisResize& r, const Method& method, Value source) {
  Builder& builder = x.builder();
  const Dim reach = Reach(r, method);
  const Value input = FloatExtent(builder, r.input, kCoordinate);
  // Positions and weights are [taps, output].
  const Value position =
      Floor(source) +
      Convert(Positions(builder, 2 * reach, 0, 2) - builder.DimValue(reach - 1), kCoordinate);
  Value distance = position - source;
  if (method.antialias) {
    const Value scale = r.scale ? builder.Scalar(kCoordinate, *r.scale)
                                : FloatExtent(builder, r.output, kCoordinate) / input;
    distance = distance * Minimum(scale, 1);
  }
  Value weight =
      method.mode == "cubic" ? CubicWeight(distance, method.cubic_slope) : LinearWeight(distance);
  if (method.exclude_outside) weight = Select(And(Ge(position, 0), Lt(position, input)), weight, 0);
  if (method.antialias || method.exclude_outside) {
    const Value total = Reduce(weight, prim::Reducer::kSum, {0}, /*keep_dims=*/true);
    weight = weight / Select(Eq(total, 0), 1, total);
  }
  const Value index = Convert(position, DType::kI64);
  weight = Reshape(Convert(weight, x.dtype()),
                   JoinShapes(weight.shape(), Shape(x.rank() - r.axis - 1, 1)));
  if (reach != method.radius()) {
    return Reduce(Take(x, r.axis, index) * weight, prim::Reducer::kSum, {r.axis},
                  /*keep_dims=*/false);
  }
  Value sum;
  for (int tap = 0; tap < 2 * method.radius(); ++tap) {
    const Value term = Take(x, r.axis, ElementAt(index, 0, tap)) * ElementAt(weight, 0, tap);
    sum = sum ? sum + term : term;
  }
  return sum;
}

absl::Status LowerResize(OpContext& c) {
  Builder& builder = c.builder();
  Value x = c.input(0);
  const DType dtype = x.dtype();
  ABSL_ASSIGN_OR_RETURN(const Method method, ReadMethod(c));
  ABSL_ASSIGN_OR_RETURN(std::vector<AxisResize> axes, ReadAxes(c));
  if (method.crops()) ABSL_RETURN_IF_ERROR(ReadRegion(c.input(1), axes));
  std::erase_if(axes, [&](const AxisResize& r) { return IsUnchanged(builder, r); });
  Shape shape = x.shape();
  for (const AxisResize& r : axes) shape[r.axis] = r.output;
  ABSL_RETURN_IF_ERROR(CheckExtents(c.env(), shape));

  const bool blends = method.mode != "nearest";
  if (blends) x = Convert(x, BlendingType(dtype));
  Value outside;
  for (const AxisResize& r : axes) {
    const Value source = SourceCoordinates(builder, r, method.transformation);
    x = blends ? ResizeBlending(x, r, method, source) : ResizeNearest(x, r, method, source);
    const int64_t taps = c.env().Example(2 * Reach(r, method)).value_or(0);
    if (blends && taps > kMaxQuickTaps) {
      c.Remark(RemarkKind::kSlowResize,
               absl::StrCat("antialiasing axis ", r.axis, " takes a filter of ", taps, " taps"));
    }
    if (method.crops()) {
      const Value last = FloatExtent(builder, r.input - 1, kCoordinate);
      const Value beyond = AlongAxis(Or(Lt(source, 0), Gt(source, last)), r.axis, x.rank());
      outside = outside ? Or(outside, beyond) : beyond;
    }
  }
  if (outside) x = Select(outside, c.Float("extrapolation_value", 0), x);
  return c.Return(blends ? FromBlended(x, dtype) : x);
}

// A multiplication and an addition for each tap of each resized axis.
Dim ResizeFlops(const OpContext& c) {
  const absl::StatusOr<Method> method = ReadMethod(c);
  const absl::StatusOr<std::vector<AxisResize>> axes = ReadAxes(c);
  if (!method.ok() || !axes.ok() || method->mode == "nearest") return 0;
  Shape shape = c.input(0).shape();
  Dim flops = 0;
  for (const AxisResize& r : *axes) {
    shape[r.axis] = r.output;
    if (r.input != r.output) flops += 4 * Reach(r, *method) * Product(shape);
  }
  return flops;
}

}  // namespace

void AddResizeOps(OpTable& table) {
  for (const char* name : {"Resize", "Upsample"}) {
    table.Add({.name = name,
               .lower = LowerResize,
               .flops = ResizeFlops,
               .constant_inputs = {1, 2, 3},  // Input 1 holds the scales before opset 11.
               .keeps_half = true});
  }
}

}  // namespace clusterjit
