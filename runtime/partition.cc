#include "runtime/partition.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "frontend/loading/model_fingerprint.h"
#include "runtime/graph/clustering_options.h"
#include "runtime/graph/op_set.h"
#include "runtime/graph/reports.h"
#include "runtime/graph/run.h"
#include "runtime/warnings.h"

namespace clusterjit {
namespace {

using Positions = absl::flat_hash_map<std::string, int>;

// The passes know nodes by their names, which a model may repeat.
Positions MakeNamesUnique(Graph& graph) {
  Positions positions;
  for (int i = 0; i < std::ssize(graph.nodes); ++i) {
    std::string& name = graph.nodes[i].name;
    while (!positions.emplace(name, i).second) absl::StrAppend(&name, "#", i);
  }
  return positions;
}

void CopyTypes(const Graph& from, Graph& to) {
  absl::flat_hash_map<std::string_view, const ValueType*> types;
  for (const ValueInfo& value : from.values) types[value.name] = &value.type;
  for (ValueInfo& value : to.values) {
    if (const auto found = types.find(value.name); found != types.end())
      value.type = *found->second;
  }
}

// For each value, how often nodes and the graph's outputs use it.
std::vector<int> CountUses(const Graph& graph) {
  std::vector<int> uses(graph.values.size());
  const auto count = [&](const std::vector<ValueId>& ids) {
    for (const ValueId id : ids) {
      if (id != kNoValue) ++uses[id];
    }
  };
  for (const Node& node : graph.nodes) {
    count(node.inputs);
    count(node.captures);
  }
  count(graph.outputs);
  return uses;
}

Graph Extract(const Graph& graph, const std::vector<int>& nodes, const std::vector<int>& uses) {
  Graph part;
  absl::flat_hash_map<ValueId, ValueId> ids;
  std::vector<int> uses_left;
  const auto bring_in = [&](ValueId& id) {
    const auto [entry, is_new] = ids.try_emplace(id, static_cast<ValueId>(part.values.size()));
    if (is_new) {
      part.values.push_back(graph.values[id]);
      uses_left.push_back(uses[id]);
    }
    id = entry->second;
    return is_new;
  };
  for (const int position : nodes) {
    Node& node = part.nodes.emplace_back(graph.nodes[position]);
    for (std::vector<ValueId>* operands : {&node.inputs, &node.captures}) {
      for (ValueId& id : *operands) {
        if (id == kNoValue) continue;
        const ValueId outer = id;
        if (bring_in(id) &&
            (!part.values[id].constant.present() || std::ranges::count(graph.inputs, outer) > 0)) {
          part.inputs.push_back(id);
        }
        --uses_left[id];
      }
    }
    for (ValueId& id : node.outputs) {
      if (id != kNoValue) bring_in(id);
    }
  }
  for (const Node& node : part.nodes) {
    for (const ValueId id : node.outputs) {
      if (id != kNoValue && uses_left[id] > 0) part.outputs.push_back(id);
    }
  }
  return part;
}

absl::StatusOr<Partition> Split(Graph graph, const OpTable& table, const Options& options,
                                int64_t file_node_count) {
  ABSL_RETURN_IF_ERROR(options.Validate());
  for (const Node& node : graph.nodes) {
    if (node.domain != kClusterDomain) continue;
    return absl::InvalidArgumentError(
        absl::StrCat("node '", node.name, "' is in a reserved domain"));
  }
  const Positions positions = MakeNamesUnique(graph);
  ClusteringOptions clustering = ToClusteringOptions(options);
  clustering.keep_nodes = true;
  ABSL_ASSIGN_OR_RETURN(PipelineResult result, RunPipeline(graph, table, clustering));
  CopyTypes(result.graph, graph);
  const std::vector<int> uses = CountUses(graph);

  // The main graph's records come before those of bodies.
  absl::flat_hash_map<std::string, std::string> reasons;
  for (const UnclusteredNode& node : result.unclustered)
    reasons.emplace(node.node.name, node.reason);
  Partition partition;
  for (const Node& node : result.graph.nodes) {
    if (node.domain != kClusterDomain) {
      partition.steps.push_back({false, positions.at(node.name), reasons[node.name]});
      continue;
    }
    partition.steps.push_back({true, static_cast<int>(partition.clusters.size())});
    Partition::Cluster& cluster = partition.clusters.emplace_back(node.name);
    for (const Node& member : node.bodies.front().graph->nodes) {
      cluster.nodes.push_back(positions.at(member.name));
    }
    cluster.graph = Extract(graph, cluster.nodes, uses);
    cluster.graph.name = cluster.name;
  }
  result.unclustered.resize(partition.steps.size() - partition.clusters.size());
  result.clusters.resize(partition.clusters.size());
  partition.report =
      std::make_shared<ClusteringReport>(MakeClusteringReport(result, file_node_count));
  return partition;
}

// Clusters a model in terms of the file's nodes, of which the frontend has inlined some.
class FilePartitioner {
 public:
  explicit FilePartitioner(Model model) : model_(std::move(model)) {}

  absl::StatusOr<Partition> Run(const OpTable& table, const Options& options) {
    for (const std::string& warning : model_.warnings) Warn(warning);
    for (const FileNode& node : model_.file_nodes) kept_whole_.push_back(GivesAConstant(node));
    while (true) {
      ABSL_ASSIGN_OR_RETURN(Partition partition,
                            Split(BuildGraph(), table, options, model_.file_node_count));
      if (!KeepSplitCallsWhole(partition)) return InFileTerms(std::move(partition));
    }
  }

 private:
  static bool IsConstantNode(const FileNode& node) {
    return node.replaced && node.replaced->op == "Constant" && node.replaced->domain.empty();
  }

  // No cluster would pass such an output on to the host.
  bool GivesAConstant(const FileNode& node) const {
    if (!node.replaced || IsConstantNode(node)) return false;
    return node.node_count == 0 || std::ranges::any_of(node.replaced->outputs, [&](ValueId id) {
             return id != kNoValue && model_.graph.values[id].constant.present();
           });
  }

  // The model's graph, with the calls that are kept whole as opaque nodes. Sets `owners_`.
  Graph BuildGraph() {
    Graph graph = model_.graph;
    const std::vector<Node> nodes = std::exchange(graph.nodes, {});
    owners_.clear();
    const Node* next = nodes.data();
    for (int owner = 0; owner < std::ssize(model_.file_nodes); ++owner) {
      const FileNode& file_node = model_.file_nodes[owner];
      const absl::Span<const Node> inlined(next, file_node.node_count);
      next += file_node.node_count;
      if (kept_whole_[owner] && file_node.replaced) {
        graph.nodes.push_back(OpaqueCall(*file_node.replaced, inlined, graph));
      } else {
        graph.nodes.insert(graph.nodes.end(), inlined.begin(), inlined.end());
      }
      owners_.resize(graph.nodes.size(), owner);
    }
    return graph;
  }

  static Node OpaqueCall(Node call, absl::Span<const Node> inlined, Graph& graph) {
    // A graph that is passed to a function may capture values that are not among the inputs.
    absl::flat_hash_set<ValueId> known(call.inputs.begin(), call.inputs.end());
    for (const Node& node : inlined) {
      for (const ValueId id : node.captures) {
        if (known.insert(id).second) call.inputs.push_back(id);
      }
      known.insert(node.outputs.begin(), node.outputs.end());
    }
    for (const ValueId id : call.outputs) {
      if (id != kNoValue) graph.values[id].constant = Tensor();
    }
    return call;
  }

  // The host can run a call only as a whole. Returns whether any was not wholly in one cluster.
  bool KeepSplitCallsWhole(const Partition& partition) {
    std::vector<int> cluster_of(owners_.size(), -1);
    for (int c = 0; c < std::ssize(partition.clusters); ++c) {
      for (const int node : partition.clusters[c].nodes) cluster_of[node] = c;
    }
    bool any = false;
    for (size_t i = 0; i < owners_.size(); ++i) {
      const int owner = owners_[i];
      const bool differs = i > 0 && owners_[i - 1] == owner && cluster_of[i - 1] != cluster_of[i];
      if (!model_.file_nodes[owner].replaced || kept_whole_[owner]) continue;
      if (cluster_of[i] < 0 || differs) any = kept_whole_[owner] = true;
    }
    return any;
  }

  Partition InFileTerms(Partition partition) const {
    for (Partition::Cluster& cluster : partition.clusters) {
      for (int& node : cluster.nodes) node = model_.file_nodes[owners_[node]].position;
      cluster.nodes.erase(std::ranges::unique(cluster.nodes).begin(), cluster.nodes.end());
    }
    std::vector<Partition::Step> steps;
    for (const FileNode& node : model_.file_nodes) {
      if (!IsConstantNode(node)) continue;
      steps.push_back({false, node.position, "it is a constant, of which clusters have copies"});
    }
    for (Partition::Step& step : partition.steps) {
      if (!step.is_cluster) {
        const int owner = owners_[step.position];
        if (kept_whole_[owner]) step.reason = "it is a function that does not fit in one cluster";
        step.position = model_.file_nodes[owner].position;
      }
      steps.push_back(std::move(step));
    }
    partition.steps = std::move(steps);
    partition.model_fingerprint = model_.fingerprint;
    return partition;
  }

  Model model_;
  std::vector<bool> kept_whole_;  // For each of the model's `file_nodes`.
  std::vector<int> owners_;       // For each node of the latest graph, one of `file_nodes`.
};

absl::StatusOr<Partition> PartitionModel(
    absl::FunctionRef<absl::StatusOr<Model>(const OpSet&)> load, const SessionConfig& config) {
  return CatchingOutOfMemory([&]() -> absl::StatusOr<Partition> {
    ABSL_ASSIGN_OR_RETURN(const OpSet ops, OpSet::Create(config.ops));
    ABSL_ASSIGN_OR_RETURN(Model model, load(ops));
    return FilePartitioner(std::move(model)).Run(ops.table(), config.options);
  });
}

}  // namespace

absl::StatusOr<Partition> PartitionGraph(const Graph& graph, const SessionConfig& config) {
  return CatchingOutOfMemory([&]() -> absl::StatusOr<Partition> {
    ABSL_ASSIGN_OR_RETURN(const OpSet ops, OpSet::Create(config.ops));
    ABSL_ASSIGN_OR_RETURN(Partition partition,
                          Split(graph, ops.table(), config.options, std::ssize(graph.nodes)));
    partition.model_fingerprint = FingerprintModelGraph(graph);
    return partition;
  });
}

absl::StatusOr<Partition> PartitionFile(const std::string& path, const SessionConfig& config) {
  return PartitionModel([&](const OpSet& ops) { return ops.LoadFile(path); }, config);
}

absl::StatusOr<Partition> PartitionBytes(std::string bytes, const SessionConfig& config) {
  return PartitionModel([&](const OpSet& ops) { return ops.LoadBytes(std::move(bytes)); }, config);
}

}  // namespace clusterjit
