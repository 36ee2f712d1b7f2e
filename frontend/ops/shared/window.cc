#include "frontend/ops/shared/window.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "frontend/ops/shared/numeric.h"

namespace clusterjit {
namespace {

// Keeps sums and products of window attributes far from overflow.
constexpr int64_t kLargestAttribute = int64_t{1} << 30;

absl::StatusOr<AutoPad> ReadAutoPad(const NodeView& node) {
  const std::string mode = node.String("auto_pad", "NOTSET");
  if (mode == "NOTSET" || mode.empty()) return AutoPad::kExplicit;
  if (mode == "VALID") return AutoPad::kValid;
  if (mode == "SAME_UPPER") return AutoPad::kSameUpper;
  CLUSTERJIT_REQUIRE(mode == "SAME_LOWER",
                     "auto_pad must be NOTSET, VALID, SAME_UPPER or SAME_LOWER, not '", mode, "'");
  return AutoPad::kSameLower;
}

absl::StatusOr<Axes> ReadSize(const OpContext& c, int rank, Value filter) {
  ABSL_ASSIGN_OR_RETURN(const Axes declared, ReadPerAxis(c, "kernel_shape", rank, 1));
  if (!filter) return declared;
  ABSL_RETURN_IF_ERROR(RequireRank(filter, rank + 2, "the filter"));
  Axes size(rank);
  for (int i = 0; i < rank; ++i) {
    ABSL_ASSIGN_OR_RETURN(size[i], FixedExtent(c.env(), filter.dim(2 + i), "the filter's size"));
    CLUSTERJIT_REQUIRE(size[i] > 0 && size[i] <= kLargestAttribute, "the filter cannot have shape ",
                       ToString(filter.shape()));
  }
  CLUSTERJIT_REQUIRE(c.Ints("kernel_shape").empty() || declared == size, "kernel_shape is [",
                     absl::StrJoin(declared, ","), "], but the filter has shape ",
                     ToString(filter.shape()));
  return size;
}

// Drops the outer taps that read only padding, as those of a widely dilated filter may.
Value DropPaddingTaps(Value x, Value filter, Window& window) {
  Shape starts(filter.rank(), 0);
  Shape sizes = filter.shape();
  for (int i = 0; i < std::ssize(window.size); ++i) {
    if (!IsStatic(Shape{x.dim(2 + i), window.output[i], window.padding_before[i]})) continue;
    const int64_t before = window.padding_before[i].constant();
    const int64_t dilation = window.dilations[i];
    const int64_t last_window = (window.output[i].constant() - 1) * window.strides[i];
    const int64_t first = std::max<int64_t>(before - last_window + dilation - 1, 0) / dilation;
    const int64_t end =
        std::min(window.size[i], (before + x.dim(2 + i).constant() + dilation - 1) / dilation);
    if (first >= end || first * dilation > before) continue;
    starts[2 + i] = first;
    sizes[2 + i] = window.size[i] = end - first;
    window.padding_before[i] = before - first * dilation;
    if (window.size[i] == 1) window.dilations[i] = 1;
  }
  return sizes == filter.shape() ? filter : Slice(filter, starts, sizes, Axes(filter.rank(), 1));
}

}  // namespace

absl::StatusOr<Axes> ReadPerAxis(const NodeView& node, std::string_view name, int count,
                                 int64_t least) {
  Axes values = node.Ints(name);
  if (values.empty()) return Axes(count, least);
  CLUSTERJIT_REQUIRE(values.size() == count, name, " must have ", count, " values, not ",
                     values.size());
  for (const int64_t value : values) {
    CLUSTERJIT_REQUIRE(value >= least && value <= kLargestAttribute, name, " must lie between ",
                       least, " and ", kLargestAttribute, ", but holds ", value);
  }
  return values;
}

absl::StatusOr<WindowAttributes> ReadWindow(const OpContext& c, Value x, Value filter) {
  ABSL_RETURN_IF_ERROR(RequireMinRank(x, 3, "the input"));
  const int rank = x.rank() - 2;
  WindowAttributes window{.ceil_mode = c.Int("ceil_mode", 0) != 0};
  ABSL_ASSIGN_OR_RETURN(window.size, ReadSize(c, rank, filter));
  ABSL_ASSIGN_OR_RETURN(window.strides, ReadPerAxis(c, "strides", rank, 1));
  ABSL_ASSIGN_OR_RETURN(window.dilations, ReadPerAxis(c, "dilations", rank, 1));
  ABSL_ASSIGN_OR_RETURN(window.auto_pad, ReadAutoPad(c));
  Axes pads(2 * static_cast<size_t>(rank), 0);
  if (window.auto_pad == AutoPad::kExplicit) {
    ABSL_ASSIGN_OR_RETURN(pads, ReadPerAxis(c, "pads", 2 * rank, 0));
  }
  window.pads_before.assign(pads.begin(), pads.begin() + rank);
  window.pads_after.assign(pads.begin() + rank, pads.end());
  return window;
}

absl::StatusOr<PlacedWindow> PlaceWindow(const OpContext& c, Value x, Value filter) {
  ABSL_ASSIGN_OR_RETURN(const WindowAttributes window, ReadWindow(c, x, filter));
  PlacedWindow placed{
      {.size = window.size, .strides = window.strides, .dilations = window.dilations}};
  for (int i = 0; i < window.rank(); ++i) {
    const Dim extent = x.dim(2 + i);
    const int64_t stride = window.strides[i];
    Dim before = window.pads_before[i];
    Dim after = window.pads_after[i];
    Dim output;
    if (window.pads_to_same()) {
      output = CeilDiv(extent, stride);
      const Dim total = Max((output - 1) * stride + window.span(i) - extent, 0);
      before = FloorDiv(window.auto_pad == AutoPad::kSameUpper ? total : total + 1, 2);
      after = total - before;
    } else {
      const Dim room = extent + before + after - window.span(i);
      // Rounding up adds no window that starts beyond the input.
      const Dim most = CeilDiv(extent + before, stride);
      // ONNX's inference and ONNX Runtime round a pool's count towards zero, so that an input a
      // little shorter than the window still has one.
      const bool truncates = !filter && stride > 1;
      if (window.ceil_mode && window.auto_pad == AutoPad::kExplicit) {
        output = Min(CeilDiv(room, stride) + 1, most);
      } else if (truncates && c.env().has_oracle() && !ProvablyAtMost(0, room)) {
        output = Min(FloorDiv(Max(room, 0), stride) + CeilDiv(Min(room, 0), stride) + 1, most);
      } else if (truncates && c.env().Less(room, 0)) {
        output = Min(CeilDiv(room, stride) + 1, most);
      } else {
        output = FloorDiv(room, stride) + 1;
      }
      CLUSTERJIT_REQUIRE(c.env().AtMost(0, output), "a window of ", window.span(i),
                         " does not fit into axis ", 2 + i, " of shape ", ToString(x.shape()));
    }
    placed.padding_before.push_back(before);
    placed.padding_after.push_back(after);
    placed.output.push_back(output);
  }
  return placed;
}

absl::StatusOr<int64_t> ReadGroups(const OpContext& c, Value x, Value filter) {
  const int64_t groups = c.Int("group", 1);
  CLUSTERJIT_REQUIRE(groups > 0 && groups <= kLargestAttribute &&
                         c.env().ExpectEqual(Mod(filter.dim(0), groups), 0),
                     "group is ", groups, ", which does not divide the ", filter.dim(0),
                     " filters");
  CLUSTERJIT_REQUIRE(c.env().ExpectEqual(x.dim(1), filter.dim(1) * groups), "the input has ",
                     x.dim(1), " channels, but a filter of shape ", ToString(filter.shape()),
                     " with group ", groups, " needs ", filter.dim(1) * groups);
  return groups;
}

absl::StatusOr<Value> ConvolveNode(const OpContext& c, Value x, Value filter, Value bias) {
  ABSL_ASSIGN_OR_RETURN(PlacedWindow window, PlaceWindow(c, x, filter));
  ABSL_ASSIGN_OR_RETURN(const int64_t groups, ReadGroups(c, x, filter));
  filter = DropPaddingTaps(x, filter, window);
  return AddChannelBias(Convolve(x, filter, window, groups), bias);
}

absl::StatusOr<Value> AddChannelBias(Value y, Value bias) {
  if (!bias) return y;
  ABSL_RETURN_IF_ERROR(y.builder().status());
  ABSL_RETURN_IF_ERROR(RequireShape(bias, {y.dim(1)}, "the bias"));
  return y + AlignAt(bias, 1, y.rank());
}

std::function<Dim(const OpContext&)> ConvolutionFlops(int filter_position) {
  return [filter_position](const OpContext& c) {
    const Value filter = c.input(filter_position);
    return PerOutputElement(2)(c) * Product(DimRange(filter, 1, filter.rank()));
  };
}

}  // namespace clusterjit
