// Pooling over regions of interest. Where a region's size decides how many elements a bin reads,
// primitives would have to read the whole image for each bin, so eager kernels do those cases.

#include <algorithm>
#include <array>
#include <cmath>

#include "absl/strings/ascii.h"
#include "frontend/ops/families.h"
#include "frontend/ops/op_table.h"
#include "frontend/ops/shared/eager_tensors.h"
#include "frontend/ops/shared/extents.h"
#include "frontend/ops/shared/interpolation.h"

namespace clusterjit {
namespace {

struct Alignment {
  Extents bins;  // Rows, then columns.
  bool takes_max = false;
  bool half_pixel = false;
  double scale = 1;

  double shift() const { return half_pixel ? 0.5 : 0; }
};

absl::StatusOr<Alignment> ReadAlignment(const NodeView& c) {
  const std::string mode = absl::AsciiStrToLower(c.String("mode", "avg"));
  CLUSTERJIT_REQUIRE(mode == "avg" || mode == "max", "unknown mode '", mode, "'");
  const std::string transformation = c.String("coordinate_transformation_mode",
                                              c.opset() < 16 ? "output_half_pixel" : "half_pixel");
  CLUSTERJIT_REQUIRE(transformation == "half_pixel" || transformation == "output_half_pixel",
                     "unknown coordinate_transformation_mode '", transformation, "'");
  const Extents bins = {c.Int("output_height", 1), c.Int("output_width", 1)};
  CLUSTERJIT_REQUIRE(bins[0] > 0 && bins[1] > 0, "output_height and output_width must be positive");
  return Alignment{bins, mode == "max", transformation == "half_pixel",
                   c.Float("spatial_scale", 1)};
}

// The positions and weights that each bin reads along one axis, as [regions, bins, samples, 2].
std::pair<Value, Value> SampleAxis(const OpContext& c, const Alignment& alignment, int axis) {
  Builder& builder = c.builder();
  const DType dtype = c.input(0).dtype();
  const int64_t samples = c.Int("sampling_ratio", 0);
  const auto corner = [&](int column) {
    return AlongAxis(ElementAt(c.input(1), 1, column), 0, 4) * alignment.scale - alignment.shift();
  };
  const auto positions = [&](int64_t count, int along) {
    return Convert(Positions(builder, count, along, 4), dtype);
  };
  const Value start = corner(1 - axis);
  const Value length = corner(3 - axis) - start;
  const Value bin = (alignment.half_pixel ? length : Maximum(length, 1)) /
                    static_cast<double>(alignment.bins[axis]);
  const Value source = start + positions(alignment.bins[axis], 1) * bin +
                       (positions(samples, 2) + 0.5) * bin / static_cast<double>(samples);
  const Value extent = FloatExtent(builder, c.input(0).dim(2 + axis), dtype);
  const Value clamped = Minimum(Maximum(source, 0), extent - 1);
  const Value position = Floor(clamped) + positions(2, 3);
  return {Convert(position, DType::kI64),
          Select(And(Ge(source, -1), Le(source, extent)), LinearWeight(position - clamped), 0)};
}

absl::Status LowerRoiAlign(OpContext& c) {
  const Value x = c.input(0);
  const Value regions = c.input(1);
  const Value images = c.input(2);
  ABSL_ASSIGN_OR_RETURN(const Alignment alignment, ReadAlignment(c));
  const int64_t samples = c.Int("sampling_ratio", 0);
  CLUSTERJIT_REQUIRE(samples > 0 && samples <= INT32_MAX, "sampling_ratio is out of range");
  CLUSTERJIT_REQUIRE(x.rank() == 4 && regions.rank() == 2 &&
                         c.env().ExpectEqual(regions.dim(1), 4) && images.rank() == 1 &&
                         c.env().ExpectEqual(images.dim(0), regions.dim(0)),
                     "expected X [N,C,H,W], rois [R,4] and batch_indices [R]");
  const Shape shape = {regions.dim(0),    x.dim(1),    alignment.bins[0],
                       alignment.bins[1], 2 * samples, 2 * samples};
  ABSL_RETURN_IF_ERROR(CheckExtents(c.env(), shape));
  std::vector<Value> indices = {AlongAxis(CheckPosition(images, x.dim(0)), 0, 6)};
  std::vector<Value> weights;
  for (int axis = 0; axis < 2; ++axis) {
    Shape layout(6, 1);
    for (int kept : {0, 2 + axis, 4 + axis}) layout[kept] = shape[kept];
    const auto [index, weight] = SampleAxis(c, alignment, axis);
    indices.push_back(Reshape(index, layout));
    weights.push_back(Reshape(weight, layout));
  }
  // In mode "max", ONNX's conformance data takes the largest weighted corner of any sample.
  const Value terms = Gather(x, shape, {-1, 1, -1, -1}, indices) * (weights[0] * weights[1]);
  if (alignment.takes_max) return c.Return(Reduce(terms, prim::Reducer::kMax, {4, 5}, false));
  return c.Return(Reduce(terms, prim::Reducer::kSum, {4, 5}, false) /
                  static_cast<double>(samples * samples));
}

// What one bin reads along one axis.
struct BinTap {
  int64_t position;
  double weight;
};
using Bins = std::vector<std::vector<BinTap>>;
struct Region {
  int64_t image = 0;
  Bins rows, columns;
};

// Pools some planes together, so that their sums overlap. Empty bins give 0.
template <int kPlanes, typename T>
void PoolPlanes(const Region& region, bool takes_max, const T* x, int64_t width, int64_t area,
                T* y) {
  const auto bins = static_cast<int64_t>(region.rows.size() * region.columns.size());
  for (const std::vector<BinTap>& rows : region.rows) {
    for (const std::vector<BinTap>& columns : region.columns) {
      std::array<double, kPlanes> results{};
      if (takes_max && !rows.empty() && !columns.empty()) results.fill(-INFINITY);
      for (const BinTap& row : rows) {
        for (const BinTap& column : columns) {
          const T* element = x + row.position * width + column.position;
          for (int plane = 0; plane < kPlanes; ++plane) {
            const double term = row.weight * column.weight * element[plane * area];
            results[plane] = takes_max ? std::max(results[plane], term) : results[plane] + term;
          }
        }
      }
      for (int plane = 0; plane < kPlanes; ++plane)
        y[plane * bins] = static_cast<T>(results[plane]);
      ++y;
    }
  }
}

// Pools each channel of each region. The planes of a task stay in cache for all the regions.
template <typename T>
absl::StatusOr<Tensor> PoolAs(EagerContext& c, const Tensor& x, const Extents& shape,
                              bool takes_max, const std::function<Region(int64_t)>& describe) {
  constexpr int kPlanes = 8;
  constexpr int64_t kCyclesPerBin = 32;
  ABSL_ASSIGN_OR_RETURN(Tensor y, Tensor::Allocate(x.dtype(), shape));
  if (y.size() == 0) return y;
  std::vector<Region> regions(shape[0]);
  for (int64_t i = 0; i < shape[0]; ++i) regions[i] = describe(i);
  const int64_t channels = shape[1];
  const int64_t width = x.shape()[3];
  const int64_t area = x.shape()[2] * width;
  const int64_t bins = shape[2] * shape[3];
  T* pooled = y.mutable_data<T>();
  const auto pool = [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const Region& region = regions[task % shape[0]];
      const int64_t first = task / shape[0] * kPlanes;
      const T* from = x.data<T>() + (region.image * channels + first) * area;
      T* to = pooled + (task % shape[0] * channels + first) * bins;
      if (first + kPlanes <= channels) {
        PoolPlanes<kPlanes>(region, takes_max, from, width, area, to);
        continue;
      }
      for (int64_t i = 0; first + i < channels; ++i)
        PoolPlanes<1>(region, takes_max, from + i * area, width, area, to + i * bins);
    }
  };
  ABSL_RETURN_IF_ERROR(
      c.ParallelFor((channels + kPlanes - 1) / kPlanes * shape[0], y.size() * kCyclesPerBin, pool));
  return y;
}

absl::StatusOr<Tensor> ConvertFloats(const Tensor& x, DType dtype) {
  int64_t next = 0;
  return TensorFromDoubles(dtype, x.shape(), [&] { return x.DoubleAt(next++); });
}

// `describe` gives a region by its number.
absl::Status PoolRegions(EagerContext& c, const Tensor& x, int64_t count, const Extents& bins,
                         bool takes_max, const std::function<Region(int64_t)>& describe) {
  const Extents shape = {count, x.shape()[1], bins[0], bins[1]};
  if (x.dtype() == DType::kF32)
    return SetTensorOutput(c, 0, PoolAs<float>(c, x, shape, takes_max, describe));
  ABSL_ASSIGN_OR_RETURN(const Tensor wide, ConvertFloats(x, DType::kF64));
  ABSL_ASSIGN_OR_RETURN(const Tensor y, PoolAs<double>(c, wide, shape, takes_max, describe));
  return SetTensorOutput(c, 0, ConvertFloats(y, x.dtype()));
}

// The image and the regions, each of which is a row of `columns` numbers.
absl::StatusOr<std::pair<Tensor, Tensor>> ReadImageAndRegions(const EagerContext& c, int columns) {
  ABSL_ASSIGN_OR_RETURN(const Tensor x, c.TensorInput(0));
  ABSL_ASSIGN_OR_RETURN(const Tensor regions, ExpectNumbers(c.input(1), "rois"));
  CLUSTERJIT_REQUIRE(IsFloat(x.dtype()) && x.rank() == 4 && x.shape()[2] * x.shape()[3] > 0 &&
                         regions.rank() == 2 && regions.shape()[1] == columns,
                     "expected an image [N,C,H,W] and rois [R,", columns, "], not ", x.TypeString(),
                     " and ", regions.TypeString());
  for (int64_t i = 0; i < regions.size(); ++i) {
    CLUSTERJIT_REQUIRE(std::isfinite(regions.DoubleAt(i)), "region ", i / columns,
                       " is not finite");
  }
  return std::pair(x, regions);
}

absl::Status CheckImage(int64_t image, const Tensor& x) {
  CLUSTERJIT_REQUIRE(image >= 0 && image < x.shape()[0], "batch index ", image,
                     " is out of range for ", x.TypeString());
  return absl::OkStatus();
}

// Adds up the weights of each position.
void MergeTaps(std::vector<BinTap>& taps) {
  std::ranges::sort(taps, {}, &BinTap::position);
  std::vector<BinTap> merged;
  for (const BinTap& tap : taps) {
    if (merged.empty() || merged.back().position != tap.position)
      merged.push_back({tap.position, 0});
    merged.back().weight += tap.weight;
  }
  taps = std::move(merged);
}

// Bins with about one sample for each element that they cover.
Bins AdaptiveBins(const Alignment& alignment, int axis, double from, double to, int64_t extent) {
  // In float32, the usual type of the regions, so that a whole bin size is found to be whole.
  const auto place = [&](double v) {
    return static_cast<float>(v * alignment.scale) - static_cast<float>(alignment.shift());
  };
  const float start = place(from);
  const float length = alignment.half_pixel ? place(to) - start : std::max(place(to) - start, 1.0F);
  const double size = length / static_cast<float>(alignment.bins[axis]);
  const double samples = std::ceil(size);
  const auto limit = static_cast<double>(extent);
  Bins bins(alignment.bins[axis]);
  for (int64_t bin = 0; bin < std::ssize(bins) && samples > 0; ++bin) {
    const double step = size / samples;
    const double first = start + static_cast<double>(bin) * size + step / 2;
    // Samples are over half an element apart, so only so many of them can lie in the image.
    const double skipped = std::max(std::floor((-1 - first) / step), 0.0);
    const double share = alignment.takes_max ? 1 : 1 / samples;
    for (int64_t i = 0; i < 2 * extent + 6 && skipped + static_cast<double>(i) < samples; ++i) {
      const double source = first + (skipped + static_cast<double>(i)) * step;
      if (!(source >= -1 && source <= limit)) continue;
      const double clamped = std::clamp(source, 0.0, limit - 1);
      const auto low = static_cast<int64_t>(clamped);
      const double fraction = clamped - static_cast<double>(low);
      bins[bin].push_back({low, share * (1 - fraction)});
      bins[bin].push_back({std::min(low + 1, extent - 1), share * fraction});
    }
    // Samples outside the image count as 0.
    if (static_cast<double>(bins[bin].size()) < 2 * samples) bins[bin].push_back({0, 0});
    if (!alignment.takes_max) MergeTaps(bins[bin]);
  }
  return bins;
}

absl::Status RunAdaptiveRoiAlign(EagerContext& c) {
  ABSL_ASSIGN_OR_RETURN(const Alignment alignment, ReadAlignment(c));
  ABSL_ASSIGN_OR_RETURN((const auto [x, regions]), ReadImageAndRegions(c, 4));
  ABSL_ASSIGN_OR_RETURN(const Tensor images, ExpectNumbers(c.input(2), "batch_indices"));
  CLUSTERJIT_REQUIRE(images.size() == regions.shape()[0], "each region needs one batch index");
  for (int64_t i = 0; i < images.size(); ++i) ABSL_RETURN_IF_ERROR(CheckImage(images.IntAt(i), x));
  return PoolRegions(c, x, images.size(), alignment.bins, alignment.takes_max, [&](int64_t i) {
    const auto along = [&](int axis) {
      return AdaptiveBins(alignment, axis, regions.DoubleAt(4 * i + 1 - axis),
                          regions.DoubleAt(4 * i + 3 - axis), x.shape()[2 + axis]);
    };
    return Region{images.IntAt(i), along(0), along(1)};
  });
}

// Bins of whole elements, which together cover `first` to `last`.
Bins WholeBins(float first, float last, int64_t count, int64_t extent) {
  const float size = std::max(last - first + 1, 1.0F) / static_cast<float>(count);
  const auto clamp = [&](float v) {
    return v > 0 ? static_cast<int64_t>(std::min<double>(v, static_cast<double>(extent))) : 0;
  };
  Bins bins(count);
  for (int64_t bin = 0; bin < count; ++bin) {
    const int64_t begin = clamp(first + std::floor(static_cast<float>(bin) * size));
    const int64_t end = clamp(first + std::ceil(static_cast<float>(bin + 1) * size));
    for (int64_t position = begin; position < end; ++position) bins[bin].push_back({position, 1});
  }
  return bins;
}

absl::Status RunMaxRoiPool(EagerContext& c) {
  ABSL_ASSIGN_OR_RETURN((const auto [x, regions]), ReadImageAndRegions(c, 5));
  const Extents bins = c.Ints("pooled_shape");
  CLUSTERJIT_REQUIRE(bins.size() == 2 && bins[0] > 0 && bins[1] > 0,
                     "pooled_shape must be two positive numbers");
  const int64_t count = regions.shape()[0];
  for (int64_t i = 0; i < count; ++i) ABSL_RETURN_IF_ERROR(CheckImage(regions.IntAt(5 * i), x));
  const float scale = c.Float("spatial_scale", 1);
  return PoolRegions(c, x, count, bins, /*takes_max=*/true, [&](int64_t i) {
    const auto corner = [&](int column) {
      return std::round(static_cast<float>(regions.DoubleAt(5 * i + column)) * scale);
    };
    return Region{regions.IntAt(5 * i), WholeBins(corner(2), corner(4), bins[0], x.shape()[2]),
                  WholeBins(corner(1), corner(3), bins[1], x.shape()[3])};
  });
}

ValueTypes PooledType(const Node& node, const ValueTypes& in) {
  const NodeView view(node);
  Extents bins =
      view.Ints("pooled_shape", {view.Int("output_height", 1), view.Int("output_width", 1)});
  bins.resize(2, -1);
  ValueType type = TensorType(in[0].dtype, {-1, -1, bins[0], bins[1]});
  if (in[0].shape && in[0].shape->size() == 4 && type.shape) (*type.shape)[1] = (*in[0].shape)[1];
  return {type};
}

}  // namespace

void AddRegionPoolingOps(OpTable& table) {
  table.Add({.name = "RoiAlign",
             .lower = LowerRoiAlign,
             .eager = RunAdaptiveRoiAlign,
             .needs_eager =
                 [](const Node& node, const ValueTypes&) {
                   return NodeView(node).Int("sampling_ratio", 0) == 0;
                 },
             .eager_types = PooledType,
             .flops =
                 [](const OpContext& c) {
                   const Dim samples = c.Int("sampling_ratio", 0);
                   return PerOutputElement(8)(c) * samples * samples;
                 }});
  table.Add({.name = "MaxRoiPool", .eager = RunMaxRoiPool, .eager_types = PooledType});
}

}  // namespace clusterjit
