#ifndef CLUSTERJIT_FRONTEND_OPS_CONVERTED_FAMILIES_H_
#define CLUSTERJIT_FRONTEND_OPS_CONVERTED_FAMILIES_H_

#include "frontend/ops/op_table.h"

// One function for each file of related ops. AddConvertedOps() calls them all.
namespace clusterjit {

void AddExperimentalOps(OpTable& table);
void AddHashingOps(OpTable& table);
void AddMatrixOps(OpTable& table);
void AddTokenizerOps(OpTable& table);

}  // namespace clusterjit

#endif  // CLUSTERJIT_FRONTEND_OPS_CONVERTED_FAMILIES_H_
