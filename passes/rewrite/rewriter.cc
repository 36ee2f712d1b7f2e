#include "passes/rewrite/rewriter.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "frontend/unread_fields.h"
#include "ir/graph_utilities/value_types.h"

namespace clusterjit::rewrite {
namespace {

bool HasOneUser(const Variable* var) {
  return !var->users.empty() &&
         std::ranges::all_of(var->users, [&](const Op* user) { return user == var->users[0]; });
}

}  // namespace

Op* Rewriter::Producer(const Variable* var) const {
  Op* op = var != nullptr ? var->producer : nullptr;
  return op != nullptr && op->block == root_->block ? op : nullptr;
}

Op* Rewriter::Producer(const Variable* var, std::string_view type) const {
  Op* op = Producer(var);
  return op != nullptr && op->Is(type) ? op : nullptr;
}

Op* Rewriter::PrivateProducer(const Variable* var, std::string_view type) const {
  Op* op = Producer(var, type);
  return op != nullptr && HasOneUser(var) ? op : nullptr;
}

Op* Rewriter::OnlyUser(const Variable* var, std::string_view type) const {
  if (var->users.size() != 1) return nullptr;
  Op* user = var->users[0];
  return user->block == root_->block && user->Is(type) ? user : nullptr;
}

Variable* Rewriter::Constant(std::string name, Tensor elements) {
  Variable* constant = graph_.AddVar(std::move(name));
  constant->declared = ValueTypeOf(elements);
  constant->constant = std::move(elements);
  Inference::InferConstant(*constant);
  return constant;
}

Variable* Rewriter::IntsConstant(const Ints& values) {
  return Constant(root_->node.name + "/ints", Tensor::Of<int64_t>({std::ssize(values)}, values));
}

NewOp Rewriter::WithInts(NewOp op, int input_since, const std::string& attribute,
                         const Ints& values) {
  if (opset_ >= input_since) {
    op.inputs.push_back(IntsConstant(values));
  } else {
    op.attributes[attribute] = values;
  }
  return op;
}

Op& Rewriter::Add(NewOp op, size_t outputs) {
  const std::string name = absl::StrCat(root_->node.name, "/", op.type);
  std::vector<Variable*> vars;
  for (size_t i = 0; i < outputs; ++i) {
    vars.push_back(graph_.AddVar(absl::StrCat(name, "_output_", i)));
  }
  Op& added = graph_.Insert(
      *root_,
      {.op = op.type, .opset = opset_, .name = name, .attributes = std::move(op.attributes)},
      std::move(op.inputs), std::move(vars));
  inference_.Infer(added);
  return added;
}

bool Rewriter::Replace(Op& old, NewOp op) {
  if (const auto notes = old.node.attributes.find(kUnreadFields);
      notes != old.node.attributes.end()) {
    op.attributes.insert(*notes);
  }
  graph_.Insert(old,
                {.op = op.type,
                 .opset = opset_,
                 .name = old.node.name,
                 .attributes = std::move(op.attributes)},
                std::move(op.inputs), std::exchange(old.outputs, {}));
  graph_.EraseIfUnused(old);
  return true;
}

bool Rewriter::Forward(Variable* value, Variable* replacement) {
  EditableGraph::ReplaceUses(value, replacement);
  if (value->producer != nullptr) graph_.EraseIfUnused(*value->producer);
  return true;
}

bool Rewriter::Inline(Op& old, Graph graph) {
  for (Node& node : graph.nodes) node.name = absl::StrCat(old.node.name, "/", node.name);
  for (ValueInfo& value : graph.values) value.name = absl::StrCat(old.node.name, "/", value.name);
  std::vector<Variable*> inputs = old.inputs, outputs = old.outputs;
  std::erase(inputs, nullptr);
  std::erase(outputs, nullptr);
  const std::vector<Variable*> results = graph_.Splice(old, graph, inputs);
  for (auto added = std::prev(old.position, std::ssize(graph.nodes)); *added != &old; ++added) {
    inference_.Infer(**added);
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    Variable* result = results[i];
    if (result->is_constant()) {
      Inference::InferConstant(*result);
    } else if (std::ranges::count(inputs, result) == 0) {
      result->name = outputs[i]->name;
      result->declared = outputs[i]->declared;
      if (outputs[i]->facts.shape && !result->facts.elements) result->facts = outputs[i]->facts;
    }
    EditableGraph::ReplaceUses(outputs[i], result);
  }
  graph_.EraseIfUnused(old);
  return true;
}

}  // namespace clusterjit::rewrite
