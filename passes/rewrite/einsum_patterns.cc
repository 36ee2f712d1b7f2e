// Einsum as the ops that every runtime has.

#include "frontend/einsum/decompose.h"
#include "passes/rewrite/patterns.h"

namespace clusterjit::rewrite {
namespace {

// Extents that are provably equal share a name.
ValueType ProvenType(const Variable* var) {
  ValueType type{.kind = ValueType::Kind::kTensor, .dtype = var->dtype()};
  if (var->rank() < 0) return type;
  type.shape.emplace();
  for (const Dim& dim : var->shape()) {
    type.shape->push_back(dim.is_constant() ? DeclaredDim{dim.constant()}
                                            : DeclaredDim{.name = dim.ToString()});
  }
  return type;
}

bool Decompose(Rewriter& r, Op& op) {
  std::vector<ValueType> types;
  for (const Variable* input : op.inputs) types.push_back(ProvenType(input));
  const absl::StatusOr<Graph> graph = DecomposeEinsum(op.node, types);
  if (!graph.ok()) return false;
  std::vector<Variable*> vars(graph->values.size());
  for (size_t i = 0; i < op.inputs.size(); ++i) vars[graph->inputs[i]] = op.in(i);
  const auto look_up = [&](ValueId id) {
    if (id == kNoValue) return static_cast<Variable*>(nullptr);
    const ValueInfo& value = graph->values[id];
    if (vars[id] == nullptr) vars[id] = r.Constant(op.node.name + "/" + value.name, value.constant);
    return vars[id];
  };
  for (const Node& node : graph->nodes) {
    NewOp step{node.op, {}, node.attributes};
    for (const ValueId id : node.inputs) step.inputs.push_back(look_up(id));
    const Op& added = r.Add(std::move(step), node.outputs.size());
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i] != kNoValue) vars[node.outputs[i]] = added.out(i);
    }
  }
  return r.Forward(op.out(), look_up(graph->outputs[0]));
}

}  // namespace

void AddEinsumPatterns(Patterns& patterns) {
  patterns.push_back({.name = "decompose-einsum",
                      .summary = "Spells out Einsum as MatMul, Transpose and other plain ops",
                      .first_opset = 12,
                      .roots = {"Einsum"},
                      .apply = Decompose,
                      .waits = true,
                      .is_default = false});
}

}  // namespace clusterjit::rewrite
