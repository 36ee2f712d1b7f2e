#include "runtime/session.h"

#include <malloc.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <filesystem>
#include <list>
#include <utility>

#include "absl/container/fixed_array.h"
#include "absl/container/flat_hash_map.h"
#include "absl/memory/memory.h"
#include "frontend/loading/model.h"
#include "ir/graph_utilities/value_types.h"
#include "passes/open_extents.h"
#include "passes/pipeline.h"
#include "passes/work_shares.h"
#include "proto/analysis.pb.h"
#include "runtime/analysis.h"
#include "runtime/base/interruption.h"
#include "runtime/base/names.h"
#include "runtime/graph/cluster_runner.h"
#include "runtime/graph/clustering_options.h"
#include "runtime/graph/feeds.h"
#include "runtime/graph/graph_runner.h"
#include "runtime/graph/graph_watcher.h"
#include "runtime/graph/op_runner.h"
#include "runtime/graph/op_set.h"
#include "runtime/graph/reports.h"
#include "runtime/graph/run.h"
#include "runtime/graph_edits.h"
#include "runtime/jit/environment.h"
#include "runtime/jit/run_purpose.h"
#include "runtime/library.h"
#include "runtime/probe_shapes.h"
#include "runtime/random_feeds.h"
#include "runtime/warnings.h"

namespace clusterjit {
namespace {

// Names and their positions.
class NameIndex {
 public:
  void Add(const std::string& name) {
    positions_.emplace(name, names_.size());
    names_.push_back(name);
  }

  absl::StatusOr<int> Find(std::string_view what, std::string_view name) const {
    const auto found = positions_.find(name);
    if (found == positions_.end()) return UnknownName(what, name, names_);
    return found->second;
  }

 private:
  std::vector<std::string> names_;
  absl::flat_hash_map<std::string, int> positions_;
};

}  // namespace

class Session::Impl {
 public:
  static absl::StatusOr<std::unique_ptr<Session>> Open(
      absl::FunctionRef<absl::StatusOr<Model>(const OpSet&)> load, const SessionConfig& config) {
    auto impl = std::make_unique<Impl>();
    ABSL_ASSIGN_OR_RETURN(impl->ops_, OpSet::Create(config.ops));
    ABSL_ASSIGN_OR_RETURN(impl->model_, load(impl->ops_));
    ABSL_RETURN_IF_ERROR(impl->Initialize(impl->model_, config));
    return absl::WrapUnique(new Session(std::move(impl)));
  }

  Impl() = default;
  Impl(const Impl&) = delete;
  Impl& operator=(const Impl&) = delete;
  ~Impl() {
    if (environment_) environment_->background.Stop();
  }

  // `fed` is ordered as by FindInput(), and null where nothing is fed.
  absl::StatusOr<std::vector<Datum>> Run(absl::Span<const Datum* const> fed,
                                         const RunConfig& config) {
    absl::FixedArray<const Datum*, 64> inputs(fed.size());
    std::list<Datum> aligned;
    for (size_t i = 0; i < fed.size(); ++i) {
      const Datum* value = fed[i];
      if (i < inputs_.size()) {
        ABSL_RETURN_IF_ERROR(CheckInput(inputs_[i], value != nullptr ? *value : nothing_));
      } else if (value != nullptr) {
        ABSL_RETURN_IF_ERROR(CheckInput(initializers_[i - inputs_.size()], *value));
      }
      if (value != nullptr && !IsAligned(*value)) {
        ABSL_ASSIGN_OR_RETURN(aligned.emplace_back(), Align(*value));
        value = &aligned.back();
      }
      inputs[graph_positions_[i]] = value;
    }
    const int64_t run = runs_.fetch_add(1, std::memory_order_relaxed) + 1;
    auto outputs = RunForCaller(*graph_runner_, *environment_, inputs, config, run);
    if (watcher_ != nullptr) watcher_->EndRun(outputs.ok());
    return outputs;
  }

 private:
  friend class Session;

  absl::Status Initialize(Model& model, const SessionConfig& config) {
    const OpTable& table = ops_.table();
    ABSL_ASSIGN_OR_RETURN(environment_, Environment::Create(config, model, table));
    for (const std::string& warning : model.warnings) Warn(warning);
    ABSL_RETURN_IF_ERROR(CheckOpsSupported(model.graph, table));
    ABSL_RETURN_IF_ERROR(BindConstants(model.graph, config.constants));
    ABSL_RETURN_IF_ERROR(AddOutputs(model.graph, config.extra_outputs));
    const Options& options = environment_->options;
    const auto opset = model.opsets.find("");
    ABSL_RETURN_IF_ERROR(KeepLastPositions(model.graph, options.last_position,
                                           opset == model.opsets.end() ? 0 : opset->second));
    watcher_ = config.watcher;
    ClusteringOptions clustering = ToClusteringOptions(options);
    clustering.compile_all = watcher_ != nullptr;
    ABSL_ASSIGN_OR_RETURN(PipelineResult result, RunPipeline(model.graph, table, clustering));
    graph_ = std::move(result.graph);
    if (watcher_ != nullptr)
      ABSL_RETURN_IF_ERROR(watcher_->Start(graph_, result.unclustered, *environment_));
    DescribeModel(model);
    ABSL_ASSIGN_OR_RETURN(graph_runner_,
                          GraphRunner::Create(graph_, std::bind_front(&Impl::MakeRunner, this)));

    report_ = MakeClusteringReport(result, model.file_node_count);
    EventSender& events = environment_->events;
    events.EstimateWorkWith([this] { return EstimateWorkShares(model_.graph, ops_.table()); });
    events.Send(MakeClusteringActivity(report_, options, environment_->targets[0].level));
    for (const auto& [node, reason, uncompilable] : result.unclustered) {
      if (!uncompilable || options.auto_jit == Options::AutoJit::kOff) continue;
      events.Hold(Remark{RemarkKind::kUnimplemented, reason, "", node.name, node.op});
    }
    events.SendHeld();
    return options.compile_mode == Options::CompileMode::kCacheOnly ? CheckCached()
                                                                    : absl::OkStatus();
  }

  // Clusters in subgraphs are left to the runs, which may never reach them.
  absl::Status CheckCached() {
    for (const Node& node : graph_.nodes) {
      if (node.domain != kClusterDomain) continue;
      ABSL_RETURN_IF_ERROR(clusters_.at(node.name)->policy().CheckCached(graph_));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::unique_ptr<NodeRunner>> MakeRunner(const NodeSite& site) {
    std::unique_ptr<NodeRunner> runner;
    if (site.node.domain == kClusterDomain) {
      auto cluster = std::make_unique<ClusterRunner>(site, *environment_);
      clusters_[cluster->name()] = cluster.get();
      runner = std::move(cluster);
    } else {
      ABSL_ASSIGN_OR_RETURN(
          runner, MakeOpRunner(site, *environment_, std::bind_front(&Impl::MakeRunner, this)));
    }
    return watcher_ != nullptr ? watcher_->Wrap(site, std::move(runner)) : std::move(runner);
  }

  void DescribeModel(const Model& model) {
    const Graph& graph = model.graph;
    for (const bool with_default : {false, true}) {
      for (int position = 0; position < graph.inputs.size(); ++position) {
        const ValueInfo& input = graph.values[graph.inputs[position]];
        if (input.constant.present() != with_default) continue;
        (with_default ? initializers_ : inputs_).push_back({input.name, input.type});
        input_names_.Add(input.name);
        graph_positions_.push_back(position);
      }
    }
    for (size_t i = 0; i < graph.outputs.size(); ++i) {
      const ValueInfo& declared = graph.values[graph.outputs[i]];
      ValueType inferred = graph_.values[graph_.outputs[i]].type;
      if (declared.type.shape) inferred.shape.reset();
      FillIn(outputs_.emplace_back(declared.name, declared.type).type, inferred);
      output_names_.Add(declared.name);
    }
    for (const Node& node : graph.nodes) {
      NodeSpec& spec = nodes_.emplace_back(node.name, node.op);
      for (const ValueId id : node.outputs) {
        if (id != kNoValue) spec.outputs.push_back(graph.values[id].name);
      }
    }
    source_ = model.source;
    metadata_ = {.producer = model.producer,
                 .graph_name = graph.name,
                 .domain = model.domain,
                 .description = model.description,
                 .graph_description = model.graph_description,
                 .model_version = model.model_version,
                 .ir_version = model.ir_version,
                 .fingerprint = model.fingerprint,
                 .opsets = model.opsets,
                 .custom = model.metadata};
  }

  std::vector<ValueSpec> inputs_, initializers_, outputs_;
  NameIndex input_names_, output_names_;
  std::vector<int> graph_positions_;  // Of each input and initializer among the graph's inputs.
  std::vector<NodeSpec> nodes_;
  ModelMetadata metadata_;
  ModelSource source_;
  ClusteringReport report_;
  Model model_;  // For Analyze() and estimates.

  OpSet ops_;
  std::unique_ptr<Environment> environment_;
  Graph graph_;
  std::unique_ptr<GraphRunner> graph_runner_;
  absl::flat_hash_map<std::string, ClusterRunner*> clusters_;
  GraphWatcher* watcher_ = nullptr;
  const Datum nothing_;
  std::atomic<int64_t> runs_ = 0;
};

absl::StatusOr<std::unique_ptr<Session>> Session::FromFile(const std::string& path,
                                                           SessionConfig config) {
  std::string& name = config.options.model_name;
  if (name.empty()) name = std::filesystem::path(path.c_str()).filename();
  const auto load = [&](const OpSet& ops) { return ops.LoadFile(path); };
  return CatchingOutOfMemory([&] { return Impl::Open(load, config); });
}

absl::StatusOr<std::unique_ptr<Session>> Session::FromBytes(std::string bytes,
                                                            SessionConfig config) {
  const auto load = [&](const OpSet& ops) { return ops.LoadBytes(std::move(bytes)); };
  return CatchingOutOfMemory([&] { return Impl::Open(load, config); });
}

absl::StatusOr<std::unique_ptr<Session>> Session::FromSource(const ModelSource& source,
                                                             SessionConfig config) {
  const auto load = [&](const OpSet& ops) { return ops.LoadSource(source); };
  return CatchingOutOfMemory([&] { return Impl::Open(load, config); });
}

absl::StatusOr<ModelSource> Session::ReadSource(const std::string& path) {
  return CatchingOutOfMemory([&]() -> absl::StatusOr<ModelSource> {
    ABSL_ASSIGN_OR_RETURN(Model model, LoadModelFile(path, OpTable::Builtin()));
    return std::move(model.source);
  });
}

Session::Session(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {
  [[maybe_unused]] static const int registered = std::atexit(Shutdown);
}

Session::~Session() {
  // A listener may drop the session during a background job, which cannot wait for itself.
  if (impl_->environment_->background.IsCurrent()) {
    DestroyOnAnotherThread(std::move(impl_));
  }
}

const std::vector<ValueSpec>& Session::inputs() const { return impl_->inputs_; }
const std::vector<ValueSpec>& Session::overridable_initializers() const {
  return impl_->initializers_;
}
const std::vector<ValueSpec>& Session::outputs() const { return impl_->outputs_; }
const ModelMetadata& Session::metadata() const { return impl_->metadata_; }
const std::vector<NodeSpec>& Session::nodes() const { return impl_->nodes_; }
const Options& Session::options() const { return impl_->environment_->options; }
const ModelSource& Session::source() const { return impl_->source_; }
absl::Status Session::CheckFilesUnchanged() const {
  return impl_->model_.weights->CheckUnchanged();
}
const ClusteringReport& Session::clustering_report() const { return impl_->report_; }

absl::StatusOr<int> Session::FindInput(std::string_view name) const {
  return impl_->input_names_.Find("input", name);
}

absl::StatusOr<int> Session::FindOutput(std::string_view name) const {
  return impl_->output_names_.Find("output", name);
}

absl::StatusOr<std::vector<Datum>> Session::Run(const Feeds& feeds,
                                                absl::Span<const std::string> output_names,
                                                const RunConfig& config) const {
  std::vector<const Datum*> fed(impl_->graph_positions_.size());
  for (const auto& [name, value] : feeds) {
    ABSL_ASSIGN_OR_RETURN(const int position, FindInput(name));
    if (!std::holds_alternative<std::monostate>(value)) fed[position] = &value;
  }
  std::vector<int> positions(output_names.size());
  for (size_t i = 0; i < positions.size(); ++i) {
    ABSL_ASSIGN_OR_RETURN(positions[i], FindOutput(output_names[i]));
  }
  ABSL_ASSIGN_OR_RETURN(std::vector<Datum> all, impl_->Run(fed, config));
  if (positions.empty()) return all;
  std::vector<Datum> chosen;
  chosen.reserve(positions.size());
  std::vector<bool> taken(all.size());
  for (const int position : positions) {
    chosen.push_back(all[position]);
    if (taken[position]) ABSL_RETURN_IF_ERROR(MakeUnshared(chosen.back()));
    taken[position] = true;
  }
  return chosen;
}

absl::StatusOr<std::vector<Datum>> Session::RunPositional(absl::Span<const Datum> inputs,
                                                          const RunConfig& config) const {
  absl::FixedArray<const Datum*, 64> fed(impl_->graph_positions_.size(), nullptr);
  CLUSTERJIT_REQUIRE(inputs.size() <= fed.size(), "the model takes at most ", fed.size(),
                     " inputs, got ", inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!std::holds_alternative<std::monostate>(inputs[i])) fed[i] = &inputs[i];
  }
  return impl_->Run(fed, config);
}

absl::StatusOr<Feeds> Session::CompleteFeeds(Feeds feeds, const DimValues& dims,
                                             uint64_t seed) const {
  for (const auto& [name, value] : feeds) ABSL_RETURN_IF_ERROR(FindInput(name).status());
  return AddRandomFeeds(WithNamedDims(inputs()), std::move(feeds), dims, seed);
}

absl::StatusOr<Feeds> Session::FindRunnableFeeds(const Feeds& feeds, const DimValues& dims,
                                                 uint64_t seed, const RunConfig& config) const {
  for (const auto& [name, value] : feeds) ABSL_RETURN_IF_ERROR(FindInput(name).status());
  return RunOnFirstValidShape(*this, feeds, dims, seed, config);
}

absl::StatusOr<std::optional<DimValues>> Session::SuggestDims(const DimValues& start,
                                                              const std::set<std::string>& free,
                                                              const RunConfig& config) const {
  ABSL_RETURN_IF_ERROR(CheckFilesUnchanged());
  const InterruptionScope interruption(config, /*owner=*/nullptr);
  return CatchingOutOfMemory([&]() -> absl::StatusOr<std::optional<DimValues>> {
    std::optional<DimValues> dims = SuggestExtents(impl_->model_.graph, impl_->ops_.table(), start,
                                                   free, [] { return !CheckInterruption().ok(); });
    ABSL_RETURN_IF_ERROR(interruption.status());
    return dims;
  });
}

absl::Status Session::Replay(const XlaJitCompilationActivity& event,
                             const RunConfig& config) const {
  const auto found = impl_->clusters_.find(event.cluster_name());
  CLUSTERJIT_REQUIRE(found != impl_->clusters_.end(), "the model has no such cluster");
  ABSL_RETURN_IF_ERROR(CheckFilesUnchanged());
  const InterruptionScope interruption(config, /*owner=*/nullptr);
  ClusterRunner& cluster = *found->second;
  const absl::Status status =
      CatchingOutOfMemory([&] { return cluster.policy().Replay(event, cluster.constants()); });
  impl_->environment_->events.SendHeld();
  return status;
}

absl::Status Session::Warmup(Feeds feeds, const DimValues& dims, const RunConfig& config) const {
  for (const auto& [name, value] : feeds) ABSL_RETURN_IF_ERROR(FindInput(name).status());
  if (options().compile_mode != Options::CompileMode::kStrict &&
      LeavesExtentsOpen(*this, feeds, dims)) {
    const AllShapesScope all_shapes;
    ABSL_RETURN_IF_ERROR(RunOnProbeShapes(*this, feeds, {dims}, config));
  } else {
    const BestCodeScope best_code;
    ABSL_RETURN_IF_ERROR(FindRunnableFeeds(feeds, dims, /*seed=*/0, config).status());
  }
  ABSL_RETURN_IF_ERROR(WaitForCompiles(config));
  // What the compiler has freed would otherwise be copied into each forked worker that reuses it.
  malloc_trim(0);
  return absl::OkStatus();
}

void Session::WaitForCompiles() const { impl_->environment_->background.WaitUntilIdle(); }

absl::Status Session::WaitForCompiles(const RunConfig& config) const {
  const InterruptionScope interruption(config, /*owner=*/nullptr);
  const Background& background = impl_->environment_->background;
  return WaitInterruptibly([&] { return background.IsCurrent() || background.IsIdle(); });
}

ListenerHandle Session::AddListener(std::shared_ptr<XlaActivityListener> listener) {
  return impl_->environment_->events.listeners().Add(std::move(listener));
}

absl::StatusOr<Analysis> Session::Analyze(const AnalysisRequest& request) const {
  ABSL_RETURN_IF_ERROR(CheckFilesUnchanged());
  Options own = options();
  own.dump_dir.clear();  // The files there are the session's.
  return AnalyzeModel(impl_->model_, impl_->ops_.table(), own, request);
}

SessionStatistics Session::Statistics() const {
  SessionStatistics statistics;
  statistics.set_runs(impl_->runs_);
  statistics.set_evaluated_nodes(impl_->environment_->evaluated_nodes);
  statistics.set_host_kernel_runs(impl_->environment_->host_kernel_runs);
  for (const ClusteringReport::Cluster& reported : impl_->report_.clusters()) {
    SessionStatistics::Cluster& entry = *statistics.add_clusters();
    entry.set_name(reported.name());
    const auto found = impl_->clusters_.find(reported.name());
    if (found != impl_->clusters_.end()) FillStatistics(*found->second, entry);
  }
  impl_->environment_->profile.Fill(statistics);
  return statistics;
}

}  // namespace clusterjit
