#include "passes/shape_flow.h"

#include <vector>

#include "ir/graph_utilities/value_types.h"

namespace clusterjit::passes {

bool IsLarge(mlir::Value value) {
  const ValueType& type = graph::TypeOf(value);
  return type.shape && FixedSize(type).value_or(INT64_MAX) > kMaxShapeElements;
}

ShapeFlow::ShapeFlow(ModelOp model) {
  std::vector<NodeOp> lowered;
  model.walk([&](NodeOp node) {
    if (IsLowered(node)) lowered.push_back(node);
  });
  for (NodeOp node : lowered) FollowForward(node);
  for (NodeOp node : llvm::reverse(lowered)) FollowBackward(node);
}

void ShapeFlow::FollowForward(NodeOp node) {
  const auto is_known = [&](mlir::OpOperand& use) {
    return (IsShapeDerived(use.get()) && !IsLarge(use.get())) || RoleOf(use) == Role::kShapeOnly;
  };
  if (llvm::all_of(node->getOpOperands(), is_known)) derived_.insert_range(node.getOutputs());
}

void ShapeFlow::FollowBackward(NodeOp node) {
  const auto sets_only_shapes = [&](mlir::OpOperand& use) {
    const Role role = RoleOf(use);
    mlir::Operation* user = use.getOwner();
    return role == Role::kConstant || (role == Role::kData && user->getNumResults() > 0 &&
                                       OnlyDecidesShapes(user->getResult(0)));
  };
  if (llvm::all_of(node->getUses(), sets_only_shapes))
    only_decides_.insert_range(node.getOutputs());

  bool read = false;
  bool decides = false;
  for (mlir::Value output : node.getOutputs()) {
    read |= IsReadByLowering(output) && IsShapeDerived(output);
    decides |= DecidesShapes(output);
  }
  for (mlir::OpOperand& use : node->getOpOperands()) {
    const Role role = RoleOf(use);
    if (role == Role::kShapeOnly) continue;
    if (role == Role::kConstant || read) read_.insert(use.get());
    if (role == Role::kConstant || decides) decides_.insert(use.get());
  }
}

}  // namespace clusterjit::passes
