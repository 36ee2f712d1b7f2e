#include <optional>
#include <vector>

#include "ir/graph_utilities/value_types.h"
#include "passes/passes.h"
#include "passes/queries.h"
#include "passes/shape_flow.h"

namespace clusterjit::passes {

#define GEN_PASS_DEF_DECLUSTERSHAPES
#include "passes/passes.h.inc"

namespace {

bool FeedsANode(NodeOp node) { return llvm::any_of(node->getUsers(), llvm::IsaPred<NodeOp>); }

bool FeedsItsCluster(NodeOp node) {
  return llvm::any_of(node->getUsers(),
                      [&](mlir::Operation* user) { return ClusterOf(user) == ClusterOf(node); });
}

bool IsFedByItsCluster(NodeOp node) {
  return llvm::any_of(node.getInputs(), [&](mlir::Value input) {
    return ClusterOf(input.getDefiningOp()) == ClusterOf(node);
  });
}

bool OnlyReadsShapes(NodeOp node) {
  return node.getNumOperands() > 0 && llvm::all_of(node->getOpOperands(), [](mlir::OpOperand& use) {
           return RoleOf(use) == Role::kShapeOnly;
         });
}

// Constants count for nothing. Null unless all sizes are known, and small.
std::optional<int64_t> CountVaryingElements(mlir::ValueRange values) {
  int64_t total = 0;
  for (mlir::Value value : values) {
    const std::optional<int64_t> size =
        graph::IsOmitted(value) ? 0 : FixedSize(graph::TypeOf(value));
    if (!size || size > kMaxShapeElements) return std::nullopt;
    if (!graph::IsConstant(value)) total += *size;
  }
  return total;
}

bool IsShapeComputation(NodeOp node, const ShapeFlow& flow) {
  if (!CountVaryingElements(node.getOutputs())) return false;
  const mlir::Value output = node.getResult(0);
  if (flow.IsShapeDerived(output))
    return IsInteger(graph::TypeOf(output).dtype) || flow.DecidesShapes(output);
  return flow.OnlyDecidesShapes(output) && CountVaryingElements(node.getInputs());
}

// Whether the node picks, out of the cluster's inputs, a constant that the cluster needs. A node
// that adds elements is better inside, where the compiler sees which of them never change.
bool NarrowsSignature(NodeOp node, const ShapeFlow& flow) {
  if (!flow.OnlyDecidesShapes(node.getResult(0)) || OnlyReadsShapes(node)) return false;
  const std::optional<int64_t> before = CountVaryingElements(node.getInputs());
  const std::optional<int64_t> after = CountVaryingElements(node.getOutputs());
  return before && after && *after < *before && FeedsItsCluster(node);
}

// Only nodes that nothing in the cluster feeds may leave alone, since they cannot form a cycle.
void Decluster(const std::vector<NodeOp>& cluster, const ShapeFlow& flow, bool compile_all) {
  int taken = 0;
  const auto take_out = [&](NodeOp node, const char* reason) {
    if (!compile_all) return LeaveUnclustered(node, reason);
    node.setClusterAttr(mlir::StringAttr::get(
        node.getContext(), ClusterOf(node).getValue() + "." + llvm::Twine(taken++)));
  };
  const auto is_shape = [&](NodeOp node) { return IsShapeComputation(node, flow); };
  const auto feeds_outside = [](NodeOp node) { return FeedsANode(node) && !FeedsItsCluster(node); };
  if (llvm::all_of(cluster, is_shape) && llvm::any_of(cluster, feeds_outside)) {
    if (compile_all) return;
    for (NodeOp node : cluster) {
      take_out(node, "its cluster would only compute shapes for other nodes");
    }
    return;
  }
  for (NodeOp node : cluster) {
    if (IsFedByItsCluster(node)) continue;
    if (OnlyReadsShapes(node) && is_shape(node) && feeds_outside(node)) {
      take_out(node, "it reads a shape from outside its cluster, for nodes outside it");
    } else if (NarrowsSignature(node, flow)) {
      take_out(node, "it computes a constant that its cluster needs from that one's inputs");
    }
  }
}

struct DeclusterShapes : impl::DeclusterShapesBase<DeclusterShapes> {
  using DeclusterShapesBase::DeclusterShapesBase;

  void runOnOperation() override {
    const ShapeFlow flow(getOperation());
    for (mlir::Block* block : GraphsOf(getOperation())) {
      for (const std::vector<NodeOp>& cluster : ClustersIn(*block))
        Decluster(cluster, flow, compile_all);
    }
    NumberClusters(getOperation());
  }
};

}  // namespace
}  // namespace clusterjit::passes
