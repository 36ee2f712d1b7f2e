#include "runtime/graph_edits.h"

#include <algorithm>
#include <cstdint>
#include <set>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "ir/graph_utilities/value_types.h"
#include "ir/status.h"
#include "runtime/base/names.h"
#include "runtime/graph/feeds.h"

namespace clusterjit {
namespace {

// Before it, Slice took attributes.
constexpr int kFirstOpsetOfSliceInputs = 10;

ValueId AddValue(Graph& graph, ValueInfo value) {
  graph.values.push_back(std::move(value));
  return static_cast<ValueId>(graph.values.size()) - 1;
}

}  // namespace

absl::Status BindConstants(Graph& graph, const std::map<std::string, Tensor>& constants) {
  if (constants.empty()) return absl::OkStatus();
  std::map<std::string, Tensor> unbound = constants;
  std::vector<ValueId> inputs;
  for (const ValueId id : graph.inputs) {
    ValueInfo& input = graph.values[id];
    const auto constant = unbound.extract(input.name);
    if (constant.empty()) {
      inputs.push_back(id);
      continue;
    }
    ABSL_RETURN_IF_ERROR(CheckInput({input.name, input.type}, constant.mapped()));
    ABSL_ASSIGN_OR_RETURN(input.constant, constant.mapped().Aligned());
    input.type = ValueTypeOf(input.constant);
  }
  CLUSTERJIT_REQUIRE(unbound.empty(), "constant '", unbound.begin()->first, "' is not an input");
  graph.inputs = std::move(inputs);
  return absl::OkStatus();
}

absl::Status AddOutputs(Graph& graph, const std::vector<std::string>& names) {
  if (names.empty()) return absl::OkStatus();
  std::vector<std::string> known;
  std::map<std::string_view, ValueId> ids;
  for (const ValueInfo& value : graph.values) {
    ids.emplace(value.name, known.size());
    known.push_back(value.name);
  }
  std::set<ValueId> outputs(graph.outputs.begin(), graph.outputs.end());
  for (const std::string& name : names) {
    const auto found = ids.find(name);
    if (found == ids.end()) return UnknownName("value", name, known);
    if (outputs.insert(found->second).second) graph.outputs.push_back(found->second);
  }
  return absl::OkStatus();
}

absl::Status KeepLastPositions(Graph& graph, const std::vector<std::string>& names, int opset) {
  std::vector<std::string> known;
  for (const ValueId id : graph.outputs) known.push_back(graph.values[id].name);
  for (const std::string& name : std::set(names.begin(), names.end())) {
    const auto position = std::ranges::find(known, name) - known.begin();
    if (position == std::ssize(known))
      return OptionError("last_position", UnknownName("output", name, known));
    const ValueId whole = graph.outputs[position];
    ValueType type = graph.values[whole].type;
    if (type.kind == ValueType::Kind::kSequence || type.kind == ValueType::Kind::kMap ||
        (type.shape && type.shape->size() < 2) || std::ranges::count(graph.inputs, whole) > 0) {
      return OptionError("last_position",
                         absl::InvalidArgumentError(
                             absl::StrCat("'", name, "' is no computed tensor with an axis 1")));
    }
    if (type.shape) (*type.shape)[1] = {};
    graph.values[whole].name = name + "/all positions";
    Node slice{.op = "Slice",
               .opset = std::max(opset, kFirstOpsetOfSliceInputs),
               .name = name + "/last position",
               .inputs = {whole}};
    for (const auto& [role, number] :
         {std::pair<const char*, int64_t>("start", -1), {"end", INT64_MAX}, {"axis", 1}}) {
      const Tensor constant = Tensor::Of<int64_t>({1}, {number});
      slice.inputs.push_back(
          AddValue(graph, {absl::StrCat(slice.name, "/", role), ValueTypeOf(constant), constant}));
    }
    slice.outputs = {graph.outputs[position] = AddValue(graph, {name, std::move(type), {}})};
    graph.nodes.push_back(std::move(slice));
  }
  return absl::OkStatus();
}

}  // namespace clusterjit
