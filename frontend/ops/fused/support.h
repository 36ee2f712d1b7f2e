#ifndef CLUSTERJIT_FRONTEND_OPS_FUSED_SUPPORT_H_
#define CLUSTERJIT_FRONTEND_OPS_FUSED_SUPPORT_H_

#include <optional>
#include <string_view>

#include "absl/status/statusor.h"
#include "frontend/ops/op_context.h"
#include "frontend/ops/op_table.h"

// What the files of this folder share.
namespace clusterjit {

// One function for each file of related ops.
void AddFusedGeluOps(OpTable& table);
void AddFusedNormalizationOps(OpTable& table);
void AddFusedProductOps(OpTable& table);
void AddFusedRotaryOps(OpTable& table);
void AddGroupQueryAttentionOps(OpTable& table);
void AddMultiHeadAttentionOps(OpTable& table);

// a <= b, for extents that a valid model has so: without examples, they are taken to be.
inline bool ExpectWithin(ShapeEnv& env, const Dim& a, const Dim& b) {
  return !env.Example(a) || !env.Example(b) || env.AtMost(a, b);
}

// An input of lengths, positions or flags, as int64.
inline absl::StatusOr<Value> AsWholeNumbers(Value x, std::string_view name) {
  CLUSTERJIT_REQUIRE(IsInteger(x.dtype()), name, " must hold integers, not ", DTypeName(x.dtype()));
  return Convert(x, DType::kI64);
}

// The attribute `scale`. ONNX Runtime takes 0 for the default.
inline std::optional<double> AttentionScale(const OpContext& c) {
  const double scale = c.Float("scale", 0);
  return scale == 0 ? std::nullopt : std::optional(scale);
}

// Rotates the start of each head of `x`, which is [batch, heads, time, size], by the rows of the
// tables at `positions`. Those are int64, and broadcast to [batch, time].
absl::StatusOr<Value> RotateHeads(OpContext& c, Value x, Value cosines, Value sines,
                                  Value positions, bool interleaved);

}  // namespace clusterjit

#endif  // CLUSTERJIT_FRONTEND_OPS_FUSED_SUPPORT_H_
