#include "frontend/ops/shared/elimination.h"

#include "frontend/ops/shared/numeric.h"

namespace clusterjit {
namespace {

// The states are the matrices, and the product of their pivots so far.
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
  const Value pivot_row = Gather(matrices, {batch, 1, matrices.dim(2)}, {0, -1, 2}, {best});
  const Value pivot = Gather(matrices, {batch, 1, 1}, {0, -1, -1}, {best, step});
  const Value factors = Select(And(Ne(rows, step), Ne(pivot, 0)), column_of(swapped) / pivot, 0);
  // What rounding leaves of earlier columns must not reach their pivots.
  const Value ahead = Select(Ge(builder.Iota(pivot_row.shape(), 2), step), pivot_row, 0);
  return {.states = {swapped - factors * ahead, states[1] * Select(Eq(best, step), pivot, -pivot)}};
}

}  // namespace

absl::StatusOr<Value> SquareMatrices(Value x, std::string_view name) {
  ABSL_RETURN_IF_ERROR(RequireMinRank(x, 2, name));
  ABSL_RETURN_IF_ERROR(RequireFloat(x, name));
  const Dim n = x.dim(-1);
  CLUSTERJIT_REQUIRE(x.builder().env().ExpectEqual(x.dim(-2), n), name,
                     " must hold square matrices, but has shape ", ToString(x.shape()));
  // In float64 the running product cannot overflow before a float32 determinant does.
  return Convert(Reshape(x, {Product(DimRange(x, 0, x.rank() - 2)), n, n}), DType::kF64);
}

Diagonalized Diagonalize(Value matrices) {
  Builder& builder = matrices.builder();
  const Value ones = Filled(builder, matrices.dtype(), {matrices.dim(0), 1, 1}, 1);
  const LoopValues loop = CountedLoop(builder, matrices.dim(1), {matrices, ones}, EliminateColumn);
  return {loop.states[0], loop.states[1]};
}

}  // namespace clusterjit
