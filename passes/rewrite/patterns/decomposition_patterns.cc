// Einsum and ONNX Runtime's own ops, as the ops that every runtime has.

#include "frontend/einsum/decompose.h"
#include "frontend/schemas.h"
#include "passes/rewrite/patterns/patterns.h"
#include "passes/rewrite/spell_out.h"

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
  absl::StatusOr<Graph> graph = DecomposeEinsum(op.node, types);
  return graph.ok() && r.Inline(op, *std::move(graph));
}

bool IsContrib(const Rewriter& r, const Op& op) {
  if (!op.node.domain.empty()) return op.node.domain.starts_with(kMicrosoftDomain);
  const std::optional<SchemaSummary> schema = SummarizeSchema(op.node, r.table().Find(op.node));
  return schema && !schema->is_standard;
}

int64_t DecomposeContrib(Rewriter& r) {
  int64_t decomposed = 0;
  for (const Block* block : r.graph().Blocks()) {
    for (Op* op : std::vector(block->ops.begin(), block->ops.end())) {
      if (op->is_erased) continue;
      // What one node's lowering proves of its results lets the next be lowered.
      if (decomposed > 0) r.inference().Infer(*op);
      if (!IsContrib(r, *op)) continue;
      const absl::Status status = SpellOut(r, *op);
      op->kept_because = status.message();
      decomposed += status.ok() ? 1 : 0;
    }
  }
  if (decomposed > 0) r.KeepWeightsPacked();
  return decomposed;
}

}  // namespace

void AddDecompositionPatterns(Patterns& patterns) {
  patterns.push_back({.name = "decompose-einsum",
                      .summary = "Spells out Einsum as MatMul, Transpose and other plain ops",
                      .first_opset = 12,
                      .roots = {"Einsum"},
                      .apply = Decompose,
                      .waits = true,
                      .is_default = false});
  patterns.push_back({.name = "decompose-contrib",
                      .summary = "Spells out ONNX Runtime's own ops as standard ones",
                      .first_opset = 1,
                      .sweep = DecomposeContrib,
                      .waits = true,
                      .is_default = false});
}

}  // namespace clusterjit::rewrite
