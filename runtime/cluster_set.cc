#include "runtime/cluster_set.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <list>
#include <mutex>
#include <utility>

#include "absl/container/fixed_array.h"
#include "absl/memory/memory.h"
#include "frontend/lower.h"
#include "passes/pipeline.h"
#include "runtime/base/names.h"
#include "runtime/graph/cluster_runner.h"
#include "runtime/graph/graph_runner.h"
#include "runtime/graph/op_set.h"
#include "runtime/graph/reports.h"
#include "runtime/graph/run.h"
#include "runtime/jit/environment.h"
#include "runtime/library.h"

namespace clusterjit {
namespace {

// A graph of one node, which is all of `body` as a cluster. Weights become its last inputs.
absl::StatusOr<Graph> Outline(std::string name, Graph body, const OpTable& table) {
  for (const Node& node : body.nodes) {
    const OpDefinition* definition = table.Find(node);
    CLUSTERJIT_REQUIRE(definition != nullptr && definition->lower, Describe(node),
                       " cannot be part of a cluster");
  }
  Graph outer{.name = name, .values = body.values, .inputs = body.inputs};
  for (const ValueId id : body.inputs) body.values[id].constant = Tensor();
  for (ValueId id = 0; id < std::ssize(body.values); ++id) {
    if (body.values[id].constant.size() > kMaxLiteralElements) body.inputs.push_back(id);
  }
  const std::vector<bool> is_read = InputsReadByLowering(body, table);
  std::vector<ValueId> inputs = outer.inputs;
  for (size_t i = outer.inputs.size(); i < body.inputs.size(); ++i) {
    if (is_read[i]) continue;
    inputs.push_back(body.inputs[i]);
    body.values[inputs.back()].constant = Tensor();
  }
  body.inputs = inputs;
  for (ValueInfo& value : body.values) {
    if (!value.constant.present()) continue;
    ABSL_ASSIGN_OR_RETURN(value.constant, value.constant.Aligned());
  }
  for (const ValueId id : body.outputs) {
    outer.outputs.push_back(static_cast<ValueId>(outer.values.size()));
    outer.values.push_back({body.values[id].name, body.values[id].type});
  }
  outer.nodes.push_back({.op = kClusterOp,
                         .domain = kClusterDomain,
                         .name = std::move(name),
                         .inputs = std::move(inputs),
                         .outputs = outer.outputs,
                         .bodies = {{"body", std::make_shared<const Graph>(std::move(body))}}});
  return outer;
}

}  // namespace

class ClusterSet::Cluster {
 public:
  Graph graph;
  std::unique_ptr<GraphRunner> graph_runner;
  ClusterRunner* runner = nullptr;  // Its only step.
};

struct ClusterSet::Impl {
  Impl() = default;
  Impl(const Impl&) = delete;
  Impl& operator=(const Impl&) = delete;
  ~Impl() {
    if (environment) environment->background.Stop();
  }

  OpSet ops;
  std::unique_ptr<Environment> environment;
  std::atomic<int64_t> runs = 0;
  std::mutex mutex;
  std::list<Cluster> clusters;  // Under `mutex`.
};

absl::StatusOr<std::unique_ptr<ClusterSet>> ClusterSet::Create(const SessionConfig& config,
                                                               uint64_t model_fingerprint) {
  auto impl = std::make_unique<Impl>();
  ABSL_ASSIGN_OR_RETURN(impl->ops, OpSet::Create(config.ops));
  ABSL_ASSIGN_OR_RETURN(
      impl->environment,
      Environment::Create(config, {.fingerprint = model_fingerprint}, impl->ops.table()));
  return absl::WrapUnique(new ClusterSet(std::move(impl)));
}

ClusterSet::ClusterSet(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {
  [[maybe_unused]] static const int registered = std::atexit(Shutdown);
}

ClusterSet::~ClusterSet() {
  // A listener may drop the set during a background job, which cannot wait for itself.
  if (impl_->environment->background.IsCurrent()) DestroyOnAnotherThread(std::move(impl_));
}

void ClusterSet::Announce(const ClusteringReport& report,
                          const std::map<std::string, std::string>& host_options) {
  Environment& environment = *impl_->environment;
  XlaAutoClusteringActivity activity =
      MakeClusteringActivity(report, environment.options, environment.targets[0].level);
  for (const auto& [name, value] : host_options)
    (*activity.mutable_options())[name] = AsUtf8(value);
  environment.events.Send(std::move(activity));
}

void ClusterSet::SendRemark(const Remark& remark) { impl_->environment->events.Send(remark); }

void ClusterSet::SendRemarks(const std::vector<Remark>& remarks) {
  for (const Remark& remark : remarks) impl_->environment->events.Hold(remark);
  impl_->environment->events.SendHeld();
}

absl::StatusOr<const ClusterSet::Cluster*> ClusterSet::Add(std::string name, Graph graph) {
  if (impl_->environment->options.precision != Options::Precision::kPerNode)
    graph = WithWideHalves(std::move(graph), impl_->ops.table());
  std::list<Cluster> added(1);
  Cluster& cluster = added.front();
  ABSL_ASSIGN_OR_RETURN(cluster.graph,
                        Outline(std::move(name), std::move(graph), impl_->ops.table()));
  const auto make_runner = [&](const NodeSite& site) -> std::unique_ptr<NodeRunner> {
    auto runner = std::make_unique<ClusterRunner>(site, *impl_->environment);
    cluster.runner = runner.get();
    return runner;
  };
  ABSL_ASSIGN_OR_RETURN(cluster.graph_runner, GraphRunner::Create(cluster.graph, make_runner));
  const std::scoped_lock lock(impl_->mutex);
  impl_->clusters.splice(impl_->clusters.end(), added);
  return &cluster;
}

absl::StatusOr<std::vector<Datum>> ClusterSet::Run(const Cluster& cluster,
                                                   absl::Span<const Datum> inputs,
                                                   const RunConfig& config) const {
  const Graph& graph = cluster.graph;
  CLUSTERJIT_REQUIRE(inputs.size() == graph.inputs.size(), Describe(graph.nodes[0]), " takes ",
                     graph.inputs.size(), " inputs, got ", inputs.size());
  absl::FixedArray<const Datum*, 64> fed(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const ValueInfo& value = graph.values[graph.inputs[i]];
    const bool is_fed = !std::holds_alternative<std::monostate>(inputs[i]);
    CLUSTERJIT_REQUIRE(is_fed || value.constant.present(), "input '", value.name, "' is missing");
    fed[i] = is_fed ? &inputs[i] : nullptr;
  }
  const int64_t run = impl_->runs.fetch_add(1, std::memory_order_relaxed) + 1;
  return RunForCaller(*cluster.graph_runner, *impl_->environment, fed, config, run);
}

void ClusterSet::WaitForCompiles() const { impl_->environment->background.WaitUntilIdle(); }

bool ClusterSet::IsCompilingInBackground() const {
  return !impl_->environment->background.IsIdle();
}

SessionStatistics ClusterSet::Statistics() const {
  SessionStatistics statistics;
  statistics.set_runs(impl_->runs);
  statistics.set_evaluated_nodes(impl_->environment->evaluated_nodes);
  statistics.set_host_kernel_runs(impl_->environment->host_kernel_runs);
  const std::scoped_lock lock(impl_->mutex);
  for (const Cluster& cluster : impl_->clusters) {
    SessionStatistics::Cluster& entry = *statistics.add_clusters();
    entry.set_name(AsUtf8(cluster.runner->name()));
    FillStatistics(*cluster.runner, entry);
  }
  impl_->environment->profile.Fill(statistics);
  return statistics;
}

}  // namespace clusterjit
