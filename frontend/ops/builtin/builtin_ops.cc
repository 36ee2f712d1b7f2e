#include "frontend/ops/converted/converted_ops.h"
#include "frontend/ops/fused/fused_ops.h"
#include "frontend/ops/op_table.h"
#include "frontend/ops/quantized/quantized_ops.h"
#include "frontend/ops/standard/standard_ops.h"

namespace clusterjit {

const OpTable& OpTable::Builtin() {
  static const OpTable* const builtin = [] {
    auto* table = new OpTable(StandardOps());
    AddFusedOps(*table);
    AddQuantizedOps(*table);
    AddConvertedOps(*table);
    return table;
  }();
  return *builtin;
}

}  // namespace clusterjit
