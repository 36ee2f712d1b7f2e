#include "hosts/ort/claims.h"

#include <algorithm>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/status/status_macros.h"
#include "frontend/ops/op_table.h"
#include "ir/value_types.h"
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

// For each node, why it stays with ONNX Runtime although it could be compiled, or empty.
std::vector<std::string> FindPreferences(const OfferedGraph& offered) {
  const Graph& graph = offered.graph;
  std::vector<std::string> reasons(graph.nodes.size());
  // Values that ONNX Runtime makes from weights, such as those that it unpacks from 4 bits.
  std::vector<bool> is_hosts_weight(graph.values.size());
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    const Node& node = graph.nodes[i];
    const auto takes_hosts_weight = [&](ValueId id) {
      return id != kNoValue && is_hosts_weight[id];
    };
    if (IsContraction(node) && std::ranges::any_of(node.inputs, takes_hosts_weight)) {
      reasons[i] = "ONNX Runtime can fuse it with the node that unpacks its weights";
    }
    const auto is_constant = [](Ort::ConstValueInfo input) {
      return input == nullptr || input.IsConstantInitializer();
    };
    if (!offered.obstacles[i].empty() && !node.inputs.empty() &&
        std::ranges::all_of(offered.sources[i].GetInputs(), is_constant)) {
      for (const ValueId id : node.outputs) {
        if (id != kNoValue) is_hosts_weight[id] = true;
      }
    }
  }
  return reasons;
}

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
  std::vector<std::string> preferences =
      settings.claim_all ? std::vector<std::string>(count) : FindPreferences(offered);
  Graph graph = offered.graph;
  for (size_t i = 0; i < count; ++i) {
    if (const std::string owner = offered.sources[i].GetEpName(); !owner.empty()) {
      preferences[i] = owner + " has claimed it";
    }
    if (!offered.obstacles[i].empty() || !preferences[i].empty()) {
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
    } else if (!offered.obstacles[node].empty()) {
      claims.leftovers.push_back({node, offered.obstacles[node], true});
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
