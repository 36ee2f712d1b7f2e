#include "frontend/ops/quantized/quantized_ops.h"

namespace clusterjit {

void AddQuantizedOps(OpTable& table) {}

}  // namespace clusterjit
