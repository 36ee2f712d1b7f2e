// Fourier transforms, their windows, and mel filter banks.

#include <bit>
#include <numbers>

#include "frontend/ops/families.h"
#include "frontend/ops/math/fft.h"
#include "frontend/ops/op_context.h"
#include "frontend/ops/shared/casts.h"
#include "frontend/ops/shared/numeric.h"

namespace clusterjit {
namespace {

absl::Status RequireSignal(Value x, std::string_view name) {
  ABSL_RETURN_IF_ERROR(RequireMinRank(x, 2, name));
  ABSL_RETURN_IF_ERROR(RequireFloat(x, name));
  ABSL_ASSIGN_OR_RETURN(const int64_t parts, FixedExtent(x.builder().env(), x.dim(-1), name));
  CLUSTERJIT_REQUIRE(parts == 1 || parts == 2, "the last axis of ", name,
                     " must hold 1 or 2 parts of a number, not ", parts);
  return absl::OkStatus();
}

absl::StatusOr<int64_t> TransformLength(const OpContext& c, const Dim& length) {
  ABSL_ASSIGN_OR_RETURN(const int64_t n, FixedExtent(c.env(), length, "the transform's length"));
  CLUSTERJIT_REQUIRE(n > 0 && n <= kMaxFftLength, "the transform's length must lie between 1 and ",
                     kMaxFftLength, ", but is ", n);
  return n;
}

// Transforms `axis`, which has `n` elements, of a signal whose last axis holds the parts.
Value TransformAxis(Value x, int64_t axis, int64_t n, bool inverse) {
  const int last = x.rank() - 1;
  const Axes order = Joined(Joined({last, axis}, AxisRange(0, axis)), AxisRange(axis + 1, last));
  const Value moved = Transpose(x, order);
  const Shape others = DimRange(moved, 2, moved.rank());
  const int64_t parts = x.builder().env().Equal(x.dim(last), 1) ? 1 : 2;
  const Value y = Fft(Reshape(moved, {parts, n, Product(others)}), inverse);
  Axes back(order.size());
  for (int i = 0; i <= last; ++i) back[order[i]] = i;
  return Transpose(Reshape(y, Joined({2, n}, others)), back);
}

absl::Status LowerDft(OpContext& c) {
  Value x = c.input(0);
  ABSL_RETURN_IF_ERROR(RequireSignal(x, "the input"));
  const int last = x.rank() - 1;
  ABSL_ASSIGN_OR_RETURN(int64_t axis, c.input(2) ? OnlyInt(c.input(2), "axis")
                                                 : c.Int("axis", c.opset() < 20 ? 1 : -2));
  ABSL_ASSIGN_OR_RETURN(axis, NormalizeAxis(axis, x.rank()));
  CLUSTERJIT_REQUIRE(axis != last,
                     "the last axis holds the parts of a number, and cannot be transformed");
  const bool inverse = c.Int("inverse", 0) != 0;
  const bool onesided = c.Int("onesided", 0) != 0;
  CLUSTERJIT_REQUIRE(
      !onesided || c.env().ExpectEqual(x.dim(last), inverse ? 2 : 1), "a one-sided ",
      inverse ? "inverse transform needs complex input" : "transform needs real input");
  const Dim implied = onesided && inverse ? (x.dim(axis) - 1) * 2 : x.dim(axis);
  ABSL_ASSIGN_OR_RETURN(const Dim length, c.input(1) ? OnlyDim(c.input(1), "dft_length") : implied);
  ABSL_ASSIGN_OR_RETURN(const int64_t n, TransformLength(c, length));
  const int64_t bins = n / 2 + 1;

  if (onesided && inverse) {
    // Each bin that has a mirror image stands for both; together they double its real part.
    const Value bin = Positions(c.builder(), bins, axis, x.rank());
    x = ResizeAxis(x, axis, bins);
    x = Select(And(Gt(bin, 0), Lt(bin * 2, c.builder().DimValue(n))), x * 2, x);
  }
  const Value y = TransformAxis(ResizeAxis(x, axis, n), axis, n, inverse);
  if (!inverse) return c.Return(onesided ? SliceAxis(y, axis, 0, bins) : y);
  return c.Return((onesided ? SliceAxis(y, last, 0, 1) : y) / DimLike(y, n));
}

absl::Status LowerStft(OpContext& c) {
  Value signal = c.input(0);
  const Value window = c.input(2);
  // PyTorch's exporter leaves out the last axis of a real signal.
  if (signal.rank() == 2) signal = Reshape(signal, {signal.dim(0), signal.dim(1), 1});
  ABSL_RETURN_IF_ERROR(RequireRank(signal, 3, "signal"));
  ABSL_RETURN_IF_ERROR(RequireSignal(signal, "signal"));
  ABSL_RETURN_IF_ERROR(RequireRank(window, 1, "window"));
  ABSL_ASSIGN_OR_RETURN(const int64_t step, OnlyInt(c.input(1), "frame_step"));
  CLUSTERJIT_REQUIRE(step > 0, "frame_step must be positive, not ", step);
  const Dim implied = window ? window.dim(0) : signal.dim(1);
  ABSL_ASSIGN_OR_RETURN(const Dim length,
                        c.input(3) ? OnlyDim(c.input(3), "frame_length") : implied);
  ABSL_ASSIGN_OR_RETURN(const int64_t n, TransformLength(c, length));
  ABSL_RETURN_IF_ERROR(RequireShape(window, {n}, "window"));
  CLUSTERJIT_REQUIRE(c.env().AtMost(n, signal.dim(1)), "a frame of ", n,
                     " does not fit into a signal of ", signal.dim(1));

  Builder& builder = c.builder();
  const Shape grid = {FloorDiv(signal.dim(1) - n, step) + 1, n};
  Value frames =
      Take(signal, 1, builder.Iota(grid, 0) * builder.DimValue(step) + builder.Iota(grid, 1));
  if (window) frames = frames * AlignAt(window, 2, 4);
  const Value y = TransformAxis(frames, 2, n, /*inverse=*/false);
  return c.Return(c.Int("onesided", 1) != 0 ? SliceAxis(y, 2, 0, n / 2 + 1) : y);
}

// The customary 5 n log2(n) for each transform along `axis` of the output.
Dim TransformFlops(const OpContext& c, int64_t axis, const Dim& length) {
  const Value y = c.outputs()[0];
  const auto n = static_cast<uint64_t>(c.env().Example(length).value_or(length.constant()));
  const Dim transforms =
      Product(DimRange(y, 0, axis)) * Product(DimRange(y, axis + 1, y.rank() - 1));
  return transforms * length * 5 * std::bit_width(n - 1);
}

Dim DftFlops(const OpContext& c) {
  const int64_t given =
      c.input(2) ? OnlyInt(c.input(2), "axis").value_or(0) : c.Int("axis", c.opset() < 20 ? 1 : -2);
  const int64_t axis = NormalizeAxis(given, c.input(0).rank()).value_or(0);
  const Value whole = c.Int("inverse", 0) != 0 ? c.outputs()[0] : c.input(0);
  return TransformFlops(
      c, axis, c.input(1) ? OnlyDim(c.input(1), "dft_length").value_or(1) : whole.dim(axis));
}

Dim StftFlops(const OpContext& c) {
  if (c.input(3)) return TransformFlops(c, 2, OnlyDim(c.input(3), "frame_length").value_or(1));
  return TransformFlops(c, 2, c.input(2) ? c.input(2).dim(0) : c.input(0).dim(1));
}

absl::StatusOr<Dim> ReadSize(const OpContext& c, int position, std::string_view name) {
  ABSL_ASSIGN_OR_RETURN(const Dim size, OnlyDim(c.input(position), name));
  CLUSTERJIT_REQUIRE(c.env().AtMost(0, size), name, " must not be negative, but is ", size);
  return size;
}

absl::Status ReturnAsDeclared(OpContext& c, Value y) {
  ABSL_ASSIGN_OR_RETURN(const DType dtype,
                        ElementType(c.Int("output_datatype", 1), "output_datatype"));
  ABSL_RETURN_IF_ERROR(CheckExtents(c.env(), y.shape()));
  return c.Return(Convert(y, dtype));
}

// a0 - a1 cos(x) + a2 cos(2x), over one period.
OpDefinition CosineWindow(const char* name, double a0, double a1, double a2) {
  return {.name = name,
          .lower = [=](OpContext& c) -> absl::Status {
            ABSL_ASSIGN_OR_RETURN(const Dim size, ReadSize(c, 0, "size"));
            const Value position = AsReal(Positions(c.builder(), size));
            const Value period = DimLike(position, c.Int("periodic", 1) != 0 ? size : size - 1);
            const Value angle = position * (2 * std::numbers::pi) / period;
            Value y = a0 - a1 * Unary(prim::Op::kCos, angle);
            if (a2 != 0) y = y + a2 * Unary(prim::Op::kCos, angle * 2);
            // As in NumPy, a symmetric window of one point is 1.
            return ReturnAsDeclared(c, Select(Eq(period, 0), 1, y));
          },
          .flops = PerOutputElement(4),
          .constant_inputs = {0}};
}

OpDefinition HammingWindow() {
  OpDefinition window = CosineWindow("HammingWindow", 25.0 / 46, 21.0 / 46, 0);
  window.signatures = {
      {29, "size:T1", "output:T2", "alpha:float beta:float output_datatype:int periodic:int"}};
  window.lower = [older = window.lower](OpContext& c) {
    if (c.opset() < 29) return older(c);
    return CosineWindow("", c.Float("alpha", 0.54F), c.Float("beta", 0.46F), 0).lower(c);
  };
  return window;
}

absl::Status LowerMelWeightMatrix(OpContext& c) {
  ABSL_ASSIGN_OR_RETURN(const Dim bands, ReadSize(c, 0, "num_mel_bins"));
  ABSL_ASSIGN_OR_RETURN(const Dim length, ReadSize(c, 1, "dft_length"));
  ABSL_ASSIGN_OR_RETURN(const Value rate, ReadScalar(c.input(2), "sample_rate"));
  ABSL_ASSIGN_OR_RETURN(const Value lowest, ReadScalar(c.input(3), "lower_edge_hertz"));
  ABSL_ASSIGN_OR_RETURN(const Value highest, ReadScalar(c.input(4), "upper_edge_hertz"));
  // The mel scale's constant factor cancels, since only even spacing on it matters.
  constexpr double kCornerHertz = 700;
  const auto mel = [](Value hertz) { return Log(1 + Convert(hertz, DType::kF64) / kCornerHertz); };
  const Value band = AsReal(Positions(c.builder(), bands, 1, 2));
  const Value spacing = (mel(highest) - mel(lowest)) / DimLike(band, bands + 2);
  const auto edge = [&](int offset) {
    const Value hertz = (Exp((band + offset) * spacing + mel(lowest)) - 1) * kCornerHertz;
    return Floor(hertz * DimLike(band, length + 1) / Convert(rate, DType::kF64));
  };
  // The rest is a ratio of whole numbers, which one division rounds.
  const DType dtype =
      c.Int("output_datatype", 1) == static_cast<int64_t>(DType::kF64) ? DType::kF64 : DType::kF32;
  const Value bin = Convert(Positions(c.builder(), FloorDiv(length, 2) + 1, 0, 2), dtype);
  const Value peak = Convert(edge(1), dtype);
  const Value reach = Select(Lt(bin, peak), Convert(Abs(edge(1) - edge(0)), dtype),
                             Convert(Abs(edge(2) - edge(1)), dtype));
  const Value slope = Maximum(reach - Abs(bin - peak), 0) / Maximum(reach, 1);
  return ReturnAsDeclared(c, Select(Eq(bin, peak), 1, slope));
}

}  // namespace

void AddSignalOps(OpTable& table) {
  table.Add({.name = "DFT",
             .kind = OpKind::kContraction,
             .lower = LowerDft,
             .flops = DftFlops,
             .constant_inputs = {1, 2}});
  table.Add({.name = "STFT",
             .kind = OpKind::kContraction,
             .lower = LowerStft,
             .flops = StftFlops,
             .constant_inputs = {1, 3}});
  table.Add(CosineWindow("BlackmanWindow", 0.42, 0.5, 0.08));
  table.Add(HammingWindow());
  table.Add(CosineWindow("HannWindow", 0.5, 0.5, 0));
  table.Add({.name = "MelWeightMatrix",
             .lower = LowerMelWeightMatrix,
             .flops = PerOutputElement(4),
             .constant_inputs = {0, 1},
             .keeps_half = true});
}

}  // namespace clusterjit
