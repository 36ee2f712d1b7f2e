#include "ir/prim_dialect/text.h"

#include "ir/prim_dialect/conversion.h"
#include "mlir/IR/OwningOpRef.h"

namespace clusterjit::prim_dialect {

std::string ToText(const prim::Program& program) {
  mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
  mlir::OpBuilder builder(&context);
  std::string text;
  llvm::raw_string_ostream stream(text);
  mlir::OwningOpRef<ProgramOp>(ToDialect(program, "cluster", builder))->print(stream);
  return text;
}

}  // namespace clusterjit::prim_dialect
