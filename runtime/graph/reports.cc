#include "runtime/graph/reports.h"

#include <map>

#include "runtime/base/names.h"
#include "runtime/graph/cluster_runner.h"

namespace clusterjit {
namespace {

using Histogram = google::protobuf::RepeatedPtrField<XlaAutoClusteringSummary::OpAndCount>;

void Fill(ClusteringReport::Node& message, const NodeRef& node) {
  message.set_name(AsUtf8(node.name));
  message.set_op(AsUtf8(node.op));
}

void Fill(Histogram& histogram, const std::map<std::string, int>& counts) {
  for (const auto& [op, count] : counts) {
    XlaAutoClusteringSummary::OpAndCount& entry = *histogram.Add();
    entry.set_op(op);
    entry.set_count(count);
  }
}

XlaAutoClusteringSummary Summarize(const ClusteringReport& report) {
  XlaAutoClusteringSummary summary;
  summary.set_file_node_count(static_cast<int32_t>(report.file_node_count()));
  for (const ClusteringReport::Cluster& cluster : report.clusters()) {
    XlaAutoClusteringSummary::Cluster& entry = *summary.add_clusters();
    entry.set_name(cluster.name());
    entry.set_size(cluster.nodes_size());
    std::map<std::string, int> counts;
    for (const ClusteringReport::Node& node : cluster.nodes()) ++counts[node.op()];
    Fill(*entry.mutable_op_histogram(), counts);
    summary.set_clustered_node_count(summary.clustered_node_count() + cluster.nodes_size());
  }
  summary.set_unclustered_node_count(report.unclustered_size());
  std::map<std::string, int> counts;
  for (const auto& unclustered : report.unclustered()) ++counts[unclustered.node().op()];
  Fill(*summary.mutable_unclustered_op_histogram(), counts);
  return summary;
}

}  // namespace

ClusteringReport MakeClusteringReport(const PipelineResult& result, int64_t file_node_count) {
  ClusteringReport report;
  report.set_file_node_count(file_node_count);
  for (const ClusterRecord& cluster : result.clusters) {
    ClusteringReport::Cluster& entry = *report.add_clusters();
    entry.set_name(cluster.name);
    for (const NodeRef& node : cluster.nodes) Fill(*entry.add_nodes(), node);
  }
  for (const UnclusteredNode& unclustered : result.unclustered) {
    ClusteringReport::UnclusteredNode& entry = *report.add_unclustered();
    Fill(*entry.mutable_node(), unclustered.node);
    entry.set_reason(AsUtf8(unclustered.reason));
    entry.set_uncompilable(unclustered.uncompilable);
  }
  for (const RefusedMerge& merge : result.refused_merges) {
    ClusteringReport::RefusedMerge& entry = *report.add_refused_merges();
    entry.set_producer(AsUtf8(merge.producer));
    entry.set_consumer(AsUtf8(merge.consumer));
    entry.set_reason(AsUtf8(merge.reason));
  }
  for (const PassRecord& pass : result.passes) {
    ClusteringReport::Pass& entry = *report.add_passes();
    entry.set_name(pass.pass);
    entry.set_nodes_added(pass.added);
    entry.set_nodes_removed(pass.removed);
    entry.set_nodes_after(pass.nodes_after);
    entry.set_seconds(pass.seconds);
  }
  return report;
}

XlaAutoClusteringActivity MakeClusteringActivity(const ClusteringReport& report,
                                                 const Options& options,
                                                 const std::string& cpu_level) {
  using AutoJit = Options::AutoJit;
  XlaAutoClusteringActivity activity;
  activity.set_global_jit_level(options.auto_jit == AutoJit::kOff       ? OptimizerOptions::OFF
                                : options.auto_jit == AutoJit::kFusible ? OptimizerOptions::ON_1
                                                                        : OptimizerOptions::ON_2);
  activity.set_cpu_global_jit_enabled(options.auto_jit != AutoJit::kOff);
  *activity.mutable_summary() = Summarize(report);
  activity.set_cpu_level(cpu_level);
  for (const OptionInfo& option : DescribeOptions()) {
    (*activity.mutable_options())[option.name] = AsUtf8(options.Get(option.name).value_or(""));
  }
  return activity;
}

void FillStatistics(ClusterRunner& cluster, SessionStatistics::Cluster& entry) {
  const ClusterRunner::Counters& counters = cluster.counters();
  entry.set_specialized_runs(counters.specialized_runs);
  entry.set_symbolic_runs(counters.symbolic_runs);
  entry.set_evaluator_runs(counters.evaluator_runs);
  entry.set_runs(entry.specialized_runs() + entry.symbolic_runs() + entry.evaluator_runs());
  entry.set_run_seconds(static_cast<double>(counters.nanoseconds) * 1e-9);
  const CompileHistory::Totals totals = cluster.policy().totals();
  entry.set_compiles(totals.compiles);
  entry.set_waited_compiles(totals.waited_compiles);
  entry.set_failed_compiles(totals.failed_compiles);
  entry.set_disk_hits(totals.disk_hits);
  entry.set_compile_seconds(static_cast<double>(totals.microseconds) * 1e-6);
  entry.set_executables(cluster.policy().executables());
  entry.set_prepared_bytes(cluster.policy().prepared_bytes());
}

}  // namespace clusterjit
