// The experimental ops that ONNX dropped from its default domain, and ONNX Runtime keeps.

#include "frontend/ops/converted/families.h"
#include "frontend/ops/op_context.h"
#include "frontend/ops/shared/numeric.h"
#include "frontend/ops/shared/window.h"
#include "frontend/ops/standard/standard_ops.h"

namespace clusterjit {
namespace {

using Formula = absl::StatusOr<Value> (*)(OpContext&, Value);

OpDefinition FloatFunction(const char* name, std::string_view attributes, int flops,
                           Formula formula) {
  return {.name = name,
          .signatures = {{1, "X:T", "Y:T", attributes}},
          .lower = [formula](OpContext& c) -> absl::Status {
            ABSL_RETURN_IF_ERROR(RequireFloat(c.input(0), "the input"));
            ABSL_ASSIGN_OR_RETURN(const Value y, formula(c, c.input(0)));
            return c.Return(y);
          },
          .flops = PerOutputElement(flops)};
}

absl::StatusOr<Value> Affine(OpContext& c, Value x) {
  return x * c.Float("alpha", 1) + c.Float("beta", 0);
}

absl::StatusOr<Value> ImageScaler(OpContext& c, Value x) {
  ABSL_RETURN_IF_ERROR(RequireRank(x, 4, "the input"));
  const Value scaled = Scaled(x, c.Float("scale", 1));
  const std::vector<float> bias = c.Floats("bias");
  if (bias.empty()) return scaled;
  return AddChannelBias(
      scaled, Convert(c.builder().Constant(Tensor::Of({std::ssize(bias)}, bias)), x.dtype()));
}

absl::StatusOr<Value> ParametricSoftplus(OpContext& c, Value x) {
  ABSL_ASSIGN_OR_RETURN(const Value y, Apply(c, "Softplus", {Scaled(x, c.Float("beta", 1))}));
  return Scaled(y, c.Float("alpha", 1));
}

absl::StatusOr<Value> Scale(OpContext& c, Value x) { return Scaled(x, c.Float("scale", 1)); }

absl::StatusOr<Value> ScaledTanh(OpContext& c, Value x) {
  return Scaled(Tanh(Scaled(x, c.Float("beta", 1))), c.Float("alpha", 1));
}

// `border` is left, top, right and bottom. `scale`, a height and a width, overrides the last two.
absl::Status LowerCrop(OpContext& c) {
  Value x = c.input(0);
  ABSL_RETURN_IF_ERROR(RequireRank(x, 4, "the input"));
  ABSL_ASSIGN_OR_RETURN(const Axes border, ReadPerAxis(c, "border", 4, 0));
  ABSL_ASSIGN_OR_RETURN(const Axes scale, ReadPerAxis(c, "scale", 2, 0));
  for (const int axis : {2, 3}) {
    const int64_t start = border[3 - axis];
    const Dim size =
        c.Ints("scale").empty() ? x.dim(axis) - start - border[5 - axis] : Dim(scale[axis - 2]);
    CLUSTERJIT_REQUIRE(c.env().AtMost(0, size) && c.env().AtMost(size + start, x.dim(axis)),
                       "the crop does not fit axis ", axis, " of shape ",
                       ToString(c.input(0).shape()));
    x = SliceAxis(x, axis, start, size);
  }
  return c.Return(x);
}

}  // namespace

void AddExperimentalOps(OpTable& table) {
  table.Add(FloatFunction("Affine", "alpha:float beta:float", 2, Affine));
  table.Add(FloatFunction("ImageScaler", "bias:floats scale:float", 2, ImageScaler));
  table.Add(FloatFunction("ParametricSoftplus", "alpha!:float beta!:float", 3, ParametricSoftplus));
  table.Add(FloatFunction("Scale", "scale:float", 1, Scale));
  table.Add(FloatFunction("ScaledTanh", "alpha!:float beta!:float", 3, ScaledTanh));
  table.Add({.name = "Crop",
             .signatures = {{1, "input:T", "output:T", "border!:ints scale:ints"}},
             .lower = LowerCrop,
             .keeps_half = true});
}

}  // namespace clusterjit
