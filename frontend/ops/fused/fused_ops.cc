#include "frontend/ops/fused/fused_ops.h"

namespace clusterjit {

void AddFusedOps(OpTable& table) {}

}  // namespace clusterjit
