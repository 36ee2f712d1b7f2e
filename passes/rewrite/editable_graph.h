#ifndef CLUSTERJIT_PASSES_REWRITE_EDITABLE_GRAPH_H_
#define CLUSTERJIT_PASSES_REWRITE_EDITABLE_GRAPH_H_

#include <cstdint>
#include <deque>
#include <list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "ir/dim.h"
#include "ir/graph.h"

// A graph that knows each value's users. Bodies refer to outer values directly, and constants
// belong to no graph.
namespace clusterjit::rewrite {

struct Block;
struct Op;

using Ints = std::vector<int64_t>;

// What holds for a tensor in every run that succeeds. Unlike a ValueType, it is not advice.
struct Facts {
  DType dtype = DType::kUnknown;
  std::optional<Shape> shape;
  std::optional<Shape> elements;  // Of a small tensor of integers or bools.
};

struct Variable {
  std::string name;
  ValueType declared;
  Tensor constant;
  Tensor default_value;  // Of a model's input. A run may override it, so it is no constant.
  Op* producer = nullptr;
  std::vector<Op*> users;  // One for each use.
  Facts facts;

  bool is_constant() const { return constant.present(); }
  bool is_graph_output() const;
  DType dtype() const { return facts.dtype; }
  // -1 if unknown. The next two need a known rank.
  int rank() const { return facts.shape ? static_cast<int>(facts.shape->size()) : -1; }
  const Shape& shape() const { return *facts.shape; }
  const Dim& dim(int64_t axis) const { return shape()[axis < 0 ? axis + rank() : axis]; }
};

// A node. Omitted inputs and outputs are null.
struct Op {
  Node node;  // Its inputs and outputs only say which are present, and it has no bodies.
  std::vector<Variable*> inputs;
  std::vector<Variable*> outputs;
  std::vector<Block*> bodies;
  Block* block = nullptr;
  std::list<Op*>::iterator position;
  bool is_erased = false;
  bool failed_to_fold = false;
  std::string kept_because;  // Why a pattern that was asked to replace it could not.

  // Whether it is this op of the default domain.
  bool Is(std::string_view type) const { return node.op == type && node.domain.empty(); }
  bool IsAnyOf(std::initializer_list<std::string_view> types) const;
  Variable* in(size_t i) const { return i < inputs.size() ? inputs[i] : nullptr; }
  Variable* out(size_t i = 0) const { return i < outputs.size() ? outputs[i] : nullptr; }

  bool Has(std::string_view name) const { return node.attributes.contains(name); }
  int64_t Int(std::string_view name, int64_t fallback) const;
  float Float(std::string_view name, float fallback) const;
  std::string String(std::string_view name, std::string_view fallback) const;
  Ints IntList(std::string_view name, Ints fallback = {}) const;
};

// The main graph, or a body.
struct Block {
  std::string attribute;
  std::string name;
  std::vector<Variable*> inputs;
  std::list<Op*> ops;  // Producers first.
  Op yield;            // Uses the outputs. It has no op type, and is not in `ops`.
};

// The nodes that edits have added and removed.
struct Tally {
  int64_t added = 0;
  std::vector<std::string> removed;
};

class EditableGraph {
 public:
  explicit EditableGraph(const Graph& graph);
  EditableGraph(const EditableGraph&) = delete;
  EditableGraph& operator=(const EditableGraph&) = delete;

  Graph ToGraph() const;

  Block& main() { return blocks_.front(); }
  // The main graph, then the bodies that remain.
  std::vector<Block*> Blocks();

  // Values and ops stay valid for the graph's life, erased or not.
  Variable* AddVar(std::string name);
  Op& Insert(Op& before, Node node, std::vector<Variable*> inputs, std::vector<Variable*> outputs);
  // Inserts the nodes of `graph`, working on `inputs`, and returns its outputs.
  std::vector<Variable*> Splice(Op& before, const Graph& graph,
                                const std::vector<Variable*>& inputs);
  // Moves the ops of `body` out, to just before `before`.
  static void Hoist(Block& body, Op& before);
  static void ReplaceUses(Variable* value, Variable* replacement);
  // Erases `op` if nothing uses its outputs, and then whatever only it needed.
  void EraseIfUnused(Op& op);

  Tally TakeTally() { return std::exchange(tally_, {}); }

 private:
  Block& Read(const Graph& graph, const std::vector<Variable*>& captures);
  Op& Place(Block& block, std::list<Op*>::iterator before, Node node, std::vector<Variable*> inputs,
            std::vector<Variable*> outputs);
  void Erase(Op& op, std::vector<Op*>& orphans);

  std::deque<Variable> vars_;
  std::deque<Op> ops_;
  std::deque<Block> blocks_;
  Tally tally_;
};

}  // namespace clusterjit::rewrite

#endif  // CLUSTERJIT_PASSES_REWRITE_EDITABLE_GRAPH_H_
