// MatMul, Gemm and Det.

#include "frontend/ops/families.h"
#include "frontend/ops/op_context.h"
#include "frontend/ops/shared/numeric.h"

namespace clusterjit {
namespace {

absl::Status LowerMatMul(OpContext& c) {
  return c.Return(Convert(MatMul(c.input(0), c.input(1)), c.input(0).dtype()));
}

absl::Status LowerGemm(OpContext& c) {
  Value a = c.input(0);
  const Value b = c.input(1);
  if (a.rank() == 1) a = Reshape(a, {1, a.dim(0)});  // As ONNX Runtime reads it.
  ABSL_RETURN_IF_ERROR(RequireRank(a, 2, "A"));
  ABSL_RETURN_IF_ERROR(RequireRank(b, 2, "B"));
  const bool transpose_a = c.Int("transA", 0) != 0;
  const bool transpose_b = c.Int("transB", 0) != 0;
  CLUSTERJIT_REQUIRE(c.env().ExpectEqual(a.dim(transpose_a ? 0 : 1), b.dim(transpose_b ? 1 : 0)),
                     "cannot multiply ", ToString(a.shape()), transpose_a ? " transposed" : "",
                     " by ", ToString(b.shape()), transpose_b ? " transposed" : "");
  const Value product = Contract(a, transpose_a ? Axes{2, 0} : Axes{0, 2}, b,
                                 transpose_b ? Axes{1, 2} : Axes{2, 1}, {0, 1});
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
  return PerOutputElement(1)(c) * (c.input(0).dim(c.Int("transA", 0) != 0 ? 0 : 1) * 2 + 1);
}

// One step of Gaussian elimination with partial pivoting. The states are the matrices,
// [batch, n, n], and the product of their pivots so far, [batch, 1, 1].
LoopValues EliminateColumn(Value step, const std::vector<Value>& states) {
  Builder& builder = step.builder();
  const Value matrices = states[0];
  const Dim batch = matrices.dim(0);
  const Dim n = matrices.dim(1);
  const Value rows = builder.Iota({batch, n, 1}, 1);
  const auto column_of = [&](Value x) { return Gather(x, {batch, n, 1}, {0, 1, -1}, {step}); };

  const Value candidates = Select(Ge(rows, step), Abs(column_of(matrices)), -1);
  const Value best = ArgExtreme(candidates, prim::Reducer::kMax, 1, /*last=*/false);
  const Value source = Select(Eq(rows, step), best, Select(Eq(rows, best), step, rows));
  const Value swapped = Gather(matrices, matrices.shape(), {0, -1, 2}, {source});
  const Value pivot_row = Gather(matrices, {batch, 1, n}, {0, -1, 2}, {best});
  const Value pivot = Gather(matrices, {batch, 1, 1}, {0, -1, -1}, {best, step});
  const Value factors = Select(And(Gt(rows, step), Ne(pivot, 0)), column_of(swapped) / pivot, 0);
  return {
      .states = {swapped - factors * pivot_row, states[1] * Select(Eq(best, step), pivot, -pivot)}};
}

absl::Status LowerDet(OpContext& c) {
  const Value x = c.input(0);
  ABSL_RETURN_IF_ERROR(RequireMinRank(x, 2, "X"));
  ABSL_RETURN_IF_ERROR(RequireFloat(x, "X"));
  const Dim n = x.dim(-1);
  CLUSTERJIT_REQUIRE(c.env().ExpectEqual(x.dim(-2), n),
                     "X must hold square matrices, but has shape ", ToString(x.shape()));
  const Shape batch = DimRange(x, 0, x.rank() - 2);
  // In float64 the running product cannot overflow before a float32 determinant does.
  const Value matrices = Convert(Reshape(x, {Product(batch), n, n}), DType::kF64);
  const Value ones = Filled(c.builder(), DType::kF64, {Product(batch), 1, 1}, 1);
  const LoopValues loop = CountedLoop(c.builder(), n, {matrices, ones}, EliminateColumn);
  return c.Return(Convert(Reshape(loop.states[1], batch), x.dtype()));
}

}  // namespace

void AddLinearAlgebraOps(OpTable& table) {
  table.Add(
      {.name = "MatMul", .kind = OpKind::kContraction, .lower = LowerMatMul, .flops = MatMulFlops});
  table.Add({.name = "Gemm", .kind = OpKind::kContraction, .lower = LowerGemm, .flops = GemmFlops});
  table.Add({.name = "Det", .lower = LowerDet, .flops = [](const OpContext& c) {
               return FloorDiv(PerInputElement(2)(c) * c.input(0).dim(-1), 3);
             }});
}

}  // namespace clusterjit
