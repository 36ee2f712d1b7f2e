#include "passes/queries.h"

#include "ir/graph_dialect/conversion.h"
#include "llvm/ADT/MapVector.h"
#include "mlir/IR/DialectInterface.h"

namespace clusterjit::passes {
namespace {

struct OpTableInterface : mlir::DialectInterface::Base<OpTableInterface> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(OpTableInterface)
  OpTableInterface(mlir::Dialect* dialect, const OpTable& table) : Base(dialect), table(table) {}
  const OpTable& table;
};

bool IsModelOutput(mlir::Value value) {
  return llvm::any_of(value.getUsers(), [](mlir::Operation* user) {
    return mlir::isa<graph::YieldOp>(user) && mlir::isa<ModelOp>(user->getParentOp());
  });
}

}  // namespace

void UseOpTable(mlir::MLIRContext& context, const OpTable& table) {
  context.getOrLoadDialect<graph::GraphDialect>()->addInterface<OpTableInterface>(table);
}

const OpTable& OpTableOf(mlir::Operation* op) {
  const auto* chosen = op->getDialect()->getRegisteredInterface<OpTableInterface>();
  return chosen != nullptr ? chosen->table : OpTable::Builtin();
}

const OpDefinition* DefinitionOf(NodeOp node) {
  return OpTableOf(node).Find(node.getDomain(), node.getOpType());
}

bool IsLowered(NodeOp node) {
  const OpDefinition* definition = DefinitionOf(node);
  if (definition == nullptr || !definition->lower) return false;
  return !definition->needs_eager ||
         !definition->needs_eager(graph::DetachedNode(node), graph::TypesOf(node.getInputs()));
}

Role RoleOf(mlir::OpOperand& use) {
  auto node = mlir::dyn_cast<NodeOp>(use.getOwner());
  const OpDefinition* definition = node ? DefinitionOf(node) : nullptr;
  if (definition == nullptr) return Role::kData;
  const int position = static_cast<int>(use.getOperandNumber());
  if (llvm::is_contained(definition->constant_inputs, position)) return Role::kConstant;
  return llvm::is_contained(definition->shape_only_inputs, position) ? Role::kShapeOnly
                                                                     : Role::kData;
}

std::vector<mlir::Block*> GraphsOf(ModelOp model) {
  std::vector<mlir::Block*> blocks = {&model.getBody().front()};
  for (size_t i = 0; i < blocks.size(); ++i) {
    for (NodeOp node : blocks[i]->getOps<NodeOp>()) {
      // The body of a lowered op becomes part of that op's primitives.
      if (node.getBodies().empty() || IsLowered(node)) continue;
      for (mlir::Region& body : node.getBodies()) blocks.push_back(&body.front());
    }
  }
  return blocks;
}

bool CanReplace(mlir::Value value, mlir::Value replacement) {
  if (graph::IsConstant(replacement) || !IsModelOutput(value)) return true;
  return !mlir::isa<mlir::BlockArgument>(replacement) && !IsModelOutput(replacement);
}

mlir::StringAttr ClusterOf(mlir::Operation* op) {
  auto node = mlir::dyn_cast_if_present<NodeOp>(op);
  return node ? node.getClusterAttr() : nullptr;
}

void LeaveUnclustered(NodeOp node, const llvm::Twine& reason, llvm::StringRef option) {
  ForgetMarking(node);
  node.setReasonAttr(mlir::StringAttr::get(node.getContext(), reason));
  if (!option.empty()) node.setOption(option);
}

void ForgetMarking(NodeOp node) {
  node.removeClusterAttr();
  node.removeKeptApartAttr();
  node.removeKeptApartOptionsAttr();
  node.removeReasonAttr();
  node.removeOptionAttr();
}

std::vector<Cut> CutsAt(NodeOp node) {
  const auto entry = [](mlir::ArrayAttr list, size_t position) {
    return list ? mlir::cast<mlir::StringAttr>(list[position]).str() : "";
  };
  std::vector<Cut> cuts;
  for (const auto [position, input] : llvm::enumerate(node.getInputs())) {
    std::string reason = entry(node.getKeptApartAttr(), position);
    if (reason.empty() || !ClusterOf(input.getDefiningOp())) continue;
    cuts.push_back({input.getDefiningOp<NodeOp>(), std::move(reason),
                    entry(node.getKeptApartOptionsAttr(), position)});
  }
  return cuts;
}

std::vector<std::vector<NodeOp>> ClustersIn(mlir::Block& block) {
  llvm::MapVector<mlir::StringAttr, std::vector<NodeOp>> by_name;
  for (NodeOp node : block.getOps<NodeOp>()) {
    if (node.getClusterAttr()) by_name[node.getClusterAttr()].push_back(node);
  }
  std::vector<std::vector<NodeOp>> clusters;
  for (auto& [name, nodes] : by_name) clusters.push_back(std::move(nodes));
  return clusters;
}

void NumberClusters(ModelOp model) {
  int number = 0;
  for (mlir::Block* block : GraphsOf(model)) {
    for (const std::vector<NodeOp>& nodes : ClustersIn(*block)) {
      const auto name =
          mlir::StringAttr::get(model.getContext(), "cluster_" + llvm::Twine(number++));
      for (NodeOp node : nodes) node.setClusterAttr(name);
    }
  }
}

}  // namespace clusterjit::passes
