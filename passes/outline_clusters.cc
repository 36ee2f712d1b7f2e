#include <algorithm>
#include <span>
#include <vector>

#include "ir/graph_utilities/topological_order.h"
#include "llvm/ADT/MapVector.h"
#include "passes/passes.h"
#include "passes/queries.h"

namespace clusterjit::passes {

#define GEN_PASS_DEF_OUTLINECLUSTERS
#include "ir/graph_dialect/conversion.h"
#include "passes/passes.h.inc"

namespace {

// The values whose elements are needed to lower `nodes`, or the bodies within them.
llvm::DenseSet<mlir::Value> ReadByLowering(const std::vector<NodeOp>& nodes) {
  llvm::DenseSet<mlir::Value> read;
  for (NodeOp node : llvm::reverse(nodes)) {
    const bool is_read =
        llvm::any_of(node.getOutputs(), [&](mlir::Value output) { return read.contains(output); });
    graph::ForEachUse(node, [&](mlir::OpOperand& use) {
      const Role role = RoleOf(use);
      if (role == Role::kConstant || (is_read && role == Role::kData) || use.getOwner() != node) {
        read.insert(use.get());
      }
    });
  }
  return read;
}

// Symmetric quantisers write a zero point of 0 for each channel. Code that knows it has less to do.
bool IsZeroPointOfZeros(mlir::Value weight) {
  const Tensor elements = graph::ElementsOf(weight);
  if (!elements.present() || elements.rank() != 1 ||
      (elements.dtype() != DType::kI8 && elements.dtype() != DType::kU8))
    return false;
  return std::ranges::all_of(std::span(elements.data<uint8_t>(), elements.size()),
                             [](uint8_t byte) { return byte == 0; });
}

// The body has the nodes in their order, and its inputs and outputs in order of appearance, so that
// names play no part in it. The cluster takes the place of the last node.
void Outline(const std::vector<NodeOp>& nodes) {
  const mlir::StringAttr name = ClusterOf(nodes.front());
  const llvm::DenseSet<mlir::Value> read = ReadByLowering(nodes);
  const auto is_outside = [&](mlir::OpOperand& use) {
    return ClusterOf(nodes.front()->getBlock()->findAncestorOpInBlock(*use.getOwner())) != name;
  };
  llvm::SmallVector<mlir::Value> outputs;
  for (NodeOp node : nodes) {
    for (mlir::Value output : node.getOutputs()) {
      if (llvm::any_of(output.getUses(), is_outside)) outputs.push_back(output);
    }
  }
  mlir::OpBuilder builder(nodes.back());
  auto cluster = builder.create<graph::ClusterOp>(
      builder.getUnknownLoc(), mlir::ValueRange(outputs).getTypes(), mlir::ValueRange(), name);
  for (auto [output, result] : llvm::zip_equal(outputs, cluster.getOutputs())) {
    output.replaceUsesWithIf(result, is_outside);
  }

  mlir::Block* body = builder.createBlock(&cluster.getBody());
  llvm::SmallVector<mlir::Value> inputs;
  llvm::MapVector<mlir::Value, mlir::Value> inside;
  const auto bring_in = [&](mlir::Value value) -> mlir::Value {
    const bool is_weight = value.getDefiningOp<graph::WeightOp>() && !read.contains(value) &&
                           !IsZeroPointOfZeros(value);
    if (graph::IsConstant(value) && !is_weight) {
      return builder.clone(*value.getDefiningOp())->getResult(0);
    }
    inputs.push_back(value);
    return body->addArgument(value.getType(), value.getLoc());
  };
  for (NodeOp node : nodes) {
    graph::ForEachUse(node, [&](mlir::OpOperand& use) {
      if (use.get().getParentBlock() == body) return;
      mlir::Value& replacement = inside[use.get()];
      if (!replacement) replacement = bring_in(use.get());
      use.set(replacement);
    });
    node->moveBefore(body, body->end());
  }
  builder.create<graph::YieldOp>(builder.getUnknownLoc(), outputs);
  cluster->setOperands(inputs);
  for (NodeOp node : nodes) ForgetMarking(node);
  for (auto [outer, inner] : inside) {
    if (graph::IsConstant(outer) && outer.use_empty()) outer.getDefiningOp()->erase();
  }
}

mlir::LogicalResult PutProducersFirst(mlir::Block& block) {
  const auto ops = llvm::to_vector(llvm::make_pointer_range(block.without_terminator()));
  llvm::DenseMap<mlir::Operation*, int> positions;
  for (const auto [i, op] : llvm::enumerate(ops)) positions[op] = static_cast<int>(i);
  std::vector<std::vector<int>> producers(ops.size());
  for (size_t i = 0; i < ops.size(); ++i) {
    graph::ForEachUse(ops[i], [&](mlir::OpOperand& use) {
      const auto found = positions.find(use.get().getDefiningOp());
      if (found != positions.end()) producers[i].push_back(found->second);
    });
  }
  const TopologicalOrder sorted = SortTopologically(producers);
  if (sorted.on_cycle)
    return mlir::emitError(ops[*sorted.on_cycle]->getLoc(), "clusters form a cycle");
  for (const int i : sorted.order) ops[i]->moveBefore(block.getTerminator());
  return mlir::success();
}

struct OutlineClusters : impl::OutlineClustersBase<OutlineClusters> {
  void runOnOperation() override {
    for (mlir::Block* block : GraphsOf(getOperation())) {
      for (const std::vector<NodeOp>& nodes : ClustersIn(*block)) Outline(nodes);
      if (mlir::failed(PutProducersFirst(*block))) return signalPassFailure();
    }
  }
};

}  // namespace
}  // namespace clusterjit::passes
