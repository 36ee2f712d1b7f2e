#ifndef CLUSTERJIT_IR_GRAPH_DIALECT_CONVERSION_H_
#define CLUSTERJIT_IR_GRAPH_DIALECT_CONVERSION_H_

#include "ir/graph.h"
#include "ir/graph_dialect/dialect.h"
#include "mlir/IR/OwningOpRef.h"

// Between the `graph` dialect and its plain form.
namespace clusterjit::graph {

mlir::OwningOpRef<ModelOp> ToDialect(const Graph& graph, mlir::MLIRContext& context);
Graph FromDialect(ModelOp model);

// The node alone. Its value ids only tell which inputs and outputs are present.
Node DetachedNode(NodeOp node);

// Creates a literal or a weight, according to the size of `elements`.
mlir::Value CreateConstant(mlir::OpBuilder& builder, llvm::StringRef name, const Tensor& elements);
// Absent unless `value` is a literal, or a weight that is in the table.
Tensor ElementsOf(mlir::Value value);

}  // namespace clusterjit::graph

#endif  // CLUSTERJIT_IR_GRAPH_DIALECT_CONVERSION_H_
