// Conv and ConvTranspose.

#include "frontend/ops/families.h"
#include "frontend/ops/op_context.h"
#include "frontend/ops/shared/numeric.h"
#include "frontend/ops/shared/window.h"

namespace clusterjit {
namespace {

absl::Status LowerConv(OpContext& c) {
  ABSL_RETURN_IF_ERROR(RequireFloat(c.input(0), "X"));
  ABSL_ASSIGN_OR_RETURN(const Value y, ConvolveNode(c, c.input(0), c.input(1), c.input(2)));
  return c.Return(y);
}

// The part of a transposed convolution's full result that the node keeps, for each spatial axis.
struct Crop {
  Shape start;
  Shape size;
};

absl::StatusOr<Crop> ReadCrop(const OpContext& c, const WindowAttributes& window) {
  const int rank = window.rank();
  ABSL_ASSIGN_OR_RETURN(const Axes extra, ReadPerAxis(c, "output_padding", rank, 0));
  // Some exporters include the batch and the channels in `output_shape`.
  const size_t given = c.Ints("output_shape").size();
  const int skipped = given == rank + 2 ? 2 : 0;
  ABSL_ASSIGN_OR_RETURN(const Axes wanted, ReadPerAxis(c, "output_shape", rank + skipped, 0));
  Crop crop;
  for (int i = 0; i < rank; ++i) {
    const Dim extent = c.input(0).dim(2 + i);
    const Dim full = (extent - 1) * window.strides[i] + window.span(i) + extra[i];
    Dim start = window.pads_before[i];
    Dim size = full - start - window.pads_after[i];
    if (given > 0 || window.pads_to_same()) {
      size = given > 0 ? wanted[skipped + i] : extent * window.strides[i];
      const Dim excess = Max(full - size, 0);
      start = FloorDiv(window.auto_pad == AutoPad::kSameUpper ? excess : excess + 1, 2);
    }
    CLUSTERJIT_REQUIRE(c.env().AtMost(0, size), "the pads leave axis ", 2 + i, " with extent ",
                       size);
    crop.start.push_back(start);
    crop.size.push_back(size);
  }
  return crop;
}

// Moves the first spatial axis of `filter`, which follows three others, to the end as two axes:
// [taps, phases]. Phase p holds, last first, the weights at offsets p, p + stride, and so on.
Value SplitPhases(Value filter, int64_t stride, int64_t dilation, int64_t taps) {
  const int rank = filter.rank();
  filter = Transpose(filter, Joined(Joined(AxisRange(0, 3), AxisRange(4, rank)), {3}));
  const Shape others = DimRange(filter, 0, rank - 1);
  if (dilation > 1) {
    const Value spread = ResizeAxis(AlignAt(filter, 0, rank + 1), rank, dilation);
    filter = Reshape(spread, Joined(others, {filter.dim(-1) * dilation}));
  }
  filter = Reshape(ResizeAxis(filter, rank - 1, taps * stride), Joined(others, {taps, stride}));
  return Reverse(filter, rank - 1);
}

// Output positions that are equal modulo the stride, a phase, are an ordinary convolution of the
// input with some of the taps. One convolution computes all phases as extra channels, so that the
// input is never spread out with zeros. Channels vary fastest, then phases: with channels last in
// memory, interleaving the phases of the last axis moves nothing.
absl::Status LowerConvTranspose(OpContext& c) {
  const Value x = c.input(0);
  const Value weights = c.input(1);
  ABSL_RETURN_IF_ERROR(RequireFloat(x, "X"));
  ABSL_ASSIGN_OR_RETURN(const WindowAttributes window, ReadWindow(c, x, weights));
  ABSL_ASSIGN_OR_RETURN(const Crop crop, ReadCrop(c, window));
  const int64_t groups = c.Int("group", 1);
  CLUSTERJIT_REQUIRE(c.env().ExpectEqual(x.dim(1), weights.dim(0)), "X has ", x.dim(1),
                     " channels, but W has shape ", ToString(weights.shape()));
  CLUSTERJIT_REQUIRE(groups > 0 && c.env().ExpectEqual(Mod(weights.dim(0), groups), 0), "group is ",
                     groups, ", which does not divide the ", x.dim(1), " channels");
  const int rank = window.rank();
  const Dim inputs = FloorDiv(weights.dim(0), groups);
  const Dim outputs = weights.dim(1);
  const Shape phases = ToShape(window.strides);

  Value filter = Reshape(weights, Joined({groups, inputs, outputs}, ToShape(window.size)));
  Window sliding{.strides = Axes(rank, 1)};
  Axes tap_axes, phase_axes, interleaved;
  Shape starts = {0, 0};
  Shape uncropped = {x.dim(0), outputs * groups};
  for (int i = 0; i < rank; ++i) {
    const int64_t stride = window.strides[i];
    const int64_t dilation = stride == 1 ? window.dilations[i] : 1;
    const int64_t taps = stride == 1 ? window.size[i] : (window.span(i) + stride - 1) / stride;
    filter = SplitPhases(filter, stride, window.dilations[i] / dilation, taps);
    ABSL_RETURN_IF_ERROR(c.builder().status());
    const int64_t reach = (taps - 1) * dilation;
    const Dim skipped = Min(FloorDiv(crop.start[i], stride), reach);
    sliding.size.push_back(taps);
    sliding.dilations.push_back(dilation);
    sliding.padding_before.push_back(reach - skipped);
    sliding.output.push_back(CeilDiv(crop.start[i] + crop.size[i], stride) - skipped);
    starts.push_back(crop.start[i] - skipped * stride);
    uncropped.push_back(sliding.output[i] * stride);
    tap_axes.push_back(3 + 2 * i);
    phase_axes.push_back(4 + 2 * i);
    interleaved.insert(interleaved.end(), {3 + rank + i, 2 + i});
  }
  filter = Transpose(filter, Joined(Joined({0}, phase_axes), Joined({2, 1}, tap_axes)));
  filter =
      Reshape(filter, Joined({Product(phases) * outputs * groups, inputs}, ToShape(sliding.size)));

  Value y = Reshape(Convolve(x, filter, sliding, groups),
                    Joined(Joined({x.dim(0), groups}, phases), Joined({outputs}, sliding.output)));
  y = Reshape(Transpose(y, Joined({0, 1, 2 + rank}, interleaved)), uncropped);
  y = Slice(y, starts, Joined({uncropped[0], uncropped[1]}, crop.size), Axes(rank + 2, 1));
  ABSL_ASSIGN_OR_RETURN(y, AddChannelBias(y, c.input(2)));
  return c.Return(y);
}

}  // namespace

void AddConvolutionOps(OpTable& table) {
  table.Add({.name = "Conv",
             .kind = OpKind::kContraction,
             .lower = LowerConv,
             .flops = ConvolutionFlops(1)});
  table.Add({.name = "ConvTranspose",
             .kind = OpKind::kContraction,
             .lower = LowerConvTranspose,
             .flops = ConvolutionFlops(1)});
}

}  // namespace clusterjit
