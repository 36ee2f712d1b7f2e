// A float16 or bfloat16 value that a node computes stays in float32 for the nodes that use it, so
// that it neither overflows nor loses digits on the way. It is rounded for everything else: the
// graph's outputs, casts, subgraphs and eager kernels.

#include <vector>

#include "frontend/lower.h"
#include "ir/graph_dialect/attributes.h"
#include "passes/passes.h"
#include "passes/queries.h"

namespace clusterjit::passes {

#define GEN_PASS_DEF_KEEPHALVESWIDE
#include "passes/passes.h.inc"

namespace {

constexpr int kOpsetOfRounding = 13;  // The first whose Cast has bfloat16.

bool HoldsHalves(mlir::Value value) {
  const ValueType& type = graph::TypeOf(value);
  return type.kind == ValueType::Kind::kTensor && !type.is_optional && IsHalf(type.dtype);
}

bool CanWorkInFloat32(NodeOp node) {
  const bool is_cast = node.getDomain().empty() &&
                       llvm::is_contained({"Cast", "CastLike", "BitCast"}, node.getOpType());
  return !is_cast && node.getBodies().empty() && IsLowered(node);
}

// As opposed to moving elements, with which rounding commutes.
bool Computes(NodeOp node) {
  const OpDefinition& definition = *DefinitionOf(node);
  return !definition.keeps_half || definition.flops;
}

void SetSetting(NodeOp node, llvm::StringRef name, const Attribute& value) {
  mlir::NamedAttrList settings(node.getSettingsAttr());
  settings.set(name, graph::ToAttribute(node.getContext(), value));
  node.setSettingsAttr(settings.getDictionary(node.getContext()));
}

class HalfWidener {
 public:
  void Run(mlir::Block& block) {
    const std::vector<NodeOp> nodes(block.op_begin<NodeOp>(), block.op_end<NodeOp>());
    for (NodeOp node : llvm::reverse(nodes)) {
      if (llvm::none_of(node.getInputs(), HoldsHalves) || !CanWorkInFloat32(node)) continue;
      if (Computes(node) ||
          llvm::any_of(node.getOutputs(), [&](mlir::Value y) { return IsWanted(y); })) {
        takers_.insert(node);
      }
    }
    for (NodeOp node : nodes) {
      if (takers_.contains(node)) Widen(node);
    }
  }

 private:
  bool Takes(mlir::OpOperand& use) const {
    return takers_.contains(use.getOwner()) && RoleOf(use) != Role::kShapeOnly;
  }

  // Whether a node would gain from having `value` in float32.
  bool IsWanted(mlir::Value value) const {
    return HoldsHalves(value) &&
           llvm::any_of(value.getUses(), [&](mlir::OpOperand& use) { return Takes(use); });
  }

  // Shape and Size need no rounded copy.
  static bool IgnoresType(mlir::OpOperand& use) {
    auto user = mlir::dyn_cast<NodeOp>(use.getOwner());
    return user && CanWorkInFloat32(user) && RoleOf(use) == Role::kShapeOnly &&
           llvm::none_of(user.getOutputs(), HoldsHalves);
  }

  void Widen(NodeOp node) {
    const bool has_wide_input =
        llvm::any_of(node.getInputs(), [&](mlir::Value x) { return wide_.contains(x); });
    const bool has_wanted_output =
        llvm::any_of(node.getOutputs(), [&](mlir::Value y) { return IsWanted(y); });
    if (!has_wide_input && !(has_wanted_output && Computes(node))) return;
    std::vector<int64_t> round_to;
    for (mlir::OpResult output : node.getOutputs()) {
      const DType declared = graph::TypeOf(output).dtype;
      const bool stays_wide = IsWanted(output);
      round_to.push_back(HoldsHalves(output) && !stays_wide ? static_cast<int64_t>(declared) : 0);
      if (!stays_wide) continue;
      RoundForOtherUses(node, output);
      ValueType type = graph::TypeOf(output);
      type.dtype = DType::kF32;
      output.setType(graph::ToType(node.getContext(), type));
      wide_.insert(output);
    }
    SetSetting(node, kRoundOutputsTo, round_to);
  }

  // The rounded copy takes the value's name, which may be that of an output of the model.
  void RoundForOtherUses(NodeOp node, mlir::OpResult value) {
    std::vector<mlir::OpOperand*> others;
    for (mlir::OpOperand& use : value.getUses()) {
      if (!Takes(use) && !IgnoresType(use)) others.push_back(&use);
    }
    if (others.empty()) return;
    mlir::OpBuilder builder(node.getContext());
    builder.setInsertionPointAfter(node);
    auto cast = builder.create<NodeOp>(builder.getUnknownLoc(), mlir::TypeRange(value.getType()),
                                       mlir::ValueRange(value),
                                       llvm::ArrayRef<mlir::NamedAttribute>(), /*bodiesCount=*/0);
    const llvm::StringRef name = graph::NameOf(value);
    cast.setOpType("Cast");
    cast.setOpset(kOpsetOfRounding);
    cast.setNodeName((node.getNodeName() + "/round/" + name).str());
    cast.setOutputNamesAttr(builder.getStrArrayAttr({name}));
    SetSetting(cast, "to", static_cast<int64_t>(graph::TypeOf(value).dtype));
    for (mlir::OpOperand* use : others) use->set(cast.getResult(0));

    llvm::SmallVector<mlir::Attribute> names(node.getOutputNames().getValue());
    names[value.getResultNumber()] = builder.getStringAttr(name + "/float32");
    node.setOutputNamesAttr(builder.getArrayAttr(names));
  }

  llvm::DenseSet<mlir::Operation*> takers_;  // The nodes that gain from inputs in float32.
  llvm::DenseSet<mlir::Value> wide_;
};

struct KeepHalvesWide : impl::KeepHalvesWideBase<KeepHalvesWide> {
  void runOnOperation() override {
    for (mlir::Block* block : GraphsOf(getOperation())) HalfWidener().Run(*block);
  }
};

}  // namespace
}  // namespace clusterjit::passes
