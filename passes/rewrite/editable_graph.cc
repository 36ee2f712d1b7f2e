#include "passes/rewrite/editable_graph.h"

#include <algorithm>
#include <map>

#include "absl/container/flat_hash_map.h"
#include "absl/log/check.h"
#include "ir/graph_utilities/open_graph.h"
#include "ir/graph_utilities/value_types.h"

namespace clusterjit::rewrite {
namespace {

template <typename T>
T AttributeOr(const Node& node, std::string_view name, T fallback) {
  const auto found = node.attributes.find(name);
  const T* value = found == node.attributes.end() ? nullptr : std::get_if<T>(&found->second);
  return value != nullptr ? *value : fallback;
}

std::vector<ValueId> Presence(const std::vector<Variable*>& vars) {
  std::vector<ValueId> ids;
  for (const Variable* var : vars) ids.push_back(var == nullptr ? kNoValue : 0);
  return ids;
}

void Use(Op& user, std::vector<Variable*> inputs) {
  user.inputs = std::move(inputs);
  for (Variable* input : user.inputs) {
    if (input != nullptr) input->users.push_back(&user);
  }
}

void Release(Op& user, std::vector<Op*>& orphans) {
  for (Variable* input : user.inputs) {
    if (input == nullptr) continue;
    *std::ranges::find(input->users, &user) = input->users.back();
    input->users.pop_back();
    if (input->users.empty() && input->producer != nullptr) orphans.push_back(input->producer);
  }
}

class GraphWriter {
 public:
  Graph Run(const Block& main) {
    Write(main, top_);
    return std::move(top_.graph);
  }

 private:
  void Write(const Block& block, OpenGraph& target) {
    target.graph.name = block.name;
    for (const Variable* input : block.inputs) target.graph.inputs.push_back(Define(input, target));
    for (const Op* op : block.ops) {
      Node node = op->node;
      std::ranges::transform(op->inputs, node.inputs.begin(),
                             [&](const Variable* input) { return Find(input, target); });
      std::map<std::string, OpenGraph> bodies;
      for (const Block* body : op->bodies) Write(*body, bodies[body->attribute] = {&target});
      CloseBodies(bodies, node);
      std::ranges::transform(op->outputs, node.outputs.begin(),
                             [&](const Variable* output) { return Define(output, target); });
      target.graph.nodes.push_back(std::move(node));
    }
    for (const Variable* output : block.yield.inputs) {
      target.graph.outputs.push_back(Find(output, target));
    }
  }

  ValueId Define(const Variable* var, OpenGraph& target) {
    if (var == nullptr) return kNoValue;
    ValueType type = var->declared;
    if (var->dtype() != DType::kUnknown) {
      FillIn(type, {.kind = ValueType::Kind::kTensor, .dtype = var->dtype()});
    }
    const ValueId id = target.Add({var->name, std::move(type), var->default_value});
    homes_[var] = {&target, id};
    return id;
  }

  ValueId Find(const Variable* var, OpenGraph& target) {
    if (var == nullptr) return kNoValue;
    if (var->is_constant() && !homes_.contains(var)) {
      homes_[var] = {&top_, top_.AddConstant(var->name, var->constant)};
    }
    const auto home = homes_.find(var);
    CHECK(home != homes_.end()) << "'" << var->name << "' is used before it is defined";
    return target.Take(*home->second.first, home->second.second);
  }

  OpenGraph top_;
  absl::flat_hash_map<const Variable*, std::pair<OpenGraph*, ValueId>> homes_;
};

}  // namespace

bool Variable::is_graph_output() const {
  return std::ranges::any_of(users, [](const Op* user) { return user == &user->block->yield; });
}

bool Op::IsAnyOf(std::initializer_list<std::string_view> types) const {
  return std::ranges::any_of(types, [&](std::string_view type) { return Is(type); });
}

int64_t Op::Int(std::string_view name, int64_t fallback) const {
  return AttributeOr(node, name, fallback);
}

float Op::Float(std::string_view name, float fallback) const {
  return AttributeOr(node, name, fallback);
}

std::string Op::String(std::string_view name, std::string_view fallback) const {
  return AttributeOr(node, name, std::string(fallback));
}

Ints Op::IntList(std::string_view name, Ints fallback) const {
  return AttributeOr(node, name, std::move(fallback));
}

EditableGraph::EditableGraph(const Graph& graph) { Read(graph, {}); }

Block& EditableGraph::Read(const Graph& graph, const std::vector<Variable*>& captures) {
  Block& block = blocks_.emplace_back();
  block.name = graph.name;
  block.yield.block = &block;
  std::vector<Variable*> vars(graph.values.size());
  const auto look_up = [&](const std::vector<ValueId>& ids) {
    std::vector<Variable*> found;
    for (const ValueId id : ids) {
      if (id != kNoValue && vars[id] == nullptr) {
        vars[id] = AddVar(graph.values[id].name);
        vars[id]->declared = graph.values[id].type;
        vars[id]->constant = graph.values[id].constant;
      }
      found.push_back(id == kNoValue ? nullptr : vars[id]);
    }
    return found;
  };
  const size_t declared = graph.inputs.size() - captures.size();
  for (size_t i = 0; i < captures.size(); ++i) vars[graph.inputs[declared + i]] = captures[i];
  block.inputs = look_up({graph.inputs.begin(), graph.inputs.begin() + declared});
  for (Variable* input : block.inputs) input->default_value = std::exchange(input->constant, {});

  for (const Node& node : graph.nodes) {
    Op& op = Place(block, block.ops.end(), node, look_up(node.inputs), look_up(node.outputs));
    for (const Body& body : node.bodies) {
      op.bodies.push_back(&Read(*body.graph, look_up(node.captures)));
      op.bodies.back()->attribute = body.attribute;
    }
  }
  Use(block.yield, look_up(graph.outputs));
  return block;
}

Graph EditableGraph::ToGraph() const { return GraphWriter().Run(blocks_.front()); }

std::vector<Block*> EditableGraph::Blocks() {
  std::vector<Block*> blocks = {&main()};
  for (size_t i = 0; i < blocks.size(); ++i) {
    for (const Op* op : blocks[i]->ops) {
      blocks.insert(blocks.end(), op->bodies.begin(), op->bodies.end());
    }
  }
  return blocks;
}

Variable* EditableGraph::AddVar(std::string name) {
  return &vars_.emplace_back(Variable{std::move(name)});
}

Op& EditableGraph::Place(Block& block, std::list<Op*>::iterator before, Node node,
                         std::vector<Variable*> inputs, std::vector<Variable*> outputs) {
  node.inputs = Presence(inputs);
  node.outputs = Presence(outputs);
  node.bodies.clear();
  node.captures.clear();
  Op& op = ops_.emplace_back(Op{.node = std::move(node), .outputs = std::move(outputs)});
  op.block = &block;
  op.position = block.ops.insert(before, &op);
  Use(op, std::move(inputs));
  for (Variable* output : op.outputs) {
    if (output != nullptr) output->producer = &op;
  }
  return op;
}

Op& EditableGraph::Insert(Op& before, Node node, std::vector<Variable*> inputs,
                          std::vector<Variable*> outputs) {
  CHECK(!before.is_erased);
  ++tally_.added;
  return Place(*before.block, before.position, std::move(node), std::move(inputs),
               std::move(outputs));
}

std::vector<Variable*> EditableGraph::Splice(Op& before, const Graph& graph,
                                             const std::vector<Variable*>& inputs) {
  const size_t old_ops = ops_.size();
  Block& block = Read(graph, inputs);
  tally_.added += ops_.size() - old_ops;
  Hoist(block, before);
  std::vector<Op*> unused;
  Release(block.yield, unused);
  return std::exchange(block.yield.inputs, {});
}

void EditableGraph::Hoist(Block& body, Op& before) {
  for (Op* op : body.ops) op->block = before.block;
  before.block->ops.splice(before.position, body.ops);
}

void EditableGraph::ReplaceUses(Variable* value, Variable* replacement) {
  for (Op* user : std::exchange(value->users, {})) {
    *std::ranges::find(user->inputs, value) = replacement;
    replacement->users.push_back(user);
  }
}

void EditableGraph::EraseIfUnused(Op& op) {
  const auto is_used = [](const Variable* output) { return output && !output->users.empty(); };
  std::vector<Op*> orphans = {&op};
  while (!orphans.empty()) {
    Op* next = orphans.back();
    orphans.pop_back();
    if (!next->is_erased && std::ranges::none_of(next->outputs, is_used)) Erase(*next, orphans);
  }
}

void EditableGraph::Erase(Op& op, std::vector<Op*>& orphans) {
  for (Block* body : op.bodies) {
    Release(body->yield, orphans);
    body->yield.inputs.clear();
    while (!body->ops.empty()) Erase(*body->ops.back(), orphans);
  }
  Release(op, orphans);
  op.block->ops.erase(op.position);
  op.is_erased = true;
  tally_.removed.push_back(op.node.name);
}

}  // namespace clusterjit::rewrite
