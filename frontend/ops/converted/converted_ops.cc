#include "frontend/ops/converted/converted_ops.h"

namespace clusterjit {

void AddConvertedOps(OpTable& table) {}

}  // namespace clusterjit
