#include "frontend/ops/quantized/quantized_ops.h"

#include "frontend/ops/quantized/families.h"

namespace clusterjit {

void AddQuantizedOps(OpTable& table) {
  AddBlockWeightOps(table);
  AddIntegerProductOps(table);
  AddQLinearOps(table);
}

}  // namespace clusterjit
