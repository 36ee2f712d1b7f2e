#ifndef CLUSTERJIT_RUNTIME_PARTITION_H_
#define CLUSTERJIT_RUNTIME_PARTITION_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "ir/graph.h"
#include "runtime/session.h"

// The first of two steps for a host that keeps its own executor: cluster this graph. The second is
// in cluster_set.h.
namespace clusterjit {

// Groups of the host's own nodes: none is simplified away, and unknown ops stay outside. Bodies of
// control flow are not looked into; partition each as a graph of its own.
struct Partition {
  struct Cluster {
    std::string name;
    std::vector<int> nodes;  // Positions among the host's nodes, producers first.
    // Those nodes alone, with their constants and the types that were inferred. Its inputs and
    // outputs are the values that cross its border, under the host's names.
    Graph graph;
  };
  struct Step {
    bool is_cluster = false;
    int position = 0;    // Among `clusters`, or else among the host's nodes.
    std::string reason;  // Why a node is in no cluster.
  };

  std::vector<Cluster> clusters;
  std::vector<Step> steps;  // Each cluster and each other node, producers first.
  std::shared_ptr<const ClusteringReport> report;
  uint64_t model_fingerprint = 0;
};

// These read only the options and the ops of `config`, and send no event.
//
// `graph` must be valid by ONNX's schemas. Decompositions do not apply to it.
absl::StatusOr<Partition> PartitionGraph(const Graph& graph, const SessionConfig& config);
// Positions count the nodes of the model's main graph, as the file lists them.
absl::StatusOr<Partition> PartitionFile(const std::string& path, const SessionConfig& config);
absl::StatusOr<Partition> PartitionBytes(std::string bytes, const SessionConfig& config);

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_PARTITION_H_
