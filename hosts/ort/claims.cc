#include "hosts/ort/claims.h"

#include <algorithm>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "frontend/ops/op_table.h"
#include "hosts/ort/differences.h"
#include "ir/graph_utilities/value_types.h"
#include "proto/report.pb.h"

namespace clusterjit::ort {
namespace {

// Clustering finds no op in this domain.
constexpr char kWithheldDomain[] = "clusterjit.withheld";

// ONNX Runtime runs these without touching the elements, where a cluster would copy them.
constexpr std::string_view kFreeOps[] = {"Dropout", "Flatten", "Identity", "Reshape",
                                         "Shape",   "Size",    "Squeeze",  "Unsqueeze"};

bool IsContraction(const Node& node) {
  const OpDefinition* definition = OpTable::Builtin().Find(node);
  return definition != nullptr && definition->kind == OpKind::kContraction;
}

// For each value, the position of the node that makes it, or -1.
std::vector<int> FindProducers(const Graph& graph) {
  std::vector<int> producers(graph.values.size(), -1);
  for (int position = 0; position < std::ssize(graph.nodes); ++position) {
    for (const ValueId id : graph.nodes[position].outputs) {
      if (id != kNoValue) producers[id] = position;
    }
  }
  return producers;
}

// Finds the nodes that could be compiled, but that ONNX Runtime's own kernels run faster.
class Preferences {
 public:
  explicit Preferences(const OfferedGraph& offered)
      : offered_(offered), producers_(FindProducers(offered.graph)) {}

  // Empty if there is no reason.
  std::string WhyLeave(const Node& node) const {
    const auto unpacks = [&](int i) {
      return OpAt(i) == "DequantizeLinear" && offered_.graph.nodes[i].domain.empty() &&
             !offered_.obstacles[i].empty();
    };
    if (IsContraction(node) && std::ranges::any_of(Feeders(node), unpacks)) {
      return "ONNX Runtime can fuse it with the node that unpacks its weights";
    }
    return "";
  }

 private:
  const std::string& OpAt(int position) const { return offered_.graph.nodes[position].op; }

  std::vector<int> Feeders(const Node& node) const {
    std::vector<int> feeders;
    for (const ValueId id : node.inputs) {
      if (id != kNoValue && producers_[id] >= 0) feeders.push_back(producers_[id]);
    }
    return feeders;
  }

  const OfferedGraph& offered_;
  const std::vector<int> producers_;
};

bool ComputesOnlyShapes(const Node& node, const Graph& graph) {
  const auto is_shape = [&](ValueId id) {
    if (id == kNoValue) return true;
    const ValueType& type = graph.values[id].type;
    return !IsFloat(type.dtype) && FixedSize(type).value_or(INT64_MAX) <= kMaxLiteralElements;
  };
  return std::ranges::all_of(node.inputs, is_shape) && std::ranges::all_of(node.outputs, is_shape);
}

// The gain comes from generated contractions, and from keeping values out of memory between nodes.
bool IsWorthClaiming(const Graph& cluster) {
  const auto passes_over_memory = [&](const Node& node) {
    return !absl::c_linear_search(kFreeOps, node.op) && !ComputesOnlyShapes(node, cluster);
  };
  return std::ranges::any_of(cluster.nodes, IsContraction) ||
         std::ranges::count_if(cluster.nodes, passes_over_memory) > 1;
}

}  // namespace

absl::StatusOr<Claims> ChooseClaims(const OfferedGraph& offered, const Settings& settings) {
  const size_t count = offered.graph.nodes.size();
  const Preferences rules(offered);
  std::vector<std::string> preferences(count);
  std::vector<std::string> obstacles = offered.obstacles;
  Graph graph = offered.graph;
  for (size_t i = 0; i < count; ++i) {
    if (obstacles[i].empty()) {
      const std::string_view difference = FindDifference(offered.graph, offered.graph.nodes[i]);
      if (!difference.empty()) obstacles[i] = absl::StrCat("its result may differ: ", difference);
    }
    if (const std::string owner = offered.sources[i].GetEpName(); !owner.empty()) {
      preferences[i] = owner + " has claimed it";
    } else if (!settings.claim_all && obstacles[i].empty()) {
      preferences[i] = rules.WhyLeave(graph.nodes[i]);
    }
    if (!obstacles[i].empty() || !preferences[i].empty()) {
      graph.nodes[i].domain = kWithheldDomain;
    }
  }
  ABSL_ASSIGN_OR_RETURN(Partition partition, PartitionGraph(graph, {.options = settings.options}));
  std::set<std::string> uncompilable;
  for (const auto& unclustered : partition.report->unclustered()) {
    if (unclustered.uncompilable()) uncompilable.insert(unclustered.reason());
  }

  Claims claims;
  for (const auto& [is_cluster, node, reason] : partition.steps) {
    if (is_cluster) continue;
    if (!preferences[node].empty()) {
      claims.leftovers.push_back({node, preferences[node]});
    } else if (!obstacles[node].empty()) {
      claims.leftovers.push_back({node, obstacles[node], true});
    } else {
      claims.leftovers.push_back({node, reason, uncompilable.contains(reason)});
    }
  }
  for (Partition::Cluster& cluster : partition.clusters) {
    const bool is_used = !cluster.graph.outputs.empty();
    if (is_used && (settings.claim_all || IsWorthClaiming(cluster.graph))) {
      claims.clusters.push_back(std::move(cluster));
      continue;
    }
    for (const int node : cluster.nodes) {
      claims.leftovers.push_back({node, "its cluster would have nothing to fuse"});
    }
  }
  return claims;
}

}  // namespace clusterjit::ort
