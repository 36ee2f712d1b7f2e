// MatMul, Gemm, GroupedMatMul and Det.

#include "frontend/ops/families.h"
#include "frontend/ops/op_context.h"
#include "frontend/ops/shared/elimination.h"
#include "frontend/ops/shared/numeric.h"

namespace clusterjit {
namespace {

absl::Status LowerMatMul(OpContext& c) {
  return c.Return(Convert(MatMul(c.input(0), c.input(1)), c.input(0).dtype()));
}

bool TransposesA(const OpContext& c, Value a) { return c.Int("transA", 0) != 0 && a.rank() > 1; }

absl::Status LowerGemm(OpContext& c) {
  Value a = c.input(0);
  const Value b = c.input(1);
  if (a.rank() == 1 && c.opset() < 29) a = Reshape(a, {1, a.dim(0)});  // As ONNX Runtime reads it.
  ABSL_RETURN_IF_ERROR(c.opset() < 29 ? RequireRank(a, 2, "A") : RequireMinRank(a, 1, "A"));
  ABSL_RETURN_IF_ERROR(RequireRank(b, 2, "B"));
  const bool transpose_a = TransposesA(c, a);
  const bool transpose_b = c.Int("transB", 0) != 0;
  CLUSTERJIT_REQUIRE(c.env().ExpectEqual(a.dim(transpose_a ? -2 : -1), b.dim(transpose_b ? 1 : 0)),
                     "cannot multiply ", ToString(a.shape()), transpose_a ? " transposed" : "",
                     " by ", ToString(b.shape()), transpose_b ? " transposed" : "");
  const int64_t column = a.rank() - 1;
  const int64_t summed = a.rank();
  Axes a_labels = Joined(AxisRange(0, column), {summed});
  if (transpose_a) std::swap(a_labels[column - 1], a_labels[column]);
  const Value product =
      Contract(a, a_labels, b, transpose_b ? Axes{column, summed} : Axes{summed, column},
               AxisRange(0, a.rank()));
  const double alpha = c.Float("alpha", 1);
  const double beta = c.Float("beta", 1);
  // Scaled integers are truncated once, at the end.
  const auto scaled = [&](Value x, double factor) {
    return alpha == 1 && beta == 1 ? x : Scaled(AsReal(x), factor);
  };
  Value y = scaled(product, alpha);
  if (c.input(2) && beta != 0) y = y + BroadcastTo(scaled(c.input(2), beta), y.shape());
  return c.Return(Convert(y, a.dtype()));
}

Dim GemmFlops(const OpContext& c) {
  return PerOutputElement(1)(c) * (c.input(0).dim(TransposesA(c, c.input(0)) ? -2 : -1) * 2 + 1);
}

// Whether to multiply every row by every group's matrix and pick from the products. That wastes
// arithmetic, but reads each matrix once, and not once for each row that selects it.
bool MultipliesAllGroups(ShapeEnv& env, Value selected, const Dim& groups) {
  constexpr int64_t kMostWaste = 16;
  const int64_t count = env.Example(groups).value_or(0);
  const int64_t selections = env.Example(Product(selected.shape())).value_or(0);
  return selections == 0 ||
         (selections >= count && count <= kMostWaste * env.Example(selected.dim(1)).value_or(0));
}

absl::Status LowerGroupedMatMul(OpContext& c) {
  const Value x = c.input(0);
  const Value weights = c.input(1);
  const Value indices = c.input(2);
  ABSL_RETURN_IF_ERROR(RequireFloat(x, "input"));
  ABSL_RETURN_IF_ERROR(RequireRank(x, 2, "input"));
  ABSL_RETURN_IF_ERROR(RequireRank(weights, 3, "weights"));
  ABSL_RETURN_IF_ERROR(RequireRank(indices, 2, "group_indices"));
  CLUSTERJIT_REQUIRE(IsInteger(indices.dtype()), "group_indices must hold integers, not ",
                     DTypeName(indices.dtype()));
  const bool transposed = c.Int("transB", 0) != 0;
  const Dim rows = x.dim(0), groups = weights.dim(0), columns = weights.dim(transposed ? 1 : 2);
  ABSL_RETURN_IF_ERROR(RequireShape(x, {rows, weights.dim(transposed ? 2 : 1)}, "input"));
  ABSL_RETURN_IF_ERROR(RequireShape(indices, {rows, indices.dim(1)}, "group_indices"));
  ABSL_RETURN_IF_ERROR(RequireShape(c.input(3), {groups, columns}, "bias"));

  const Value selected = CheckPosition(indices, groups);
  const Axes labels = transposed ? Axes{1, 2, 3} : Axes{1, 3, 2};
  Value y;
  if (MultipliesAllGroups(c.env(), selected, groups)) {
    y = Gather(Contract(x, {0, 3}, weights, labels, {0, 1, 2}), {rows, indices.dim(1), columns},
               {0, -1, 2}, {AlignAt(selected, 0, 3)});
  } else {
    const auto multiply_row = [&](Value row, const std::vector<Value>&) {
      const Value matrices = Take(weights, 0, Take(selected, 0, row));
      return LoopValues{.stacked = {Contract(Take(x, 0, row), {3}, matrices, labels, {1, 2})}};
    };
    y = CountedLoop(c.builder(), rows, {}, multiply_row).stacked[0];
  }
  return c.Return(c.input(3) ? y + Take(c.input(3), 0, selected) : y);
}

absl::Status LowerDet(OpContext& c) {
  const Value x = c.input(0);
  ABSL_ASSIGN_OR_RETURN(const Value matrices, SquareMatrices(x, "X"));
  const Value determinants = Diagonalize(matrices).determinants;
  return c.Return(Convert(Reshape(determinants, DimRange(x, 0, x.rank() - 2)), x.dtype()));
}

}  // namespace

void AddLinearAlgebraOps(OpTable& table) {
  table.Add(
      {.name = "MatMul", .kind = OpKind::kContraction, .lower = LowerMatMul, .flops = MatMulFlops});
  table.Add({.name = "Gemm", .kind = OpKind::kContraction, .lower = LowerGemm, .flops = GemmFlops});
  table.Add(
      {.name = "GroupedMatMul",
       .kind = OpKind::kContraction,
       .signatures = {{29, "input:T weights:T group_indices:I bias?:T", "output:T", "transB:int"}},
       .lower = LowerGroupedMatMul,
       .flops = MatMulFlops});
  table.Add({.name = "Det", .lower = LowerDet, .flops = [](const OpContext& c) {
               return FloorDiv(PerInputElement(2)(c) * c.input(0).dim(-1), 3);
             }});
}

}  // namespace clusterjit
