// The numeric feature transformations of ai.onnx.ml.

#include <cmath>

#include "frontend/ops/families.h"
#include "frontend/ops/ml/model.h"
#include "frontend/ops/shared/choice.h"
#include "frontend/ops/shared/extents.h"
#include "frontend/ops/shared/key_index.h"

namespace clusterjit {
namespace {

// Float64 stays as it is, so that only the result is rounded.
Value AsFloat(Value x) { return x.dtype() == DType::kF64 ? x : Convert(x, DType::kF32); }

// An attribute with one value for all of `x`'s features, or one for each, in `x`'s type.
absl::StatusOr<Value> PerFeature(const OpContext& c, Value x, std::string_view name) {
  const Tensor values = ListAttribute(c, {name});
  CLUSTERJIT_REQUIRE(
      values.size() == 1 || (values.present() && c.env().ExpectEqual(x.dim(-1), values.size())),
      "'", name, "' must have one value, or one for each feature of ", x.type().ToString());
  return Convert(c.builder().Constant(values.size() == 1 ? values.Reshaped({}) : values),
                 x.dtype());
}

absl::Status LowerScaler(OpContext& c) {
  const Value x = AsFloat(c.input(0));
  ABSL_ASSIGN_OR_RETURN(const Value offset, PerFeature(c, x, "offset"));
  ABSL_ASSIGN_OR_RETURN(const Value scale, PerFeature(c, x, "scale"));
  return c.Return(Convert((x - offset) * scale, DType::kF32));
}

absl::Status LowerImputer(OpContext& c) {
  const Value x = c.input(0);
  if (!IsFloat(x.dtype())) {
    ABSL_ASSIGN_OR_RETURN(const Value imputed, PerFeature(c, x, "imputed_value_int64s"));
    const Value replaced = c.builder().DimValue(c.Int("replaced_value_int64", 0));
    return c.Return(Select(Eq(Convert(x, DType::kI64), replaced), imputed, x));
  }
  ABSL_ASSIGN_OR_RETURN(const Value imputed, PerFeature(c, x, "imputed_value_floats"));
  const float replaced = c.Float("replaced_value_float", 0);
  return c.Return(Select(std::isnan(replaced) ? Ne(x, x) : Eq(x, replaced), imputed, x));
}

absl::Status LowerBinarizer(OpContext& c) {
  return c.Return(Convert(Gt(AsFloat(c.input(0)), c.Float("threshold", 0)), c.input(0).dtype()));
}

absl::Status LowerNormalizer(OpContext& c) {
  const Value x = AsFloat(c.input(0));
  CLUSTERJIT_REQUIRE(x.rank() == 1 || x.rank() == 2, "the input must be [N,C] or [C], not ",
                     x.type().ToString());
  const std::string norm = c.String("norm", "MAX");
  ABSL_RETURN_IF_ERROR(CheckChoice("norm", norm, {"MAX", "L1", "L2"}));
  const auto over_row = [&](Value terms, prim::Reducer reducer) {
    return Reduce(terms, reducer, {x.rank() - 1}, /*keep_dims=*/true);
  };
  const Value divisor = norm == "MAX"  ? over_row(x, prim::Reducer::kMax)
                        : norm == "L1" ? over_row(Abs(x), prim::Reducer::kSum)
                                       : Sqrt(over_row(x * x, prim::Reducer::kSum));
  return c.Return(Convert(x / Select(Eq(divisor, 0), 1, divisor), DType::kF32));
}

absl::Status LowerArrayFeatureExtractor(OpContext& c) {
  Value x = c.input(0);
  CLUSTERJIT_REQUIRE(x.rank() > 0, "the input needs an axis");
  if (x.rank() == 1) x = Reshape(x, {1, x.dim(0)});
  return c.Return(Take(x, x.rank() - 1, CheckPosition(AlongAxis(c.input(1), 0, 1), x.dim(-1))));
}

// Each input is cut, or padded with zeros, to the width that the attribute gives it.
absl::Status LowerFeatureVectorizer(OpContext& c) {
  const Axes widths = c.Ints("inputdimensions");
  CLUSTERJIT_REQUIRE(std::ssize(widths) == c.num_inputs(),
                     "inputdimensions needs one entry for each input");
  std::vector<Value> parts;
  for (int i = 0; i < c.num_inputs(); ++i) {
    const Value x = c.input(i);
    CLUSTERJIT_REQUIRE(x && x.rank() > 0, "input ", i, " needs an axis");
    CLUSTERJIT_REQUIRE(widths[i] >= 0 && widths[i] <= INT32_MAX, "width ", widths[i],
                       " is out of range");
    const Shape shape = x.rank() == 1 ? Shape{1, x.dim(0)}
                                      : Shape{x.dim(0), Product(SubShape(x.shape(), 1, x.rank()))};
    parts.push_back(Pad(Reshape(Convert(x, DType::kF32), shape), ZeroOf(c.builder(), DType::kF32),
                        {0, 0}, {0, widths[i] - shape[1]}));
  }
  return c.Return(Concat(parts, 1));
}

}  // namespace

void AddPreprocessingOps(OpTable& table) {
  using ml::kDomain;
  table.Add(
      {.name = "Scaler", .domain = kDomain, .lower = LowerScaler, .flops = PerOutputElement(2)});
  table.Add(
      {.name = "Imputer", .domain = kDomain, .lower = LowerImputer, .flops = PerOutputElement(1)});
  table.Add({.name = "Binarizer",
             .domain = kDomain,
             .lower = LowerBinarizer,
             .flops = PerOutputElement(1)});
  table.Add({.name = "Normalizer",
             .domain = kDomain,
             .lower = LowerNormalizer,
             .flops = PerOutputElement(3)});
  table.Add(
      {.name = "ArrayFeatureExtractor", .domain = kDomain, .lower = LowerArrayFeatureExtractor});
  table.Add({.name = "FeatureVectorizer", .domain = kDomain, .lower = LowerFeatureVectorizer});
}

}  // namespace clusterjit
