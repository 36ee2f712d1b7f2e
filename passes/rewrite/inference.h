#ifndef CLUSTERJIT_PASSES_REWRITE_INFERENCE_H_
#define CLUSTERJIT_PASSES_REWRITE_INFERENCE_H_

#include <optional>

#include "frontend/ops/op_table.h"
#include "passes/rewrite/editable_graph.h"
#include "passes/rewrite/symbols.h"

namespace clusterjit::rewrite {

// Larger tensors are not followed element by element.
inline constexpr int64_t kMaxFollowedElements = 64;
// Lowering reads no larger constant for the sake of a shape.
inline constexpr int64_t kMaxReadElements = 4096;

// Without shapes.
std::vector<ValueType> TypesOf(const std::vector<Variable*>& vars);
// Whether `definition`, which may be null, builds `op` from primitives.
bool IsLowered(const OpDefinition* definition, const Op& op);

// Works out Facts.
//
// Lowering answers an open question about extents with a guess, which costs the compiler at most
// a recompile but would make an exported model wrong. So the ops that ask such questions have
// rules of their own here, and the op table serves for the rest.
class Inference {
 public:
  // With `trust_dim_names`, dimensions of the model's inputs that share a name are equal.
  Inference(const OpTable& table, bool trust_dim_names)
      : table_(table), trust_dim_names_(trust_dim_names) {}

  void InferAll(Block& main);
  // Sets the facts of the op's outputs, and of all within its bodies.
  void Infer(Op& op);
  static void InferConstant(Variable& constant);

  Symbols& symbols() { return symbols_; }

 private:
  void InferBody(Block& block);
  Facts FromDeclaration(const ValueType& type);
  void InferByLowering(Op& op);
  void InferFromBodies(Op& op);

  const OpTable& table_;
  const bool trust_dim_names_;
  Symbols symbols_;
};

// The rules. The first gives the shape of the op's only output, if the op `HasShapeRule`; the
// second gives its elements, once it has a fixed shape.
bool HasShapeRule(const Op& op);
std::optional<Shape> ShapeByRule(const Op& op, Symbols& symbols);
std::optional<Shape> ElementsByRule(const Op& op, Symbols& symbols);

}  // namespace clusterjit::rewrite

#endif  // CLUSTERJIT_PASSES_REWRITE_INFERENCE_H_
