#include <algorithm>
#include <optional>
#include <vector>

#include "frontend/lower.h"
#include "ir/evaluator.h"
#include "ir/graph_dialect/conversion.h"
#include "ir/graph_utilities/value_types.h"
#include "passes/passes.h"
#include "passes/queries.h"
#include "passes/shape_flow.h"

namespace clusterjit::passes {

#define GEN_PASS_DEF_FOLDCONSTANTS
#include "passes/passes.h.inc"

namespace {

// Bounds the work of a node whose inputs and outputs are small but whose inner steps are not.
constexpr int64_t kMaxStepElements = 1 << 16;

bool IsKnown(mlir::OpOperand& use) {
  if (graph::IsOmitted(use.get()) || use.get().getDefiningOp<graph::LiteralOp>()) return true;
  return mlir::cast<NodeOp>(use.getOwner()).getStaticInputs() && RoleOf(use) == Role::kShapeOnly &&
         FixedExtents(graph::TypeOf(use.get()));
}

bool HasAtMost(const prim::Type& type, int64_t elements) {
  return IsStatic(type.shape) &&
         CountElements(Evaluate(type.shape)).value_or(INT64_MAX) <= elements;
}

// The elements of the outputs that are present. Null if one would be too large, or if the node
// fails, which a run reports if it gets that far.
std::optional<std::vector<Tensor>> EvaluateNode(NodeOp node, const ShapeFlow& flow) {
  ShapeEnv env;
  Builder builder(env);
  std::vector<Value> inputs;
  std::vector<Tensor> unread_arguments;
  for (mlir::Value input : node.getInputs()) {
    const ValueType& type = graph::TypeOf(input);
    if (graph::IsOmitted(input)) {
      inputs.emplace_back();
    } else if (input.getDefiningOp<graph::LiteralOp>()) {
      inputs.push_back(builder.Constant(graph::ElementsOf(input)));
    } else {
      const Extents extents = FixedExtents(type).value_or(Extents());
      inputs.push_back(builder.Parameter({{type.dtype, ToShape(extents)}}));
      unread_arguments.push_back(Tensor::Borrow(type.dtype, extents, nullptr));
    }
  }
  const absl::StatusOr<LoweredNode> lowered =
      LowerNode(*DefinitionOf(node), graph::DetachedNode(node), builder, std::move(inputs));
  if (!lowered.ok()) return std::nullopt;

  std::vector<Value> results;
  for (const auto [output, value] : llvm::zip_equal(node.getOutputs(), lowered->outputs)) {
    if (graph::IsOmitted(output)) continue;
    // A larger result would be a weight, which costs more than computing it within a kernel.
    const int64_t most = flow.IsReadByLowering(output) ? kMaxShapeElements : kMaxLiteralElements;
    if (!HasAtMost(value.type(), most)) return std::nullopt;
    results.push_back(value);
  }
  const absl::StatusOr<prim::Program> program = builder.Finish(results);
  const auto is_cheap = [](const prim::Instruction& step) {
    return step.op != prim::Op::kParameter && HasAtMost(step.type, kMaxStepElements);
  };
  if (!program.ok() || !std::ranges::all_of(program->instructions, is_cheap)) return std::nullopt;
  absl::StatusOr<std::vector<Tensor>> elements = Evaluate(*program, unread_arguments);
  return elements.ok() ? std::optional(*std::move(elements)) : std::nullopt;
}

// A model that was read from text has weights whose elements are not in the table. New constants
// must not take their numbers.
void ReserveWeightNumbers(ModelOp model) {
  constexpr uint64_t kMostReserved = 1 << 20;
  std::vector<Tensor>& weights = mlir::cast<graph::GraphDialect>(model->getDialect())->weights;
  model.walk([&](graph::WeightOp weight) {
    const uint64_t number = weight.getNumber();
    if (number >= weights.size() && number < kMostReserved) weights.resize(number + 1);
  });
}

struct FoldConstants : impl::FoldConstantsBase<FoldConstants> {
  void runOnOperation() override {
    ReserveWeightNumbers(getOperation());
    const ShapeFlow flow(getOperation());
    // Erased last, so that no new value takes the address of one that `flow` knows.
    std::vector<NodeOp> folded;
    getOperation().walk([&](NodeOp node) {
      if (!node.getBodies().empty() || !llvm::all_of(node->getOpOperands(), IsKnown)) return;
      if (!IsLowered(node) || DefinitionOf(node)->is_random) return;
      const std::optional<std::vector<Tensor>> results = EvaluateNode(node, flow);
      if (!results) return;
      mlir::OpBuilder builder(node);
      auto result = results->begin();
      for (mlir::Value output : node.getOutputs()) {
        if (graph::IsOmitted(output)) continue;
        output.replaceAllUsesWith(graph::CreateConstant(builder, graph::NameOf(output), *result++));
      }
      folded.push_back(node);
    });
    for (NodeOp node : folded) node.erase();
  }
};

}  // namespace
}  // namespace clusterjit::passes
