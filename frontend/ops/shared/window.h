#ifndef CLUSTERJIT_FRONTEND_OPS_SHARED_WINDOW_H_
#define CLUSTERJIT_FRONTEND_OPS_SHARED_WINDOW_H_

#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"
#include "frontend/ops/op_context.h"

// The attributes that convolutions and pools share.
namespace clusterjit {

enum class AutoPad : uint8_t { kExplicit, kValid, kSameUpper, kSameLower };

// One entry for each spatial axis.
struct WindowAttributes {
  Axes size;
  Axes strides;
  Axes dilations;
  Axes pads_before;  // Zero unless `auto_pad` is kExplicit.
  Axes pads_after;
  AutoPad auto_pad = AutoPad::kExplicit;
  bool ceil_mode = false;

  int rank() const { return static_cast<int>(size.size()); }
  // The positions that one window spans.
  int64_t span(int axis) const { return (size[axis] - 1) * dilations[axis] + 1; }
  bool pads_to_same() const { return auto_pad >= AutoPad::kSameUpper; }
};

// The attribute `name`: `count` numbers, none below `least`, which is also their default.
absl::StatusOr<Axes> ReadPerAxis(const NodeView& node, std::string_view name, int count,
                                 int64_t least);
// For the input `x`, shaped [N, C, spatial...]. The size is that of `filter`, if there is one.
absl::StatusOr<WindowAttributes> ReadWindow(const OpContext& c, Value x, Value filter = {});

struct PlacedWindow : Window {
  Shape padding_after;  // As declared: with `ceil_mode` the last window may reach beyond it.
};
// Reads the window and slides it over `x`.
absl::StatusOr<PlacedWindow> PlaceWindow(const OpContext& c, Value x, Value filter = {});

// Checks `group` and the shapes of an ordinary convolution's operands, and returns the former.
absl::StatusOr<int64_t> ReadGroups(const OpContext& c, Value x, Value filter);
// Convolves by the node's attributes and adds `bias`, which may be absent.
absl::StatusOr<Value> ConvolveNode(const OpContext& c, Value x, Value filter, Value bias);
// Adds one value for each channel of `y`, unless `bias` is absent.
absl::StatusOr<Value> AddChannelBias(Value y, Value bias);
// The FLOP formula of a convolution whose filter is the input at `filter_position`.
std::function<Dim(const OpContext&)> ConvolutionFlops(int filter_position);

}  // namespace clusterjit

#endif  // CLUSTERJIT_FRONTEND_OPS_SHARED_WINDOW_H_
