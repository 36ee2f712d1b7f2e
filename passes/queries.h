#ifndef CLUSTERJIT_PASSES_QUERIES_H_
#define CLUSTERJIT_PASSES_QUERIES_H_

#include <cstdint>
#include <string>
#include <vector>

#include "frontend/ops/op_table.h"
#include "ir/graph_dialect/dialect.h"

// What several passes ask about the graph.
namespace clusterjit::passes {

using graph::ModelOp;
using graph::NodeOp;

// Makes passes in `context` use `table`, which must outlive it, and not the built-in one.
void UseOpTable(mlir::MLIRContext& context, const OpTable& table);
const OpTable& OpTableOf(mlir::Operation* op);

// Null for an unknown op.
const OpDefinition* DefinitionOf(NodeOp node);
// Whether the node is built from primitives, as opposed to unknown or run by an eager kernel.
bool IsLowered(NodeOp node);

// What lowering needs from an operand.
enum class Role : uint8_t { kData, kShapeOnly, kConstant };
Role RoleOf(mlir::OpOperand& use);

// The main graph and the bodies of control flow, outer ones first.
std::vector<mlir::Block*> GraphsOf(ModelOp model);

// Whether `replacement` can take over the uses of `value`. A model's output keeps its own name,
// so it cannot become an input or another output.
bool CanReplace(mlir::Value value, mlir::Value replacement);

// The cluster of `op`, or null if it has none or is null.
mlir::StringAttr ClusterOf(mlir::Operation* op);
// `option` is the one behind `reason`, if any.
void LeaveUnclustered(NodeOp node, const llvm::Twine& reason, llvm::StringRef option = "");
// Removes all that marking has said of the node.
void ForgetMarking(NodeOp node);

// An input of a node that another cluster makes.
struct Cut {
  NodeOp producer;
  std::string reason;
  std::string option;  // The one behind `reason`, if any.
};
std::vector<Cut> CutsAt(NodeOp node);

// The nodes of each cluster in `block`, in order of appearance.
std::vector<std::vector<NodeOp>> ClustersIn(mlir::Block& block);
// Names the clusters cluster_0, cluster_1... in order of appearance. Before this, names need to be
// distinct only within a graph.
void NumberClusters(ModelOp model);

}  // namespace clusterjit::passes

#endif  // CLUSTERJIT_PASSES_QUERIES_H_
