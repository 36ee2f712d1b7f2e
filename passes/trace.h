#ifndef CLUSTERJIT_PASSES_TRACE_H_
#define CLUSTERJIT_PASSES_TRACE_H_

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "frontend/ops/op_table.h"
#include "ir/dim.h"
#include "ir/graph.h"
#include "ir/remark.h"
#include "passes/pipeline.h"

// The pipeline again, this time following every node through it.
namespace clusterjit {

// A node's life in the pipeline.
struct NodeHistory {
  std::string added_by;    // A pass. Empty for a node of the original.
  std::string removed_by;  // Likewise, if the node is gone.
  std::string removal;     // What that pass did, in words.

  // The rest is for nodes that stay. Those in the body of a compiled op share that op's fate.
  std::string cluster;
  std::string reason;
  std::string option;  // The one behind `reason`, if any.
  bool uncompilable = false;
  std::vector<NodeRemark> remarks;  // At the example extents.
};

// A graph, with what its plain form has no room for.
struct TracedGraph {
  struct Facts {
    int id = 0;                // A position in Trace::histories.
    std::optional<Dim> flops;  // Over Trace::symbols.
    std::string error;
  };

  Graph graph;
  std::vector<Facts> nodes;  // In the graph's order, each before those in its bodies.
  // The names and expressions in its shapes that the given dimensions decide.
  std::map<std::string, int64_t> extents;
};

// What a run at the example extents would give a cluster.
struct TracedCluster {
  struct Input {
    Tensor example;  // Absent if its type is not known before a run.
    bool has_elements = false;
  };

  std::vector<int> node_ids;  // As in its body.
  std::vector<Input> inputs;
};

struct TracedMerge {
  int producer_id = 0;
  int consumer_id = 0;
  std::string reason;
  std::string option;  // The one behind `reason`, if any.
};

struct Trace {
  std::vector<NodeHistory> histories;
  std::vector<std::string> symbols;  // The names of the open dimensions, by id.
  TracedGraph original;              // Its nodes have the first ids, in order.
  TracedGraph simplified;
  std::vector<PassRecord> passes;  // These count each node that comes or goes, not the net change.

  // Why the pipeline refuses the graph. If it does, the fields below are empty.
  std::string refusal;
  Graph outlined;                                 // As in PipelineResult.
  std::map<std::string, TracedCluster> clusters;  // By name.
  std::vector<TracedMerge> refused_merges;
  std::string text;  // Of `outlined`, in the `graph` dialect.
};

struct TraceOptions {
  // The extent of each open dimension. Those without a name are "?0", "?1"...
  std::function<int64_t(const std::string& name)> example;
  std::function<bool(const std::string& name)> is_given;  // Or else its example is a default.
  bool text = false;
};

// Clusters as RunPipeline() does. Fails on bad options, but not on an invalid node.
absl::StatusOr<Trace> TracePipeline(const Graph& graph, const OpTable& table,
                                    const ClusteringOptions& clustering,
                                    const TraceOptions& options);

}  // namespace clusterjit

#endif  // CLUSTERJIT_PASSES_TRACE_H_
