#ifndef CLUSTERJIT_FRONTEND_OPS_QUANTIZED_FAMILIES_H_
#define CLUSTERJIT_FRONTEND_OPS_QUANTIZED_FAMILIES_H_

#include "frontend/ops/op_table.h"

// One function for each file of ops in this folder.
namespace clusterjit {

void AddBlockWeightOps(OpTable& table);
void AddIntegerProductOps(OpTable& table);
void AddQLinearOps(OpTable& table);

}  // namespace clusterjit

#endif  // CLUSTERJIT_FRONTEND_OPS_QUANTIZED_FAMILIES_H_
