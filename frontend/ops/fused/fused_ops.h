#ifndef CLUSTERJIT_FRONTEND_OPS_FUSED_FUSED_OPS_H_
#define CLUSTERJIT_FRONTEND_OPS_FUSED_FUSED_OPS_H_

#include "frontend/ops/op_table.h"

namespace clusterjit {

// The ops that ONNX Runtime's optimisers and model builder emit.
void AddFusedOps(OpTable& table);

}  // namespace clusterjit

#endif  // CLUSTERJIT_FRONTEND_OPS_FUSED_FUSED_OPS_H_
