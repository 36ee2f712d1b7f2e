#ifndef CLUSTERJIT_RUNTIME_GRAPH_CLUSTERING_OPTIONS_H_
#define CLUSTERJIT_RUNTIME_GRAPH_CLUSTERING_OPTIONS_H_

#include "passes/pipeline.h"
#include "runtime/options.h"

namespace clusterjit {

inline ClusteringOptions ToClusteringOptions(const Options& options) {
  return {
      .auto_jit = options.auto_jit == Options::AutoJit::kOff       ? AutoJit::kOff
                  : options.auto_jit == Options::AutoJit::kFusible ? AutoJit::kFusible
                                                                   : AutoJit::kOn,
      .min_cluster_size = options.min_cluster_size,
      .max_cluster_size = options.max_cluster_size,
      .ops_to_cluster = options.ops_to_cluster,
      .exclude_ops = options.exclude_ops,
      .exclude_nodes = options.exclude_nodes,
      .clustering_fuel = options.clustering_fuel,
      .dump_dir = options.dump_dir,
      .round_every_node = options.precision == Options::Precision::kPerNode,
  };
}

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_GRAPH_CLUSTERING_OPTIONS_H_
