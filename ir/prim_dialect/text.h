#ifndef CLUSTERJIT_IR_PRIM_DIALECT_TEXT_H_
#define CLUSTERJIT_IR_PRIM_DIALECT_TEXT_H_

#include <string>

#include "ir/prim.h"

namespace clusterjit::prim_dialect {

// The program in the `prim` dialect, for callers that have no MLIR context.
std::string ToText(const prim::Program& program);

}  // namespace clusterjit::prim_dialect

#endif  // CLUSTERJIT_IR_PRIM_DIALECT_TEXT_H_
