// Ops whose elements follow from their positions.

#include <array>
#include <cmath>

#include "frontend/ops/families.h"
#include "frontend/ops/op_context.h"
#include "frontend/ops/op_table.h"
#include "frontend/ops/shared/extents.h"
#include "frontend/ops/shared/numeric.h"

namespace clusterjit {
namespace {

absl::Status LowerConstantOfShape(OpContext& c) {
  ABSL_ASSIGN_OR_RETURN(const Shape shape, ReadDims(c.input(0), "input"));
  ABSL_RETURN_IF_ERROR(CheckExtents(c.env(), shape));
  if (!c.Has("value")) return c.Return(BroadcastTo(ZeroOf(c.builder(), DType::kF32), shape));
  ABSL_ASSIGN_OR_RETURN(const Tensor value, c.TensorAttribute("value").Aligned());
  CLUSTERJIT_REQUIRE(value.size() == 1, "'value' must have one element, but is ",
                     value.TypeString());
  return c.Return(BroadcastTo(c.builder().Constant(value.Reshaped({})), shape));
}

absl::StatusOr<Dim> CountWholeSteps(ShapeEnv& env, const Dim& start, const Dim& limit,
                                    const Dim& delta) {
  const bool ascending = env.Less(0, delta);
  CLUSTERJIT_REQUIRE(ascending || env.Less(delta, 0), "delta is 0");
  int64_t difference = 0;
  CLUSTERJIT_REQUIRE(!__builtin_sub_overflow(env.Example(limit).value_or(0),
                                             env.Example(start).value_or(0), &difference),
                     "start and limit are too far apart");
  const Dim distance = AtLeastZero(env, ascending ? limit - start : start - limit);
  return FloorDiv(distance - 1, ascending ? delta : -delta) + 1;
}

absl::StatusOr<Dim> CountFractionalSteps(Builder& builder, const std::array<Value, 3>& inputs) {
  std::array<double, 3> numbers{};
  for (size_t i = 0; i < inputs.size(); ++i) {
    ABSL_ASSIGN_OR_RETURN(const Tensor number, builder.AsTensor(inputs[i]));
    numbers[i] = number.DoubleAt(0);
  }
  const auto [start, limit, delta] = numbers;
  const double count = std::ceil((limit - start) / delta);
  CLUSTERJIT_REQUIRE(delta != 0 && count < 0x1p56, "cannot count from ", start, " to ", limit,
                     " in steps of ", delta);
  return Dim(static_cast<int64_t>(std::max(count, 0.0)));
}

absl::Status LowerRange(OpContext& c) {
  constexpr std::array kNames = {"start", "limit", "delta"};
  const DType dtype = c.input(0).dtype();
  std::array<Value, 3> inputs;
  Shape whole;
  for (int i = 0; i < 3; ++i) {
    CLUSTERJIT_REQUIRE(c.input(i).dtype() == dtype, "start, limit and delta must share a type");
    ABSL_ASSIGN_OR_RETURN(inputs[i], ReadScalar(c.input(i), kNames[i]));
    ABSL_ASSIGN_OR_RETURN(const std::optional<Dim> number, ReadWholeNumber(inputs[i]));
    if (number) whole.push_back(*number);
  }
  ABSL_ASSIGN_OR_RETURN(const Dim count,
                        whole.size() == 3 ? CountWholeSteps(c.env(), whole[0], whole[1], whole[2])
                                          : CountFractionalSteps(c.builder(), inputs));
  ABSL_RETURN_IF_ERROR(CheckExtents(c.env(), {count}));
  return c.Return(inputs[0] + Convert(Positions(c.builder(), count), dtype) * inputs[2]);
}

// How far each element of a matrix lies above the main diagonal.
Value Diagonals(Builder& builder, const Dim& rows, const Dim& columns) {
  return Positions(builder, columns, 1, 2) - Positions(builder, rows, 0, 2);
}

absl::Status LowerTrilu(OpContext& c) {
  const Value x = c.input(0);
  ABSL_RETURN_IF_ERROR(RequireMinRank(x, 2, "the input"));
  Value k = c.builder().DimValue(0);
  if (c.input(1)) {
    ABSL_ASSIGN_OR_RETURN(k, ReadScalar(c.input(1), "k"));
  }
  const Value diagonal = Diagonals(c.builder(), x.dim(-2), x.dim(-1));
  const Value kept = c.Int("upper", 1) != 0 ? Ge(diagonal, k) : Le(diagonal, k);
  return c.Return(Select(kept, x, ZeroOf(c.builder(), x.dtype())));
}

absl::Status LowerEyeLike(OpContext& c) {
  const Value x = c.input(0);
  ABSL_RETURN_IF_ERROR(RequireRank(x, 2, "the input"));
  const int64_t number = c.Int("dtype", static_cast<int64_t>(x.dtype()));
  const std::optional<DType> dtype = DTypeFromOnnx(number);
  CLUSTERJIT_REQUIRE(dtype, "unsupported dtype ", number);
  const Value k = c.builder().DimValue(c.Int("k", 0));
  return c.Return(Convert(Eq(Diagonals(c.builder(), x.dim(0), x.dim(1)), k), *dtype));
}

absl::Status LowerOneHot(OpContext& c) {
  const Value values = c.input(2);
  const int rank = c.input(0).rank() + 1;
  ABSL_ASSIGN_OR_RETURN(const int64_t axis, NormalizeAxis(c.Int("axis", -1), rank));
  CLUSTERJIT_REQUIRE(values.rank() == 1 && c.env().ExpectEqual(values.dim(0), 2),
                     "'values' must be [off, on], but is ", values.type().ToString());
  ABSL_ASSIGN_OR_RETURN(const Value depth_input, ReadScalar(c.input(1), "depth"));
  ABSL_ASSIGN_OR_RETURN(const Shape depth, ReadDims(Convert(depth_input, DType::kI64), "depth"));
  ABSL_RETURN_IF_ERROR(CheckExtents(c.env(), JoinShapes(c.input(0).shape(), depth)));
  Shape shape = c.input(0).shape();
  shape.insert(shape.begin() + axis, 1);
  Value hot = Reshape(Convert(c.input(0), DType::kI64), shape);
  if (c.opset() >= 11) hot = Select(Lt(hot, 0), hot + c.builder().DimValue(depth[0]), hot);
  return c.Return(Select(Eq(hot, Positions(c.builder(), depth[0], axis, rank)),
                         ElementAt(values, 0, 1), ElementAt(values, 0, 0)));
}

}  // namespace

void AddGeneratorOps(OpTable& table) {
  table.Add({.name = "ConstantOfShape",
             .lower = LowerConstantOfShape,
             .constant_inputs = {0},
             .keeps_half = true});
  table.Add({.name = "Range", .lower = LowerRange, .constant_inputs = {0, 1, 2}});
  table.Add({.name = "Trilu", .lower = LowerTrilu, .keeps_half = true});
  table.Add(
      {.name = "EyeLike", .lower = LowerEyeLike, .shape_only_inputs = {0}, .keeps_half = true});
  table.Add({.name = "OneHot", .lower = LowerOneHot, .constant_inputs = {1}, .keeps_half = true});
}

}  // namespace clusterjit
