// Matrix products whose integer sums are exact, and are scaled afterwards.

#include <cstdint>
#include <string>
#include <vector>

#include "frontend/ops/nn/recurrent.h"
#include "frontend/ops/op_context.h"
#include "frontend/ops/quantized/families.h"
#include "frontend/ops/quantized/operands.h"
#include "frontend/ops/shared/numeric.h"
#include "frontend/ops/standard/standard_ops.h"

namespace clusterjit {
namespace {

// An operand of a product. The zero point may be absent.
struct ScaledBytes {
  Value bytes;
  Value scale;
  Value zero_point;
};

absl::Status CheckScaledBytes(const ScaledBytes& x, std::string_view name) {
  ABSL_RETURN_IF_ERROR(RequireBytes(x.bytes, name));
  ABSL_RETURN_IF_ERROR(
      RequireElementType(x.scale, DType::kF32, absl::StrCat("the scale of ", name)));
  return RequireElementType(x.zero_point, x.bytes.dtype(),
                            absl::StrCat("the zero point of ", name));
}

absl::StatusOr<ScaledBytes> QuantizeByRange(OpContext& c, Value x) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<Value> parts,
                        ApplyForOutputs(c, "DynamicQuantizeLinear", 3, {x}));
  return ScaledBytes{parts[0], parts[1], parts[2]};
}

// Both scales broadcast against the product, so it does not matter that ONNX Runtime's optimiser
// may swap them.
absl::StatusOr<Value> MultiplyToFloats(OpContext& c, const ScaledBytes& a, const ScaledBytes& b) {
  ABSL_RETURN_IF_ERROR(CheckScaledBytes(a, "A"));
  ABSL_RETURN_IF_ERROR(CheckScaledBytes(b, "B"));
  ABSL_ASSIGN_OR_RETURN(const Value sums,
                        Apply(c, "MatMulInteger", {a.bytes, b.bytes, a.zero_point, b.zero_point}));
  Value scale = a.scale * b.scale;
  if (scale.rank() > sums.rank()) {
    ABSL_ASSIGN_OR_RETURN(scale, ReadScalar(scale, "the scale"));
  }
  return Convert(sums, DType::kF32) * BroadcastTo(scale, sums.shape());
}

absl::Status ReturnBiasedProduct(OpContext& c, const ScaledBytes& a, const ScaledBytes& b,
                                 Value bias) {
  ABSL_RETURN_IF_ERROR(RequireElementType(bias, DType::kF32, "bias"));
  ABSL_ASSIGN_OR_RETURN(const Value y, MultiplyToFloats(c, a, b));
  return c.Return(bias ? y + BroadcastTo(bias, y.shape()) : y);
}

absl::Status LowerMatMulIntegerToFloat(OpContext& c) {
  return ReturnBiasedProduct(c, {c.input(0), c.input(2), c.input(4)},
                             {c.input(1), c.input(3), c.input(5)}, c.input(6));
}

absl::Status LowerDynamicQuantizeMatMul(OpContext& c) {
  ABSL_RETURN_IF_ERROR(RequireElementType(c.input(0), DType::kF32, "A"));
  ABSL_ASSIGN_OR_RETURN(const ScaledBytes a, QuantizeByRange(c, c.input(0)));
  return ReturnBiasedProduct(c, a, {c.input(1), c.input(2), c.input(3)}, c.input(4));
}

absl::Status LowerMatMulInteger16(OpContext& c) {
  ABSL_RETURN_IF_ERROR(RequireElementType(c.input(0), DType::kI16, "A"));
  ABSL_RETURN_IF_ERROR(RequireElementType(c.input(1), DType::kI16, "B"));
  return c.Return(MatMul(c.input(0), c.input(1)));
}

// C counts in units of alpha times both scales. The result is bytes if it has a zero point.
absl::Status LowerQGemm(OpContext& c) {
  Value a = c.input(0);
  ScaledBytes b{c.input(3), c.input(4), c.input(5)};
  const Value bias = c.input(6);
  const Value y_zero_point = c.input(8);
  ABSL_RETURN_IF_ERROR(RequireBytes(a, "A"));
  ABSL_RETURN_IF_ERROR(CheckScaledBytes(b, "B"));
  ABSL_RETURN_IF_ERROR(RequireRank(a, 2, "A"));
  ABSL_RETURN_IF_ERROR(RequireRank(b.bytes, 2, "B"));
  CLUSTERJIT_REQUIRE(b.scale.rank() <= 1 && b.zero_point.rank() <= 1,
                     "b_scale and b_zero_point must be scalars or vectors");
  ABSL_RETURN_IF_ERROR(RequireElementType(bias, DType::kI32, "C"));
  ABSL_RETURN_IF_ERROR(RequireBytes(y_zero_point, "y_zero_point"));
  CLUSTERJIT_REQUIRE(c.input(7) || !y_zero_point, "y_zero_point needs y_scale");
  ABSL_ASSIGN_OR_RETURN(const Quantization of_a, ReadQuantization(c, 1, a.dtype(), "a"));

  if (c.Int("transA", 0) != 0) a = Transpose(a, {1, 0});
  if (c.Int("transB", 0) != 0) b.bytes = Transpose(b.bytes, {1, 0});
  ABSL_ASSIGN_OR_RETURN(Value sums,
                        Apply(c, "MatMulInteger", {a, b.bytes, of_a.zero_point, b.zero_point}));
  if (bias) sums = sums + BroadcastTo(bias, sums.shape());
  Value scale = Scaled(of_a.scale, c.Float("alpha", 1)) * b.scale;
  Quantization of_y;
  if (c.input(7)) {
    ABSL_ASSIGN_OR_RETURN(
        of_y, ReadQuantization(c, 7, y_zero_point ? y_zero_point.dtype() : DType::kU8, "y"));
    scale = scale / of_y.scale;
  }
  Value y = Convert(sums, DType::kF32) * BroadcastTo(scale, sums.shape());
  if (y_zero_point) {
    ABSL_ASSIGN_OR_RETURN(
        y, Apply(c, "QuantizeLinear", {y, c.builder().Scalar(DType::kF32, 1), of_y.zero_point}));
  }
  return c.Return(y);
}

Dim QGemmFlops(const OpContext& c) {
  return PerOutputElement(1)(c) * (c.input(0).dim(c.Int("transA", 0) != 0 ? 0 : 1) * 2 + 1);
}

// `weights` are [directions, inputs, gates * hidden], with a scale and a zero point for each
// direction or for each of its columns.
absl::Status CheckLstmWeights(const ScaledBytes& weights, std::string_view name) {
  ABSL_RETURN_IF_ERROR(CheckScaledBytes(weights, name));
  ABSL_RETURN_IF_ERROR(RequireRank(weights.bytes, 3, name));
  const auto check = [&](Value parameter, std::string_view suffix) {
    Shape shape = {weights.bytes.dim(0)};
    if (parameter.rank() > 1) shape.push_back(weights.bytes.dim(2));
    return RequireShape(parameter, shape, absl::StrCat(name, suffix));
  };
  ABSL_RETURN_IF_ERROR(check(weights.scale, "_scale"));
  return check(weights.zero_point, "_zero_point");
}

// An LSTM that quantises the whole of X once, and the hidden state at each step.
absl::Status LowerDynamicQuantizeLstm(OpContext& c) {
  const ScaledBytes w{c.input(1), c.input(8), c.input(9)};
  const ScaledBytes r{c.input(2), c.input(10), c.input(11)};
  ABSL_RETURN_IF_ERROR(RequireElementType(c.input(0), DType::kF32, "X"));
  ABSL_RETURN_IF_ERROR(CheckLstmWeights(w, "W"));
  ABSL_RETURN_IF_ERROR(CheckLstmWeights(r, "R"));
  const auto product_with = [&c](const ScaledBytes& weights) {
    return [&c, weights](Value x, int direction) -> absl::StatusOr<Value> {
      const auto part = [&](Value all) { return ElementAt(all, 0, direction); };
      ABSL_ASSIGN_OR_RETURN(const ScaledBytes quantized, QuantizeByRange(c, x));
      return MultiplyToFloats(c, quantized,
                              {part(weights.bytes), part(weights.scale), part(weights.zero_point)});
    };
  };
  return LowerLstmWith(c, {.input = product_with(w), .recurrent = product_with(r)});
}

// By convention, of one direction.
Dim DynamicQuantizeLstmFlops(const OpContext& c) {
  const Dim weights = (c.input(1).dim(1) + c.input(2).dim(1)) * c.input(1).dim(2);
  return c.input(0).dim(0) * c.input(0).dim(1) * weights * 2;
}

}  // namespace

void AddIntegerProductOps(OpTable& table) {
  const auto add = [&](const char* name, const OpSignature& signature,
                       absl::Status (*lower)(OpContext&), Dim (*flops)(const OpContext&)) {
    table.Add({.name = name,
               .domain = kMicrosoftDomain,
               .kind = OpKind::kContraction,
               .signatures = {signature},
               .lower = lower,
               .flops = flops});
  };
  add("MatMulIntegerToFloat",
      {.inputs = "A:QA B:QB a_scale:T b_scale:T a_zero_point?:QA b_zero_point?:QB bias?:T",
       .outputs = "Y:T"},
      LowerMatMulIntegerToFloat, MatMulFlops);
  add("DynamicQuantizeMatMul",
      {.inputs = "A:T B:Q b_scale:T b_zero_point?:Q bias?:T", .outputs = "Y:T"},
      LowerDynamicQuantizeMatMul, MatMulFlops);
  add("MatMulInteger16", {.inputs = "A:int16 B:int16", .outputs = "Y:int32"}, LowerMatMulInteger16,
      MatMulFlops);
  add("QGemm",
      {.inputs = "A:QA a_scale:T a_zero_point:QA B:QB b_scale:T b_zero_point:QB C?:int32 "
                 "y_scale?:T y_zero_point?:QY",
       .outputs = "Y:QY",
       .attributes = "alpha:float transA:int transB:int"},
      LowerQGemm, QGemmFlops);
  add("DynamicQuantizeLSTM",
      {.inputs = "X:T W:Q R:Q B?:T sequence_lens?:int32 initial_h?:T initial_c?:T P?:T "
                 "W_scale:T W_zero_point:Q R_scale:T R_zero_point:Q",
       .outputs = "Y?:T Y_h?:T Y_c?:T",
       .attributes = "activation_alpha:floats activation_beta:floats activations:strings "
                     "clip:float direction:string hidden_size:int input_forget:int"},
      LowerDynamicQuantizeLstm, DynamicQuantizeLstmFlops);
}

}  // namespace clusterjit
