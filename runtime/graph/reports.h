#ifndef CLUSTERJIT_RUNTIME_GRAPH_REPORTS_H_
#define CLUSTERJIT_RUNTIME_GRAPH_REPORTS_H_

#include <cstdint>
#include <string>

#include "passes/pipeline.h"
#include "proto/report.pb.h"
#include "proto/xla_activity.pb.h"
#include "runtime/options.h"

// What a session knows, as messages.
namespace clusterjit {

class ClusterRunner;

ClusteringReport MakeClusteringReport(const PipelineResult& result, int64_t file_node_count);

XlaAutoClusteringActivity MakeClusteringActivity(const ClusteringReport& report,
                                                 const Options& options,
                                                 const std::string& cpu_level);

void FillStatistics(ClusterRunner& cluster, SessionStatistics::Cluster& entry);

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_GRAPH_REPORTS_H_
