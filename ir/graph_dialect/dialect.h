#ifndef CLUSTERJIT_IR_GRAPH_DIALECT_DIALECT_H_
#define CLUSTERJIT_IR_GRAPH_DIALECT_DIALECT_H_

#include <vector>

#include "ir/graph.h"
#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpDefinition.h"
#include "mlir/IR/OpImplementation.h"

namespace clusterjit::graph {

// A ValueType that MLIR can unique.
struct TypeKey {
  ValueType type;

  friend bool operator==(const TypeKey& a, const TypeKey& b);
  friend llvm::hash_code hash_value(const TypeKey& key);
};

}  // namespace clusterjit::graph

#include "ir/graph_dialect/dialect.h.inc"
#define GET_TYPEDEF_CLASSES
#include "ir/graph_dialect/types.h.inc"
#define GET_OP_CLASSES
#include "ir/graph_dialect/ops.h.inc"

namespace clusterjit::graph {

mlir::Type ToType(mlir::MLIRContext* context, const ValueType& type);
// All unknown for an omitted value.
const ValueType& TypeOf(mlir::Value value);
std::vector<ValueType> TypesOf(mlir::ValueRange values);

inline bool IsOmitted(mlir::Value value) { return mlir::isa<mlir::NoneType>(value.getType()); }
inline bool IsConstant(mlir::Value value) {
  return mlir::isa_and_present<LiteralOp, WeightOp, NoneOp>(value.getDefiningOp());
}

// The value's name in the model.
llvm::StringRef NameOf(mlir::Value value);

// Calls `visit` on the operands of `op`, and on those within its regions that come from outside.
void ForEachUse(mlir::Operation* op, llvm::function_ref<void(mlir::OpOperand&)> visit);

}  // namespace clusterjit::graph

#endif  // CLUSTERJIT_IR_GRAPH_DIALECT_DIALECT_H_
