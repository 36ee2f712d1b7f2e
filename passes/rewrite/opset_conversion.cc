#include "passes/rewrite/opset_conversion.h"

#include <algorithm>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "frontend/schemas.h"
#include "passes/rewrite/opset_changes.h"
#include "passes/rewrite/spell_out.h"

namespace clusterjit {
namespace rewrite {
namespace {

// From here on, ONNX Runtime refuses the experimental ops that it keeps for older opsets.
constexpr int kFirstOpsetWithoutExperiments = 10;

template <typename T>
bool BothHold(const Attribute& a, const Attribute& b) {
  return std::holds_alternative<T>(a) && std::holds_alternative<T>(b) &&
         std::get<T>(a) == std::get<T>(b);
}

// Whether the attribute says no more than its absence would.
bool IsIdle(const std::string& name, const Attribute& value, const SchemaSummary& schema) {
  if (name == "consumed_inputs") return true;
  if (const Ints* steps = std::get_if<Ints>(&value); steps != nullptr && name == "dilations") {
    return std::ranges::count(*steps, 1) == std::ssize(*steps);
  }
  const auto formal = schema.attributes.find(name);
  if (formal == schema.attributes.end() || !formal->second) return false;
  const Attribute& fallback = *formal->second;
  return BothHold<int64_t>(value, fallback) || BothHold<float>(value, fallback) ||
         BothHold<std::string>(value, fallback);
}

absl::Status ApplyChanges(const std::vector<OpsetChange>& changes, Conversion& c) {
  const int from = c.op.node.opset, to = c.r.opset();
  for (size_t i = 0; i < changes.size() && !c.op.is_erased; ++i) {
    const OpsetChange& change = changes[from < to ? i : changes.size() - 1 - i];
    const OpsetChange::Rule rule = from < to ? change.up : change.down;
    if (rule != nullptr && (from < change.opset) != (to < change.opset) &&
        std::ranges::count(change.ops, c.op.node.op) > 0) {
      ABSL_RETURN_IF_ERROR(rule(c));
    }
  }
  return absl::OkStatus();
}

// Leaves the node as it is if it fails.
absl::Status Translate(const std::vector<OpsetChange>& changes, const SchemaSummary& old_schema,
                       Rewriter& r, Op& op) {
  Conversion c{r, op, {op.node.op, op.inputs, op.node.attributes}};
  ABSL_RETURN_IF_ERROR(ApplyChanges(changes, c));
  if (op.is_erased) return absl::OkStatus();

  NewOp& form = c.form;
  while (op.bodies.empty() && !form.inputs.empty() && !form.inputs.back()) form.inputs.pop_back();
  Node node{.op = form.type, .opset = r.opset(), .outputs = op.node.outputs};
  for (const Variable* input : form.inputs) node.inputs.push_back(input ? 0 : kNoValue);
  const OpDefinition* definition = r.table().Find(node);
  const std::optional<SchemaSummary> schema = SummarizeSchema(node, definition);
  std::erase_if(form.attributes, [&](const auto& attribute) {
    return schema && !schema->attributes.contains(attribute.first) &&
           IsIdle(attribute.first, attribute.second, old_schema);
  });
  node.attributes = form.attributes;
  const bool goes_up = op.node.opset < r.opset();
  if (!goes_up || !schema || schema->identity != old_schema.identity) {
    const std::vector<ValueType> outputs = TypesOf(op.outputs);
    const absl::Status valid = CheckStandardNode(node, definition, TypesOf(form.inputs), outputs);
    // A node that bends the specification may go on doing so.
    const auto was_no_better = [&] {
      return valid ==
             CheckStandardNode(op.node, r.table().Find(op.node), TypesOf(op.inputs), outputs);
    };
    if (!valid.ok() && !(goes_up && was_no_better())) return valid;
  }
  if (op.bodies.empty()) {
    r.Replace(op, std::move(form));
  } else {
    op.node.opset = r.opset();
    op.node.attributes = std::move(form.attributes);
  }
  return absl::OkStatus();
}

absl::Status ConvertNode(const std::vector<OpsetChange>& changes, Rewriter& r, Op& op) {
  const OpDefinition* definition = r.table().Find(op.node);
  const std::optional<SchemaSummary> old_schema = SummarizeSchema(op.node, definition);
  const std::optional<SchemaSummary> schema =
      SummarizeSchema({.op = op.node.op, .opset = r.opset()}, definition);
  absl::Status status = absl::UnimplementedError("ONNX has another op of that name");
  if (old_schema && old_schema->is_standard) {
    // An omitted output, or a Dropout's unused mask, need not fit the other opset.
    const auto is_spare = [&](const Variable* output) {
      return output == nullptr || (op.Is("Dropout") && output->users.empty());
    };
    while (op.IsAnyOf({"BatchNormalization", "Dropout", "MaxPool"}) && op.outputs.size() > 1 &&
           is_spare(op.outputs.back())) {
      op.outputs.pop_back();
      op.node.outputs.pop_back();
    }
    status = Translate(changes, *old_schema, r, op);
  } else if (old_schema && !schema) {
    status = absl::UnimplementedError(absl::StrCat("opset ", r.opset(), " has no ", op.node.op));
  } else if (!schema || !schema->is_standard ||
             (old_schema && op.IsAnyOf({"LayerNormalization", "ThresholdedRelu"}))) {
    if (!schema || schema->is_standard || op.node.opset >= kFirstOpsetWithoutExperiments ||
        r.opset() < kFirstOpsetWithoutExperiments) {
      op.node.opset = r.opset();
      return absl::OkStatus();
    }
    status = absl::UnimplementedError("ONNX Runtime has it only in older opsets");
  }
  if (status.ok()) return status;
  const absl::Status spelled = SpellOut(r, op);
  if (spelled.ok()) return spelled;
  return absl::UnimplementedError(
      absl::StrCat("node '", op.node.name, "' (", op.node.op, "): ", status.message(),
                   ", and it cannot be spelled out: ", spelled.message()));
}

}  // namespace
}  // namespace rewrite

absl::StatusOr<Graph> ConvertOpset(const Graph& graph, const OpTable& table, int opset,
                                   bool trust_dim_names) {
  rewrite::EditableGraph editable(graph);
  rewrite::Inference inference(table, trust_dim_names);
  rewrite::Rewriter rewriter(editable, inference, table, opset);
  inference.InferAll(editable.main());
  const std::vector<rewrite::OpsetChange> changes = rewrite::OpsetChanges();
  for (const rewrite::Block* block : editable.Blocks()) {
    for (rewrite::Op* op : std::vector(block->ops.begin(), block->ops.end())) {
      if (op->is_erased || !op->node.domain.empty() || op->node.opset == opset) continue;
      rewriter.MoveTo(*op);
      ABSL_RETURN_IF_ERROR(rewrite::ConvertNode(changes, rewriter, *op));
    }
  }
  return editable.ToGraph();
}

}  // namespace clusterjit
