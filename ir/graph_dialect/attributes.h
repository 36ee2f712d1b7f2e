#ifndef CLUSTERJIT_IR_GRAPH_DIALECT_ATTRIBUTES_H_
#define CLUSTERJIT_IR_GRAPH_DIALECT_ATTRIBUTES_H_

#include <optional>

#include "ir/graph.h"
#include "mlir/IR/BuiltinAttributes.h"

// Tensors and ONNX attributes as MLIR's built-in attributes. Every bit survives the round trip.
namespace clusterjit::graph {

mlir::DenseElementsAttr ToElements(mlir::MLIRContext* context, const Tensor& tensor);
mlir::Attribute ToAttribute(mlir::MLIRContext* context, const Attribute& attribute);

// Absent or null for what the functions above never make.
Tensor FromElements(mlir::Attribute attribute);
std::optional<Attribute> FromAttribute(mlir::Attribute attribute);

}  // namespace clusterjit::graph

#endif  // CLUSTERJIT_IR_GRAPH_DIALECT_ATTRIBUTES_H_
