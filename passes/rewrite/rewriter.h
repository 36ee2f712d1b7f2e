#ifndef CLUSTERJIT_PASSES_REWRITE_REWRITER_H_
#define CLUSTERJIT_PASSES_REWRITE_REWRITER_H_

#include <string>
#include <string_view>
#include <vector>

#include "frontend/ops/op_table.h"
#include "passes/rewrite/editable_graph.h"
#include "passes/rewrite/inference.h"
#include "passes/rewrite/operands.h"

namespace clusterjit::rewrite {

// A node of the default domain that is yet to be added.
struct NewOp {
  std::string type;
  std::vector<Variable*> inputs;
  Attributes attributes;
};

// What a pattern looks and edits with. It stands at one node, the root: new nodes go just before
// that, and matching stays within its graph, so that no work moves into a loop.
class Rewriter {
 public:
  Rewriter(EditableGraph& graph, Inference& inference, const OpTable& table, int opset)
      : graph_(graph), inference_(inference), table_(table), opset_(opset) {}

  EditableGraph& graph() const { return graph_; }
  Inference& inference() const { return inference_; }
  const OpTable& table() const { return table_; }
  int opset() const { return opset_; }

  void MoveTo(Op& root) { root_ = &root; }

  // The node that makes `var`, if it is in the root's graph. `var` may be null.
  Op* Producer(const Variable* var) const;
  Op* Producer(const Variable* var, std::string_view type) const;
  // The same, if only one node uses `var`: so replacing that node removes this one.
  Op* PrivateProducer(const Variable* var, std::string_view type) const;
  // The one node that uses `var`, if it is in the root's graph.
  Op* OnlyUser(const Variable* var, std::string_view type) const;

  Variable* Constant(std::string name, Tensor elements);
  Variable* IntsConstant(const Ints& values);
  // Gives `op` a list: as its next input from opset `input_since`, and before as an attribute.
  NewOp WithInts(NewOp op, int input_since, const std::string& attribute, const Ints& values);

  Variable* Add(NewOp op) { return Add(std::move(op), 1).out(); }
  Op& Add(NewOp op, size_t outputs);

  // These two remove the nodes that are no longer needed. They return true, for a pattern to pass
  // on. The first gives `old`'s name and outputs to a new node in its place.
  bool Replace(Op& old, NewOp op);
  bool Forward(Variable* value, Variable* replacement);
  // The same, with the nodes of `graph`. It takes the inputs of `old` that are present, and gives
  // the outputs that are.
  bool Inline(Op& old, Graph graph);

  // How much larger one fold may make the file.
  int64_t max_growth_bytes() const { return max_growth_bytes_; }
  // From now on, folds leave packed weights packed.
  void KeepWeightsPacked() { max_growth_bytes_ = 1 << 10; }

 private:
  EditableGraph& graph_;
  Inference& inference_;
  const OpTable& table_;
  const int opset_;
  Op* root_ = nullptr;
  int64_t max_growth_bytes_ = 1 << 20;
};

}  // namespace clusterjit::rewrite

#endif  // CLUSTERJIT_PASSES_REWRITE_REWRITER_H_
