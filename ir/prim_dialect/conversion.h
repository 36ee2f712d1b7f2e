#ifndef CLUSTERJIT_IR_PRIM_DIALECT_CONVERSION_H_
#define CLUSTERJIT_IR_PRIM_DIALECT_CONVERSION_H_

#include "ir/prim.h"
#include "ir/prim_dialect/dialect.h"

// Between the `prim` dialect and its plain form.
namespace clusterjit::prim_dialect {

// Creates the program at the builder's insertion point.
ProgramOp ToDialect(const prim::Program& program, llvm::StringRef name, mlir::OpBuilder& builder);

// `program` has been verified, which checks its form but not that its shapes agree. The parameters
// become the first instructions.
prim::Program FromDialect(ProgramOp program);

}  // namespace clusterjit::prim_dialect

#endif  // CLUSTERJIT_IR_PRIM_DIALECT_CONVERSION_H_
