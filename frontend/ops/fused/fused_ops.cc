#include "frontend/ops/fused/fused_ops.h"

#include "frontend/ops/fused/support.h"

namespace clusterjit {

void AddFusedOps(OpTable& table) {
  AddFusedGeluOps(table);
  AddFusedNormalizationOps(table);
  AddFusedProductOps(table);
  AddFusedRotaryOps(table);
  AddGroupQueryAttentionOps(table);
  AddMultiHeadAttentionOps(table);
}

}  // namespace clusterjit
