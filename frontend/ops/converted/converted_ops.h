#ifndef CLUSTERJIT_FRONTEND_OPS_CONVERTED_CONVERTED_OPS_H_
#define CLUSTERJIT_FRONTEND_OPS_CONVERTED_CONVERTED_OPS_H_

#include "frontend/ops/op_table.h"

namespace clusterjit {

// The ops that converters from other formats emit.
void AddConvertedOps(OpTable& table);

}  // namespace clusterjit

#endif  // CLUSTERJIT_FRONTEND_OPS_CONVERTED_CONVERTED_OPS_H_
