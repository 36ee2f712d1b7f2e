#include "runtime/export/data_dependence.h"

#include <algorithm>

namespace clusterjit {
namespace {

// From the graph's inputs to its outputs.
std::vector<bool> FollowData(const Graph& graph, const std::vector<bool>& inputs,
                             DataInputs& found) {
  std::vector<bool> is_data(graph.values.size());
  for (size_t i = 0; i < inputs.size(); ++i) is_data[graph.inputs[i]] = inputs[i];
  for (const Node& node : graph.nodes) {
    std::vector<bool> given;
    for (const auto* ids : {&node.inputs, &node.captures}) {
      for (const ValueId id : *ids) {
        if (id != kNoValue && is_data[id]) found.emplace(&node, given.size());
        given.push_back(id != kNoValue && is_data[id]);
      }
    }
    const bool reads_data = std::ranges::count(given, true) > 0 &&
                            !(node.domain.empty() && (node.op == "Shape" || node.op == "Size"));
    std::vector<bool> results(node.outputs.size(), reads_data);
    if (node.domain == kClusterDomain) {
      results = FollowData(*node.bodies.front().graph, given, found);
    } else {
      for (const auto& [attribute, body] : node.bodies) {
        std::vector<bool> passed(body->inputs.size() - node.captures.size(), reads_data);
        if (node.op == "Loop" && !passed.empty()) passed[0] = false;
        passed.insert(passed.end(), given.begin() + std::ssize(node.inputs), given.end());
        const std::vector<bool> returned = FollowData(*body, passed, found);
        if (node.op == "Loop" && !returned.empty() && returned[0]) found.emplace(&node, 1);
      }
    }
    for (size_t i = 0; i < results.size(); ++i) {
      if (node.outputs[i] != kNoValue) is_data[node.outputs[i]] = results[i];
    }
  }
  std::vector<bool> outputs;
  for (const ValueId id : graph.outputs) outputs.push_back(is_data[id]);
  return outputs;
}

}  // namespace

DataInputs FindDataInputs(const Graph& graph, const std::vector<ValueId>& inputs) {
  std::vector<bool> is_given;
  for (const ValueId id : graph.inputs) is_given.push_back(std::ranges::count(inputs, id) > 0);
  DataInputs found;
  FollowData(graph, is_given, found);
  return found;
}

}  // namespace clusterjit
