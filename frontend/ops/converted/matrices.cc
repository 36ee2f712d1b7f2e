// CDist and Inverse.

#include "frontend/ops/converted/families.h"
#include "frontend/ops/op_context.h"
#include "frontend/ops/shared/choice.h"
#include "frontend/ops/shared/elimination.h"
#include "frontend/ops/shared/numeric.h"

namespace clusterjit {
namespace {

absl::Status LowerCDist(OpContext& c) {
  const std::string metric = c.String("metric", "sqeuclidean");
  ABSL_RETURN_IF_ERROR(CheckChoice("metric", metric, {"sqeuclidean", "euclidean"}));
  const DType dtype = c.input(0).dtype();
  ABSL_RETURN_IF_ERROR(RequireFloat(c.input(0), "A"));
  CLUSTERJIT_REQUIRE(c.input(1).dtype() == dtype, "A and B must have one type");
  ABSL_RETURN_IF_ERROR(RequireRank(c.input(0), 2, "A"));
  ABSL_RETURN_IF_ERROR(RequireRank(c.input(1), 2, "B"));
  ABSL_RETURN_IF_ERROR(RequireShape(c.input(1), {c.input(1).dim(0), c.input(0).dim(1)}, "B"));
  // Expanding the square makes it a matrix product, whose terms cancel for points that are close.
  const Value a = Convert(c.input(0), DType::kF64);
  const Value b = Convert(c.input(1), DType::kF64);
  const Value products = Contract(a, {0, 2}, b, {1, 2}, {0, 1});
  const Value squares =
      Maximum(SumOver(a * a, {1}) - 2 * products + Transpose(SumOver(b * b, {1}), {1, 0}), 0);
  return c.Return(Convert(metric == "euclidean" ? Sqrt(squares) : squares, dtype));
}

// The row operations that diagonalise a matrix turn the identity into the scaled inverse.
absl::Status LowerInverse(OpContext& c) {
  const Value x = c.input(0);
  Builder& builder = c.builder();
  ABSL_ASSIGN_OR_RETURN(const Value matrices, SquareMatrices(x, "X"));
  if (Product(x.shape()) == 0) return c.Return(x);
  const Dim n = matrices.dim(1);
  const Value on_diagonal =
      Eq(builder.Iota(matrices.shape(), 1), builder.Iota(matrices.shape(), 2));
  const Value both = Diagonalize(Concat({matrices, Convert(on_diagonal, DType::kF64)}, 2)).matrices;
  const Value pivots =
      Gather(both, {matrices.dim(0), n, 1}, {0, 1, -1}, {Positions(builder, n, 1, 3)});
  return c.Return(Convert(Reshape(SliceAxis(both, 2, n, n) / pivots, x.shape()), x.dtype()));
}

}  // namespace

void AddMatrixOps(OpTable& table) {
  table.Add({.name = "CDist",
             .domain = kMicrosoftDomain,
             .kind = OpKind::kContraction,
             .signatures = {{1, "A:T B:T", "C:T", "metric:string"}},
             .lower = LowerCDist,
             .flops = MatMulFlops});
  table.Add({.name = "Inverse",
             .domain = kMicrosoftDomain,
             .signatures = {{1, "X:T", "Y:T", ""}},
             .lower = LowerInverse,
             .flops = MatMulFlops});
}

}  // namespace clusterjit
