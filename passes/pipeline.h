#ifndef CLUSTERJIT_PASSES_PIPELINE_H_
#define CLUSTERJIT_PASSES_PIPELINE_H_

#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "frontend/ops/op_table.h"
#include "ir/graph.h"

namespace clusterjit {

enum class AutoJit : uint8_t { kOff, kFusible, kOn };

struct ClusteringOptions {
  AutoJit auto_jit = AutoJit::kOn;
  int64_t min_cluster_size = 1;
  int64_t max_cluster_size = std::numeric_limits<int32_t>::max();
  std::vector<std::string> ops_to_cluster;  // Empty means all.
  std::vector<std::string> exclude_ops;
  std::vector<std::string> exclude_nodes;  // Glob patterns on node names.
  int64_t clustering_fuel = std::numeric_limits<int64_t>::max();
  std::string dump_dir;           // If set, the IR is written here after each pass.
  bool round_every_node = false;  // Leaves 16-bit floats as they are declared.
  bool keep_nodes = false;   // Skips simplification, so that the clusters are of the given nodes.
  bool compile_all = false;  // Clusters shape computations too, for where there is no evaluator.
};

// The net change that a pass made. Clusters do not count as nodes; the nodes in them do.
struct PassRecord {
  std::string pass;
  int64_t added = 0;
  int64_t removed = 0;
  int64_t nodes_after = 0;
  double seconds = 0;
  int64_t constants_added = 0;
  int64_t constants_removed = 0;
};

struct NodeRef {
  std::string name;
  std::string op;
};

struct ClusterRecord {
  std::string name;
  std::vector<NodeRef> nodes;
};

struct UnclusteredNode {
  NodeRef node;
  std::string reason;
  // The op or its types cannot be compiled, as opposed to being left out by choice.
  bool uncompilable = false;
};

// An edge between two clusters that was not contracted, by the names of its nodes.
struct RefusedMerge {
  std::string producer;
  std::string consumer;
  std::string reason;
};

struct PipelineResult {
  // Has the inputs and outputs of the original, in order, and inferred types on its values. Each
  // cluster, in bodies too, is a kClusterOp node named after it. An input with a default is an
  // ordinary input here: passes never read the default.
  Graph graph;
  std::vector<PassRecord> passes;
  std::vector<ClusterRecord> clusters;
  std::vector<UnclusteredNode> unclustered;
  std::vector<RefusedMerge> refused_merges;
};

// Simplifies, clusters and outlines. Fails on an option that names an unknown op, and on a node
// that is invalid whatever the inputs.
absl::StatusOr<PipelineResult> RunPipeline(const Graph& graph, const OpTable& table,
                                           const ClusteringOptions& options);

// For a cluster that was made with `keep_nodes`: the graph with the 16-bit floats between its nodes
// in float32.
Graph WithWideHalves(Graph graph, const OpTable& table);

}  // namespace clusterjit

#endif  // CLUSTERJIT_PASSES_PIPELINE_H_
