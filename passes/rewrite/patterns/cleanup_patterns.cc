// Removes what is unused, repeated or never run.

#include <algorithm>
#include <bit>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/hash/hash.h"
#include "frontend/unread_fields.h"
#include "passes/rewrite/patterns/patterns.h"

namespace clusterjit::rewrite {
namespace {

// Weights that differ nearly always do so this early, which spares reading the rest.
constexpr size_t kHashedBytes = 256;

// Dead code elimination (DCE).
bool RemoveDeadNode(Rewriter& r, Op& op) {
  // A node without outputs can only be there for its effects.
  if (op.outputs.empty()) return false;
  r.graph().EraseIfUnused(op);
  return op.is_erased;
}

// Whether the export would have to put an Identity back, since a graph's output needs a node of
// that graph to itself.
bool NeedsOwnNode(const Rewriter& r, const Variable* value, const Variable* replacement) {
  return value->is_graph_output() &&
         (r.Producer(replacement) == nullptr || replacement->is_graph_output());
}

bool RemoveIdentity(Rewriter& r, Op& op) {
  return !NeedsOwnNode(r, op.out(), op.in(0)) && r.Forward(op.out(), op.in(0));
}

bool RemoveDropout(Rewriter& r, Op& op) {
  const bool trains = op.node.opset < kFirstNumpyOpset
                          ? op.Int("is_test", 0) == 0
                          : op.in(2) != nullptr && ScalarOf(op.in(2)) != 0.0;
  if (trains && ScalarOf(op.in(1)) != 0.0) return false;
  if (op.out(1) != nullptr && !op.out(1)->users.empty()) return false;
  return r.Forward(op.out(), op.in(0));
}

bool InlineConstantIf(Rewriter& r, Op& op) {
  const std::optional<double> condition = ScalarOf(op.in(0));
  if (!condition) return false;
  const auto taken = std::ranges::find(op.bodies, *condition != 0 ? "then_branch" : "else_branch",
                                       &Block::attribute);
  if (taken == op.bodies.end() || !(*taken)->inputs.empty() ||
      (*taken)->yield.inputs.size() != op.outputs.size()) {
    return false;
  }
  for (size_t i = 0; i < op.outputs.size(); ++i) {
    const Variable* result = (*taken)->yield.in(i);
    // A branch may give a plain value for an optional one.
    if (op.out(i) && op.out(i)->declared.is_optional != result->declared.is_optional) return false;
  }
  EditableGraph::Hoist(**taken, op);
  for (size_t i = 0; i < op.outputs.size(); ++i) {
    if (op.out(i) != nullptr) EditableGraph::ReplaceUses(op.out(i), (*taken)->yield.in(i));
  }
  r.graph().EraseIfUnused(op);
  return true;
}

std::string_view BytesOf(const Tensor& tensor) {
  return {tensor.data<char>(), static_cast<size_t>(tensor.bytes())};
}

bool SameTensor(const Tensor& a, const Tensor& b) {
  if (a.dtype() != b.dtype() || a.shape() != b.shape()) return false;
  if (a.data() == b.data()) return true;
  if (a.dtype() != DType::kString) return BytesOf(a) == BytesOf(b);
  return std::equal(a.data<std::string>(), a.data<std::string>() + a.size(), b.data<std::string>());
}

int64_t MergeConstants(Rewriter& r) {
  absl::flat_hash_map<size_t, std::vector<Variable*>> distinct;
  absl::flat_hash_set<const Variable*> seen;
  int64_t merged = 0;
  for (const Block* block : r.graph().Blocks()) {
    for (const Op* op : block->ops) {
      for (Variable* input : op->inputs) {
        if (input == nullptr || !input->is_constant() || !seen.insert(input).second) continue;
        const Tensor& tensor = input->constant;
        std::vector<Variable*>& alike = distinct[absl::HashOf(
            tensor.dtype(), tensor.shape(), BytesOf(tensor).substr(0, kHashedBytes))];
        const auto first = std::ranges::find_if(
            alike, [&](const Variable* other) { return SameTensor(other->constant, tensor); });
        if (first == alike.end()) {
          alike.push_back(input);
        } else {
          EditableGraph::ReplaceUses(input, *first);
          ++merged;
        }
      }
    }
  }
  return merged;
}

// Floats are compared by their bits, so that 0 differs from -0.
struct SameValue {
  bool operator()(float a, float b) const {
    return std::bit_cast<uint32_t>(a) == std::bit_cast<uint32_t>(b);
  }
  bool operator()(const std::vector<float>& a, const std::vector<float>& b) const {
    return std::ranges::equal(a, b, *this);
  }
  bool operator()(const Tensor& a, const Tensor& b) const { return SameTensor(a, b); }
  bool operator()(const ValueType&, const ValueType&) const { return false; }
  template <typename T>
  bool operator()(const T& a, const T& b) const {
    return a == b;
  }
};

bool HasAttributesOf(const Op& a, const Op& b) {
  return std::ranges::all_of(b.node.attributes, [&](const auto& attribute) {
    if (attribute.first == kUnreadFields) return true;
    const auto found = a.node.attributes.find(attribute.first);
    if (found == a.node.attributes.end()) return false;
    return std::visit(
        [&]<typename T>(const T& value) {
          const T* other = std::get_if<T>(&found->second);
          return other != nullptr && SameValue()(value, *other);
        },
        attribute.second);
  });
}

// Which outputs are present can change what the others mean, so those must match too.
bool SameWork(const Op& a, const Op& b) {
  return a.node.op == b.node.op && a.node.domain == b.node.domain && a.inputs == b.inputs &&
         a.node.outputs == b.node.outputs && HasAttributesOf(a, b) && HasAttributesOf(b, a);
}

bool MergeInto(Rewriter& r, Op& op, const Op& first) {
  for (size_t i = 0; i < op.outputs.size(); ++i) {
    if (op.out(i) != nullptr && NeedsOwnNode(r, op.out(i), first.out(i))) return false;
  }
  for (size_t i = 0; i < op.outputs.size(); ++i) {
    if (op.out(i) != nullptr) EditableGraph::ReplaceUses(op.out(i), first.out(i));
  }
  r.graph().EraseIfUnused(op);
  return true;
}

// Common subexpression elimination (CSE).
int64_t MergeCommonNodes(Rewriter& r) {
  int64_t merged = 0;
  for (const Block* block : r.graph().Blocks()) {
    absl::flat_hash_map<size_t, std::vector<const Op*>> distinct;
    for (Op* op : std::vector(block->ops.begin(), block->ops.end())) {
      // An unknown op, or one in a body, may be random.
      const OpDefinition* definition = r.table().Find(op->node);
      if (definition == nullptr || definition->is_random || !op->bodies.empty()) continue;
      std::vector<const Op*>& alike = distinct[absl::HashOf(op->node.op, op->inputs)];
      const auto first =
          std::ranges::find_if(alike, [&](const Op* other) { return SameWork(*other, *op); });
      r.MoveTo(*op);
      if (first == alike.end()) {
        alike.push_back(op);
      } else if (MergeInto(r, *op, **first)) {
        ++merged;
      }
    }
  }
  return merged;
}

}  // namespace

void AddCleanupPatterns(Patterns& patterns) {
  patterns.insert(
      patterns.end(),
      {{"remove-dead-nodes", "Removes nodes that no output needs", 1, {}, RemoveDeadNode},
       {"remove-identities", "Removes Identity", 1, {"Identity"}, RemoveIdentity},
       {"remove-dropout",
        "Removes a Dropout that does not train, if its mask is unused",
        1,
        {"Dropout"},
        RemoveDropout},
       {"constant-if",
        "Replaces an If by the branch that it always takes",
        1,
        {"If"},
        InlineConstantIf},
       {.name = "merge-constants",
        .summary = "Merges constants that have the same type, shape and bits",
        .first_opset = 1,
        .sweep = MergeConstants},
       {.name = "merge-common-nodes",
        .summary = "Merges nodes that have the same op, attributes and inputs",
        .first_opset = 1,
        .sweep = MergeCommonNodes}});
}

}  // namespace clusterjit::rewrite
