#include "runtime/graph/graph_runner.h"

#include <algorithm>
#include <utility>

#include "absl/container/fixed_array.h"
#include "absl/container/inlined_vector.h"
#include "absl/memory/memory.h"
#include "absl/status/status_macros.h"
#include "runtime/base/interruption.h"
#include "runtime/graph/numerics.h"

namespace clusterjit {
namespace {

// Who reads the elements of each of a graph's values.
class Readers {
 public:
  Readers(const Graph& graph, int owned_inputs)
      : graph_(graph),
        counts_(graph.values.size()),
        last_(graph.values.size()),
        is_borrowed_(graph.values.size()) {
    for (const Node& node : graph.nodes) {
      if (node.domain.empty() && (node.op == "Shape" || node.op == "Size")) continue;
      for (const ValueId id : node.inputs) Add(id, &node);
      for (const ValueId id : node.captures) Add(id, nullptr);
    }
    for (const ValueId id : graph.outputs) Add(id, nullptr);
    for (int i = owned_inputs; i < std::ssize(graph.inputs); ++i)
      is_borrowed_[graph.inputs[i]] = true;
  }

  NodeSite::Use UseOf(ValueId id, const Node& node) const {
    if (id == kNoValue || last_[id] != &node || graph_.values[id].constant.present())
      return NodeSite::Use::kShared;
    if (!is_borrowed_[id]) return NodeSite::Use::kLast;
    return counts_[id] == 1 ? NodeSite::Use::kOnlyOfInput : NodeSite::Use::kShared;
  }

 private:
  void Add(ValueId id, const Node* node) {
    if (id == kNoValue) return;
    ++counts_[id];
    last_[id] = node != nullptr && std::ranges::count(node->inputs, id) == 1 ? node : nullptr;
  }

  const Graph& graph_;
  std::vector<int> counts_;
  std::vector<const Node*> last_;  // Null unless that node reads it once, as an input.
  std::vector<bool> is_borrowed_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<GraphRunner>> GraphRunner::Create(const Graph& graph,
                                                                 const RunnerFactory& make_runner,
                                                                 int owned_inputs) {
  auto graph_runner = absl::WrapUnique(new GraphRunner(graph));
  ABSL_RETURN_IF_ERROR(graph_runner->AddConstants());
  const int omitted = static_cast<int>(graph.values.size());
  std::vector<int> slot_of(omitted + 1, -1);
  const Readers readers(graph, owned_inputs);
  for (const Node& node : graph.nodes) {
    Step step{.node = &node, .first_slot = graph_runner->slots_};
    NodeSite site{graph, node};
    for (const auto* ids : {&node.inputs, &node.captures}) {
      for (const ValueId id : *ids) {
        step.inputs.push_back(id == kNoValue ? omitted : id);
        const bool is_constant = id != kNoValue && graph.values[id].constant.present();
        site.constants.push_back(is_constant ? &graph_runner->constants_[id] : nullptr);
        site.uses.push_back(readers.UseOf(id, node));
      }
    }
    for (const ValueId id : node.outputs) {
      if (id != kNoValue) slot_of[id] = graph_runner->slots_;
      ++graph_runner->slots_;
    }
    ABSL_ASSIGN_OR_RETURN(step.runner, make_runner(std::move(site)));
    graph_runner->steps_.push_back(std::move(step));
  }
  graph_runner->FindLastUses(slot_of);
  return graph_runner;
}

absl::Status GraphRunner::AddConstants() {
  constants_.resize(graph_.values.size() + 1);
  for (size_t id = 0; id < graph_.values.size(); ++id) {
    if (graph_.values[id].constant.present()) constants_[id] = graph_.values[id].constant;
  }
  for (const Datum& constant : constants_) initial_.push_back(&constant);

  // Compiled code reads weights where the file has them. Everything else needs them aligned.
  const auto align = [&](const std::vector<ValueId>& ids) -> absl::Status {
    for (const ValueId id : ids) {
      if (Tensor* tensor = id == kNoValue ? nullptr : std::get_if<Tensor>(&constants_[id])) {
        ABSL_ASSIGN_OR_RETURN(*tensor, tensor->Aligned());
      }
    }
    return absl::OkStatus();
  };
  for (const Node& node : graph_.nodes) {
    if (node.domain == kClusterDomain) continue;
    ABSL_RETURN_IF_ERROR(align(node.inputs));
    ABSL_RETURN_IF_ERROR(align(node.captures));
  }
  return align(graph_.outputs);
}

void GraphRunner::FindLastUses(const std::vector<int>& slot_of) {
  std::vector<bool> used_later(slots_);
  output_slots_.assign(graph_.outputs.size(), -1);
  for (int i = static_cast<int>(graph_.outputs.size()) - 1; i >= 0; --i) {
    const int slot = slot_of[graph_.outputs[i]];
    if (slot < 0 || used_later[slot]) continue;
    used_later[slot] = true;
    output_slots_[i] = slot;
  }
  for (auto step = steps_.rbegin(); step != steps_.rend(); ++step) {
    const auto use = [&](int slot) {
      if (slot < 0 || used_later[slot]) return;
      used_later[slot] = true;
      step->dead_slots.push_back(slot);
    };
    for (int i = 0; i < step->node->outputs.size(); ++i) use(step->first_slot + i);
    for (const int id : step->inputs) use(slot_of[id]);
  }
}

absl::StatusOr<std::vector<Datum>> GraphRunner::Run(absl::Span<const Datum* const> inputs,
                                                    const RunControl& control) const {
  absl::FixedArray<const Datum*, 256> values(initial_.begin(), initial_.end());
  absl::FixedArray<Datum, 16> slots(slots_);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i] != nullptr) values[graph_.inputs[i]] = inputs[i];
  }

  absl::InlinedVector<const Datum*, 32> operands;
  // The body of an endless loop may have no nodes.
  if (steps_.empty()) ABSL_RETURN_IF_ERROR(CheckInterruption());
  for (const Step& step : steps_) {
    ABSL_RETURN_IF_ERROR(CheckInterruption());
    if (control.abandon && control.abandon()) return absl::CancelledError("the run was abandoned");
    const Node& node = *step.node;
    operands.resize(step.inputs.size());
    for (size_t i = 0; i < operands.size(); ++i) operands[i] = values[step.inputs[i]];
    const absl::Span<Datum> outputs(slots.data() + step.first_slot, node.outputs.size());
    ABSL_RETURN_IF_ERROR(step.runner->Run(operands, outputs, control));
    if (control.check_numerics)
      ABSL_RETURN_IF_ERROR(CheckNumerics(graph_, node, operands, outputs));
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (node.outputs[i] != kNoValue) values[node.outputs[i]] = &outputs[i];
    }
    for (const int slot : step.dead_slots) slots[slot] = std::monostate();
  }

  std::vector<Datum> results;
  results.reserve(output_slots_.size());
  for (size_t i = 0; i < output_slots_.size(); ++i) {
    if (output_slots_[i] >= 0) {
      results.push_back(std::move(slots[output_slots_[i]]));
    } else {
      results.push_back(*values[graph_.outputs[i]]);
    }
  }
  return results;
}

}  // namespace clusterjit
