#include "frontend/loading/node_order.h"

#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "frontend/errors.h"
#include "ir/graph_utilities/topological_order.h"

namespace clusterjit {
namespace {

// The node's inputs, and the names that its subgraphs take from outside.
std::vector<std::string_view> NamesUsedBy(const onnx::NodeProto& node) {
  std::vector<std::string_view> names(node.input().begin(), node.input().end());
  for (const onnx::AttributeProto& attribute : node.attribute()) {
    if (!attribute.has_g()) continue;
    const onnx::GraphProto& graph = attribute.g();
    absl::flat_hash_set<std::string_view> known;
    for (const auto& input : graph.input()) known.insert(input.name());
    for (const auto& tensor : graph.initializer()) known.insert(tensor.name());
    for (const auto& sparse : graph.sparse_initializer()) known.insert(sparse.values().name());
    for (const auto& inner : graph.node())
      known.insert(inner.output().begin(), inner.output().end());
    const auto use = [&](std::string_view name) {
      if (known.insert(name).second) names.push_back(name);
    };
    for (const auto& inner : graph.node()) {
      for (const std::string_view name : NamesUsedBy(inner)) use(name);
    }
    for (const auto& output : graph.output()) use(output.name());
  }
  return names;
}

}  // namespace

absl::StatusOr<std::vector<const onnx::NodeProto*>> SortNodes(const NodeProtos& nodes) {
  absl::flat_hash_map<std::string_view, int> producer_of;
  for (int i = 0; i < nodes.size(); ++i) {
    for (const std::string& name : nodes[i].output()) {
      if (!name.empty() && !producer_of.emplace(name, i).second) {
        return InvalidModel("'", name, "' is defined more than once");
      }
    }
  }
  std::vector<std::vector<int>> producers(nodes.size());
  for (int i = 0; i < nodes.size(); ++i) {
    for (const std::string_view name : NamesUsedBy(nodes[i])) {
      const auto found = producer_of.find(name);
      if (found != producer_of.end()) producers[i].push_back(found->second);
    }
  }
  const TopologicalOrder sorted = SortTopologically(producers);
  if (sorted.on_cycle) {
    const onnx::NodeProto& node = nodes[*sorted.on_cycle];
    return InvalidModel("the graph has a cycle through the ", node.op_type(), " node ",
                        node.name().empty() ? "that makes '" + node.output(0) : "'" + node.name(),
                        "'");
  }
  std::vector<const onnx::NodeProto*> order;
  order.reserve(nodes.size());
  for (const int i : sorted.order) order.push_back(&nodes[i]);
  return order;
}

}  // namespace clusterjit
