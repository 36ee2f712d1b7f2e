#ifndef CLUSTERJIT_FRONTEND_OPS_QUANTIZED_QUANTIZED_OPS_H_
#define CLUSTERJIT_FRONTEND_OPS_QUANTIZED_QUANTIZED_OPS_H_

#include "frontend/ops/op_table.h"

namespace clusterjit {

// The ops that ONNX Runtime's quantisers emit.
void AddQuantizedOps(OpTable& table);

}  // namespace clusterjit

#endif  // CLUSTERJIT_FRONTEND_OPS_QUANTIZED_QUANTIZED_OPS_H_
