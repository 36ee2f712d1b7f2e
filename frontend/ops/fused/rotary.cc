// ONNX Runtime's RotaryEmbedding, which is ONNX's with other ways to give positions and heads.

#include "frontend/ops/fused/support.h"
#include "frontend/ops/shared/attention_core.h"
#include "frontend/ops/shared/numeric.h"
#include "frontend/ops/standard/standard_ops.h"

namespace clusterjit {
namespace {

// Without rotary_embedding_dim, the tables' width gives a head's size.
absl::StatusOr<Value> HeadsToRotate(const OpContext& c) {
  const Value x = c.input(0);
  if (x.rank() != 3 || c.Int("rotary_embedding_dim", 0) != 0 || c.Int("num_heads", 0) != 0) {
    return HeadsFirst(c, x, "input", "num_heads");
  }
  const Dim size = c.input(2).dim(1) * 2;
  const Dim heads = FloorDiv(x.dim(2), size);
  CLUSTERJIT_REQUIRE(c.env().ExpectEqual(heads * size, x.dim(2)), "cos_cache is for heads of ",
                     size, " elements, which do not divide the last axis of shape ",
                     ToString(x.shape()));
  return Transpose(Reshape(x, {x.dim(0), x.dim(1), heads, size}), {0, 2, 1, 3});
}

// A table may be as wide as half a head although less is rotated. ONNX Runtime then still steps
// through it by the rotated width.
absl::StatusOr<Value> NarrowedTable(Value table, const Dim& pairs, const Dim& head_size) {
  ShapeEnv& env = table.builder().env();
  if (env.ExpectEqual(table.dim(1), pairs)) return table;
  CLUSTERJIT_REQUIRE(env.ExpectEqual(table.dim(1), FloorDiv(head_size, 2)),
                     "cos_cache and sin_cache must have ", pairs, " columns, but have shape ",
                     ToString(table.shape()));
  const Value flat = Reshape(table, {Product(table.shape())});
  return Reshape(SliceAxis(flat, 0, 0, table.dim(0) * pairs), {table.dim(0), pairs});
}

absl::Status LowerRotaryEmbeddingByIds(OpContext& c) {
  ABSL_RETURN_IF_ERROR(RequireFloat(c.input(0), "input"));
  ABSL_RETURN_IF_ERROR(RequireRank(c.input(2), 2, "cos_cache"));
  ABSL_RETURN_IF_ERROR(RequireShape(c.input(3), c.input(2).shape(), "sin_cache"));
  ABSL_ASSIGN_OR_RETURN(const Value x, HeadsToRotate(c));
  const int64_t declared = c.Int("rotary_embedding_dim", 0);
  const Dim width = declared == 0 ? x.dim(3) : declared;
  const Dim pairs = FloorDiv(width, 2);
  CLUSTERJIT_REQUIRE(declared >= 0 && c.env().ExpectEqual(pairs * 2, width) &&
                         ExpectWithin(c.env(), width, x.dim(3)),
                     "cannot rotate ", width, " of a head's ", x.dim(3), " elements in pairs");
  ABSL_ASSIGN_OR_RETURN(const Value cosines, NarrowedTable(c.input(2), pairs, x.dim(3)));
  ABSL_ASSIGN_OR_RETURN(const Value sines, NarrowedTable(c.input(3), pairs, x.dim(3)));

  ABSL_ASSIGN_OR_RETURN(Value positions, AsWholeNumbers(c.input(1), "position_ids"));
  if (positions.rank() < 2) {
    ABSL_ASSIGN_OR_RETURN(const Value first, ReadScalar(positions, "position_ids"));
    positions = first + Positions(c.builder(), x.dim(2));
  } else {
    ABSL_RETURN_IF_ERROR(RequireShape(positions, {x.dim(0), x.dim(2)}, "position_ids"));
  }
  ABSL_ASSIGN_OR_RETURN(const Value y,
                        RotateHeads(c, x, cosines, sines, positions, c.Int("interleaved", 0) == 1));
  return c.Return(Reshape(RestoreRank(y, c.input(0).rank()), c.input(0).shape()));
}

}  // namespace

absl::StatusOr<Value> RotateHeads(OpContext& c, Value x, Value cosines, Value sines,
                                  Value positions, bool interleaved) {
  ABSL_RETURN_IF_ERROR(RequireRank(cosines, 2, "cos_cache"));
  ABSL_RETURN_IF_ERROR(RequireShape(sines, cosines.shape(), "sin_cache"));
  ABSL_ASSIGN_OR_RETURN(const int64_t pairs,
                        FixedExtent(c.env(), cosines.dim(1), "the width of cos_cache"));
  positions = BroadcastTo(CheckPosition(positions, cosines.dim(0)), {x.dim(0), x.dim(2)});
  return Apply(c, "RotaryEmbedding", {x, cosines, sines, positions},
               {{"interleaved", int64_t{interleaved}}, {"rotary_embedding_dim", pairs * 2}});
}

void AddFusedRotaryOps(OpTable& table) {
  // On the CPU, ONNX Runtime's result depends on neither `scale` nor `is_packed_batching`.
  table.Add({.name = "RotaryEmbedding",
             .domain = kMicrosoftDomain,
             .signatures = {{.inputs = "input:T position_ids:int64 cos_cache:T sin_cache:T",
                             .outputs = "output:T",
                             .attributes = "interleaved:int is_packed_batching:int num_heads:int "
                                           "rotary_embedding_dim:int scale:float"}},
             .lower = LowerRotaryEmbeddingByIds,
             .flops = PerOutputElement(3)});
}

}  // namespace clusterjit
