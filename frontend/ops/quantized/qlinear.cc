// Ops from bytes to bytes. Most dequantise their inputs, apply a standard op and quantise again.

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "frontend/ops/op_context.h"
#include "frontend/ops/quantized/families.h"
#include "frontend/ops/quantized/operands.h"
#include "frontend/ops/shared/numeric.h"
#include "frontend/ops/shared/window.h"
#include "frontend/ops/standard/standard_ops.h"

namespace clusterjit {
namespace {

// Input `position`, by the scale and zero point that follow it.
absl::StatusOr<Value> DequantizeInput(OpContext& c, int position, std::string_view name) {
  const Value x = c.input(position);
  ABSL_RETURN_IF_ERROR(RequireBytes(x, name));
  ABSL_ASSIGN_OR_RETURN(const Quantization of_x,
                        ReadQuantization(c, position + 1, x.dtype(), name));
  return Apply(c, "DequantizeLinear", {x, of_x.scale, of_x.zero_point});
}

// Quantises `y` to `dtype`, by the scale at input `position` and the zero point after it.
absl::Status ReturnQuantized(OpContext& c, Value y, int position, DType dtype,
                             std::string_view name) {
  ABSL_ASSIGN_OR_RETURN(const Quantization of_y, ReadQuantization(c, position, dtype, name));
  ABSL_ASSIGN_OR_RETURN(y, Apply(c, "QuantizeLinear", {y, of_y.scale, of_y.zero_point}));
  return c.Return(y);
}

// The standard op that has the node's name and attributes.
absl::Status LowerAsStandardOp(OpContext& c) {
  ABSL_ASSIGN_OR_RETURN(const Value y, Apply(c, c.node().op, c.inputs(), c.node().attributes));
  return c.Return(y);
}

// "Add" for QLinearAdd.
std::string_view FloatOpOf(const OpContext& c) {
  return std::string_view(c.node().op).substr(std::string_view("QLinear").size());
}

absl::Status LowerQLinearActivation(OpContext& c) {
  ABSL_ASSIGN_OR_RETURN(const Value x, DequantizeInput(c, 0, "X"));
  ABSL_ASSIGN_OR_RETURN(const Value y, Apply(c, FloatOpOf(c), {x}, c.node().attributes));
  return ReturnQuantized(c, y, 3, c.input(0).dtype(), "Y");
}

absl::Status LowerQLinearBinary(OpContext& c) {
  const DType dtype = c.input(0).dtype();
  ABSL_ASSIGN_OR_RETURN(const Value a, DequantizeInput(c, 0, "A"));
  ABSL_RETURN_IF_ERROR(RequireElementType(c.input(3), dtype, "B"));
  ABSL_ASSIGN_OR_RETURN(const Value b, DequantizeInput(c, 3, "B"));
  ABSL_ASSIGN_OR_RETURN(const Value y, Apply(c, FloatOpOf(c), {a, b}));
  return ReturnQuantized(c, y, 6, dtype, "C");
}

absl::Status LowerQLinearSoftmax(OpContext& c) {
  ABSL_ASSIGN_OR_RETURN(const Value x, DequantizeInput(c, 0, "X"));
  ABSL_ASSIGN_OR_RETURN(const int64_t axis, NormalizeAxis(c.Int("axis", -1), x.rank()));
  // `opset` is that of the Softmax that was quantised. Before 13, later axes joined the row.
  const Axes axes = AxisRange(axis, c.Int("opset", 13) < 13 ? x.rank() : axis + 1);
  return ReturnQuantized(c, Softmax(x, axes), 3, c.input(0).dtype(), "y");
}

absl::Status LowerQLinearWhere(OpContext& c) {
  const DType dtype = c.input(1).dtype();
  ABSL_RETURN_IF_ERROR(RequireElementType(c.input(0), DType::kBool, "condition"));
  ABSL_ASSIGN_OR_RETURN(const Value x, DequantizeInput(c, 1, "X"));
  ABSL_RETURN_IF_ERROR(RequireElementType(c.input(4), dtype, "Y"));
  ABSL_ASSIGN_OR_RETURN(const Value y, DequantizeInput(c, 4, "Y"));
  return ReturnQuantized(c, Select(c.input(0), x, y), 7, dtype, "z");
}

absl::Status LowerQLinearConcat(OpContext& c) {
  CLUSTERJIT_REQUIRE(c.num_inputs() % 3 == 2,
                     "each tensor must be followed by its scale and its zero point");
  ABSL_RETURN_IF_ERROR(RequireBytes(c.input(1), "Y_zero_point"));
  const DType dtype = c.input(1).dtype();
  std::vector<Value> parts;
  for (int position = 2; position < c.num_inputs(); position += 3) {
    const std::string name = absl::StrCat("input", parts.size());
    ABSL_RETURN_IF_ERROR(RequireElementType(c.input(position), dtype, name));
    ABSL_ASSIGN_OR_RETURN(const Value part, DequantizeInput(c, position, name));
    parts.push_back(part);
  }
  ABSL_ASSIGN_OR_RETURN(const Value y, Apply(c, "Concat", parts, c.node().attributes));
  return ReturnQuantized(c, y, 0, dtype, "Y");
}

// Applies `layer`, which takes and gives [N, C, spatial...], to the first input.
absl::StatusOr<Value> InLayout(const OpContext& c, bool channels_last,
                               const std::function<absl::StatusOr<Value>(Value)>& layer) {
  const Value x = c.input(0);
  ABSL_RETURN_IF_ERROR(RequireBytes(x, "X"));
  ABSL_RETURN_IF_ERROR(RequireMinRank(x, 3, "X"));
  if (!channels_last) return layer(x);
  const int64_t last = x.rank() - 1;
  ABSL_ASSIGN_OR_RETURN(const Value y, layer(Transpose(x, Joined({0, last}, AxisRange(1, last)))));
  return Transpose(y, Joined(Joined({0}, AxisRange(2, last + 1)), {1}));
}

bool HasChannelsLast(const OpContext& c) { return c.Int("channels_last", 0) != 0; }

absl::StatusOr<Value> AverageOfWindows(OpContext& c, Value steps) {
  // Floats hold the sums of a window's bytes exactly.
  steps = Convert(steps, DType::kF32);
  if (c.Int("count_include_pad", 0) == 0) {
    return Apply(c, "AveragePool", {steps}, c.node().attributes);
  }
  // Unlike AveragePool, it also counts what `ceil_mode` lets a window cover beyond the padding.
  ABSL_ASSIGN_OR_RETURN(const PlacedWindow window, PlaceWindow(c, steps));
  return ReduceWindow(steps, prim::Reducer::kSum, window) /
         DimLike(steps, Product(ToShape(window.size)));
}

absl::StatusOr<Value> AverageOfImages(OpContext& /*c*/, Value steps) {
  const Value sums = Convert(SumOver(steps, AxisRange(2, steps.rank())), DType::kF32);
  return sums / DimLike(sums, Product(DimRange(steps, 2, steps.rank())));
}

// `kAverage` gets the int32 distances from the zero point, so that its sums are exact.
template <absl::StatusOr<Value> (*kAverage)(OpContext&, Value)>
absl::Status LowerQLinearPool(OpContext& c) {
  const auto pool = [&](Value x) -> absl::StatusOr<Value> {
    ABSL_ASSIGN_OR_RETURN(const Quantization of_x, ReadQuantization(c, 1, x.dtype(), "x"));
    ABSL_ASSIGN_OR_RETURN(
        const Value steps,
        kAverage(c, Convert(x, DType::kI32) - Convert(of_x.zero_point, DType::kI32)));
    return steps * of_x.scale;
  };
  ABSL_ASSIGN_OR_RETURN(const Value y, InLayout(c, HasChannelsLast(c), pool));
  return ReturnQuantized(c, y, 3, c.input(0).dtype(), "y");
}

// The standard op `op`, with the node's inputs and attributes.
absl::Status ReturnInLayout(OpContext& c, std::string_view op, bool channels_last) {
  const auto layer = [&](Value x) {
    std::vector<Value> inputs = c.inputs();
    inputs[0] = x;
    return Apply(c, op, inputs, c.node().attributes);
  };
  ABSL_ASSIGN_OR_RETURN(const Value y, InLayout(c, channels_last, layer));
  return c.Return(y);
}

absl::Status LowerQLinearConvInLayout(OpContext& c) {
  return ReturnInLayout(c, "QLinearConv", HasChannelsLast(c));
}

absl::Status LowerNhwcMaxPool(OpContext& c) {
  return ReturnInLayout(c, "MaxPool", /*channels_last=*/true);
}

Dim WindowFlops(const OpContext& c) {
  return PerOutputElement(1)(c) * Product(ToShape(c.Ints("kernel_shape")));
}

}  // namespace

void AddQLinearOps(OpTable& table) {
  const auto add =
      [&](const char* name, const OpSignature& signature, absl::Status (*lower)(OpContext&),
          const std::function<Dim(const OpContext&)>& flops, OpKind kind = OpKind::kFusible) {
        table.Add({.name = name,
                   .domain = kMicrosoftDomain,
                   .kind = kind,
                   .signatures = {signature},
                   .lower = lower,
                   .flops = flops});
      };
  add("QuantizeLinear",
      {.inputs = "x:T y_scale:T y_zero_point?:Q", .outputs = "y:Q", .attributes = "axis:int"},
      LowerAsStandardOp, PerOutputElement(2));
  add("DequantizeLinear",
      {.inputs = "x:Q x_scale:T x_zero_point?:Q", .outputs = "y:T", .attributes = "axis:int"},
      LowerAsStandardOp, PerOutputElement(2));

  // Elementwise ops count their float op, and 2 for each conversion from or to bytes.
  constexpr std::string_view kOneTensor =
      "X:Q X_scale:float32 X_zero_point?:Q Y_scale:float32 Y_zero_point?:Q";
  add("QLinearSigmoid", {.inputs = kOneTensor, .outputs = "Y:Q"}, LowerQLinearActivation,
      PerOutputElement(7));
  add("QLinearLeakyRelu", {.inputs = kOneTensor, .outputs = "Y:Q", .attributes = "alpha:float"},
      LowerQLinearActivation, PerOutputElement(5));
  add("QLinearSoftmax",
      {.inputs = kOneTensor, .outputs = "Y:Q", .attributes = "axis:int opset!:int"},
      LowerQLinearSoftmax, PerOutputElement(7));
  for (const char* name : {"QLinearAdd", "QLinearMul"}) {
    add(name,
        {.inputs = "A:Q A_scale:float32 A_zero_point?:Q B:Q B_scale:float32 B_zero_point?:Q "
                   "C_scale:float32 C_zero_point?:Q",
         .outputs = "C:Q"},
        LowerQLinearBinary, PerOutputElement(7));
  }
  add("QLinearWhere",
      {.inputs = "condition:bool X:Q x_scale:float32 x_zero_point:Q Y:Q y_scale:float32 "
                 "y_zero_point:Q z_scale:float32 z_zero_point:Q",
       .outputs = "Z:Q"},
      LowerQLinearWhere, PerOutputElement(7));
  add("QLinearConcat",
      {.inputs = "Y_scale:float32 Y_zero_point:Q inputs*:V",
       .outputs = "Y:Q",
       .attributes = "axis!:int"},
      LowerQLinearConcat, PerOutputElement(4));

  add("QLinearAveragePool",
      {.inputs = kOneTensor,
       .outputs = "Y:Q",
       .attributes = "auto_pad:string ceil_mode:int channels_last:int count_include_pad:int "
                     "kernel_shape!:ints pads:ints strides:ints"},
      LowerQLinearPool<AverageOfWindows>, WindowFlops);
  add("QLinearGlobalAveragePool",
      {.inputs = kOneTensor, .outputs = "Y:Q", .attributes = "channels_last:int"},
      LowerQLinearPool<AverageOfImages>, PerInputElement(1));
  add("NhwcMaxPool",
      {.inputs = "x:Q",
       .outputs = "y:Q",
       .attributes = "auto_pad:string ceil_mode:int dilations:ints kernel_shape!:ints pads:ints "
                     "strides:ints"},
      LowerNhwcMaxPool, WindowFlops);
  add("QLinearConv",
      {.inputs = "x:QX x_scale:float32 x_zero_point:QX w:QW w_scale:float32 w_zero_point:QW "
                 "y_scale:float32 y_zero_point:QY B?:int32",
       .outputs = "y:QY",
       .attributes = "auto_pad:string channels_last:int dilations:ints group:int "
                     "kernel_shape:ints pads:ints strides:ints"},
      LowerQLinearConvInLayout, ConvolutionFlops(3), OpKind::kContraction);
}

}  // namespace clusterjit
