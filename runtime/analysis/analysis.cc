#include "runtime/analysis.h"

#include <algorithm>
#include <chrono>
#include <deque>
#include <limits>
#include <optional>
#include <set>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "compiler/compiler.h"
#include "frontend/loading/model.h"
#include "passes/trace.h"
#include "proto/analysis.pb.h"
#include "runtime/analysis/analysis_graph.h"
#include "runtime/analysis/analysis_kernels.h"
#include "runtime/analysis/remedies.h"
#include "runtime/base/cores.h"
#include "runtime/base/files.h"
#include "runtime/base/names.h"
#include "runtime/events/event_sender.h"
#include "runtime/graph/clustering_options.h"
#include "runtime/graph/run.h"
#include "runtime/jit/compile_options.h"
#include "runtime/library.h"

namespace clusterjit {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kFormatVersion = 1;
// From here on, the evaluator takes a millisecond or so.
constexpr int64_t kSlowFlops = 250'000;

double SecondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

// Exact wherever int64 is, and does not wrap.
long double ValueOf(const Dim& dim, const std::vector<int64_t>& symbols) {
  auto sum = static_cast<long double>(dim.constant());
  for (const Term& term : dim.terms()) {
    auto product = static_cast<long double>(term.coefficient);
    for (const AtomPtr& atom : term.atoms) product *= Dim::FromTerm({1, {atom}}).Evaluate(symbols);
    sum += product;
  }
  return sum;
}

// The FLOPs of a set of nodes, by op type.
struct Tally {
  struct Op {
    int64_t count = 0;
    std::optional<Dim> flops;
  };

  void Add(const std::string& op, const std::optional<Dim>& node_flops) {
    Op& entry = ops[op];
    ++entry.count;
    if (!node_flops) return;
    entry.flops = entry.flops.value_or(0) + *node_flops;
    flops += *node_flops;
  }

  std::map<std::string, Op> ops;
  Dim flops;
};

// The graph as traced, with the initializers that no node uses.
Graph WithUnusedConstants(Graph traced, const Graph& original) {
  std::set<std::string> names;
  for (const ValueInfo& value : traced.values) names.insert(value.name);
  for (const ValueInfo& value : original.values) {
    if (value.constant.present() && !names.contains(value.name)) traced.values.push_back(value);
  }
  return traced;
}

void DescribeModel(const Model& model, Analysis::Model& message) {
  message.set_ir_version(model.ir_version);
  message.set_model_version(model.model_version);
  message.set_producer(AsUtf8(model.producer));
  message.set_producer_version(AsUtf8(model.producer_version));
  message.set_domain(AsUtf8(model.domain));
  message.set_doc(AsUtf8(model.description));
  message.set_graph_doc(AsUtf8(model.graph_description));
  message.set_fingerprint(model.fingerprint);
  message.set_file_node_count(model.file_node_count);
  for (const auto& [domain, opset] : model.opsets)
    (*message.mutable_opsets())[AsUtf8(domain)] = opset;
  for (const auto& [key, value] : model.metadata) {
    (*message.mutable_metadata())[AsUtf8(key)] = AsUtf8(value);
  }
  for (const std::string& warning : model.warnings) message.add_warnings(AsUtf8(warning));
}

// Turns a trace into its message. An id there is one more than in the trace.
class Writer {
 public:
  Writer(const Model& model, const OpTable& table, const Options& options, const Trace& trace,
         Analysis& analysis)
      : model_(model), table_(table), options_(options), trace_(trace), analysis_(analysis) {}

  absl::Status AddDimensions(const AnalysisRequest& request) {
    for (const auto& [name, extent] : request.dims) {
      if (std::ranges::count(trace_.symbols, name) > 0) continue;
      return absl::OutOfRangeError(UnknownName("dimension", name, trace_.symbols).message());
    }
    for (const std::string& name : trace_.symbols) {
      const auto given = request.dims.find(name);
      Analysis::Dimension& dimension = *analysis_.add_dimensions();
      dimension.set_name(AsUtf8(name));
      dimension.set_given(given != request.dims.end());
      dimension.set_example(dimension.given() ? given->second : 1);
      examples_.push_back(dimension.example());
    }
    return absl::OkStatus();
  }

  void AddGraphs() {
    AddAbsorbedNodes();
    docs_.resize(trace_.histories.size());
    nodes_.resize(trace_.histories.size());
    auto facts = trace_.original.nodes.begin();
    DescribeGraph(
        WithUnusedConstants(trace_.original.graph, model_.graph), model_,
        [&](const Node& node, Analysis::Node& message) {
          std::deque<const std::string*>& docs = docs_by_node_[{node.name, node.op}];
          if (!docs.empty()) {
            docs_[facts->id] = AsUtf8(*docs.front());
            docs.pop_front();
          }
          Complete(node, *facts++, message);
        },
        *analysis_.mutable_file_graph());
    facts = trace_.simplified.nodes.begin();
    DescribeGraph(
        trace_.simplified.graph, model_,
        [&](const Node& node, Analysis::Node& message) {
          Complete(node, *facts, message);
          Count(node, *facts++, message);
        },
        *analysis_.mutable_graph());
    for (const auto& [name, extent] : trace_.simplified.extents) {
      (*analysis_.mutable_extents())[AsUtf8(name)] = extent;
    }
  }

  void AddTotals() {
    analysis_.set_node_count(std::ssize(trace_.simplified.nodes));
    Fill(total_.flops, *analysis_.mutable_flops());
    Fill(total_, *analysis_.mutable_ops());
    for (Analysis::Cluster& cluster : *analysis_.mutable_clusters()) {
      const Tally& tally = by_cluster_[cluster.name()];
      Fill(tally.flops, *cluster.mutable_flops());
      Fill(tally, *cluster.mutable_ops());
      const long double whole = ValueOf(total_.flops, examples_);
      const long double share = whole > 0 ? ValueOf(tally.flops, examples_) / whole : 0;
      cluster.set_flop_share(std::clamp(static_cast<double>(share), 0.0, 1.0));
    }
  }

  void AddPasses() {
    Analysis::Pass& import = *analysis_.add_passes();
    import.set_name("import");
    import.set_nodes_after(std::ssize(trace_.original.nodes));
    // A function's own Constant nodes and calls come and go within the step.
    import.set_nodes_removed(analysis_.absorbed_nodes_size());
    import.set_nodes_added(import.nodes_after() + import.nodes_removed() - model_.file_node_count);
    for (const PassRecord& record : trace_.passes) {
      Analysis::Pass& pass = *analysis_.add_passes();
      pass.set_name(record.pass);
      pass.set_nodes_added(record.added);
      pass.set_nodes_removed(record.removed);
      pass.set_nodes_after(record.nodes_after);
      pass.set_seconds(record.seconds);
    }
  }

  void AddRefusedMerges() {
    for (const TracedMerge& merge : trace_.refused_merges) {
      Analysis::RefusedMerge& entry = *analysis_.add_refused_merges();
      entry.set_producer_id(merge.producer_id + 1);
      entry.set_consumer_id(merge.consumer_id + 1);
      entry.set_reason(merge.reason);
      if (merge.option.empty()) continue;
      *entry.mutable_remedy() = RemedyFor(merge.option, *nodes_[merge.consumer_id], options_);
    }
  }

 private:
  void Fill(const Dim& dim, Analysis::Quantity& quantity) const {
    // Exporters write names such as "past + 1".
    const auto spell = [&](int id) {
      const std::string name = AsUtf8(trace_.symbols[id]);
      return name.find_first_of(" +-*/") == std::string::npos ? name : absl::StrCat("(", name, ")");
    };
    quantity.set_expression(dim.ToString(spell));
    quantity.set_symbolic(!dim.is_constant());
    quantity.set_value(static_cast<int64_t>(
        std::clamp<long double>(ValueOf(dim, examples_), 0, std::numeric_limits<int64_t>::max())));
  }

  void Fill(const Tally& tally, google::protobuf::RepeatedPtrField<Analysis::OpTotal>& ops) const {
    for (const auto& [op, entry] : tally.ops) {
      Analysis::OpTotal& total = *ops.Add();
      total.set_op(op);
      total.set_count(entry.count);
      if (entry.flops) Fill(*entry.flops, *total.mutable_flops());
    }
    std::stable_sort(ops.pointer_begin(), ops.pointer_end(),
                     [](const auto* a, const auto* b) { return a->count() > b->count(); });
  }

  void AddAbsorbedNodes() {
    auto id = static_cast<int32_t>(trace_.histories.size());
    for (const SourceNode& source : model_.source_nodes) {
      if (source.fate == SourceNode::Fate::kKept) {
        docs_by_node_[{source.name, source.op}].push_back(&source.doc);
        continue;
      }
      Analysis::Node& node = *analysis_.add_absorbed_nodes();
      node.set_id(++id);
      node.set_name(AsUtf8(source.name));
      node.set_op(AsUtf8(source.op));
      node.set_domain(AsUtf8(source.domain));
      node.set_doc(AsUtf8(source.doc));
      node.set_supported(true);
      node.set_removed_by("import");
      if (source.fate == SourceNode::Fate::kInlined) {
        node.set_removal(absl::StrCat("Inlines functions. Its nodes have names that start with '",
                                      node.name(), "/'"));
        continue;
      }
      Analysis::Value& output = *node.add_outputs();
      output.set_kind(Analysis::Value::CONSTANT);
      output.set_name(AsUtf8(source.constant));
      node.set_removal(absl::StrCat("Turns Constant nodes into constants. Its result is now the ",
                                    "constant '", output.name(), "'"));
    }
  }

  void Complete(const Node& node, const TracedGraph::Facts& facts, Analysis::Node& message) const {
    const NodeHistory& history = trace_.histories[facts.id];
    message.set_id(facts.id + 1);
    message.set_doc(docs_[facts.id]);
    if (facts.flops) Fill(*facts.flops, *message.mutable_flops());
    message.set_cluster(history.cluster);
    message.set_reason(AsUtf8(history.reason));
    message.set_uncompilable(history.uncompilable);
    message.set_removed_by(history.removed_by);
    message.set_removal(AsUtf8(history.removal));
    message.set_added_by(history.added_by);
    message.set_supported(table_.Find(node) != nullptr);
    message.set_error(AsUtf8(facts.error));
    if (history.option.empty()) return;
    *message.mutable_remedy() = RemedyFor(history.option, node, options_);
  }

  // For a node that stays.
  void Count(const Node& node, const TracedGraph::Facts& facts, const Analysis::Node& message) {
    nodes_[facts.id] = &node;
    total_.Add(message.op(), facts.flops);
    if (!facts.flops) analysis_.set_unknown_flops(analysis_.unknown_flops() + 1);
    if (!message.cluster().empty()) {
      by_cluster_[message.cluster()].Add(message.op(), facts.flops);
      ClusterNamed(message.cluster()).add_node_ids(message.id());
    }
    const auto remark = [&](RemarkKind kind, const std::string& text) {
      Analysis::Remark& entry = *analysis_.add_remarks();
      entry.set_kind(RemarkName(kind));
      entry.set_message(text);
      entry.set_cluster(message.cluster());
      entry.set_node_id(message.id());
      entry.set_node_name(message.name());
      entry.set_op(message.op());
    };
    if (message.uncompilable() && options_.auto_jit != Options::AutoJit::kOff) {
      remark(RemarkKind::kUnimplemented, message.reason());
    }
    if (message.cluster().empty() && trace_.refusal.empty() && !message.uncompilable() &&
        message.flops().value() >= kSlowFlops) {
      remark(RemarkKind::kSlow,
             absl::StrCat("about ", message.flops().value(),
                          " operations run on the evaluator, not as compiled code"));
    }
    for (const NodeRemark& entry : trace_.histories[facts.id].remarks) {
      remark(entry.kind, AsUtf8(entry.message));
    }
  }

  // Clusters are listed by number.
  Analysis::Cluster& ClusterNamed(const std::string& name) {
    if (clusters_.empty()) {
      std::vector<std::string> names;
      for (const auto& [other, cluster] : trace_.clusters) names.push_back(other);
      std::ranges::stable_sort(names, {}, &std::string::size);
      for (const std::string& other : names) {
        (clusters_[other] = analysis_.add_clusters())->set_name(other);
      }
    }
    return *clusters_.at(name);
  }

  const Model& model_;
  const OpTable& table_;
  const Options& options_;
  const Trace& trace_;
  Analysis& analysis_;

  std::vector<int64_t> examples_;  // By symbol.
  // By name and op, which need not be unique.
  std::map<std::pair<std::string, std::string>, std::deque<const std::string*>> docs_by_node_;
  std::vector<std::string> docs_;   // By id.
  std::vector<const Node*> nodes_;  // Likewise, of the simplified graph.
  std::map<std::string, Analysis::Cluster*> clusters_;
  Tally total_;
  std::map<std::string, Tally> by_cluster_;
};

absl::Status CheckRequest(const Options& options, const AnalysisRequest& request) {
  ABSL_RETURN_IF_ERROR(options.Validate());
  ABSL_RETURN_IF_ERROR(CheckOptimizationNames(options));
  for (const auto& [name, extent] : request.dims) {
    if (extent < 0)
      return absl::OutOfRangeError(absl::StrCat("dimension '", name, "' is negative"));
  }
  const std::vector<std::string> known = AnalysisStages();
  for (const std::string& name : request.stages) {
    if (std::ranges::count(known, name) == 0) return UnknownName("stage", name, known);
  }
  return OptionError("dump_dir", MakeFolders(options.dump_dir));
}

absl::StatusOr<Analysis> Analyze(const Model& model, const OpTable& table,
                                 const Options& given_options, const AnalysisRequest& request) {
  const Clock::time_point start = Clock::now();
  ABSL_RETURN_IF_ERROR(CheckRequest(given_options, request));
  Options options = given_options;
  if (options.threads == 0) options.threads = UsableCores();
  ABSL_ASSIGN_OR_RETURN(const Target target, ResolveTarget(options.cpu));

  std::vector<std::string> stages = request.stages;
  const TraceOptions trace_options{
      .example =
          [&](const std::string& name) {
            const auto given = request.dims.find(name);
            return given == request.dims.end() ? 1 : given->second;
          },
      .is_given = [&](const std::string& name) { return request.dims.contains(name); },
      .text = std::erase(stages, "graph") > 0};
  ABSL_ASSIGN_OR_RETURN(
      const Trace trace,
      TracePipeline(model.graph, table, ToClusteringOptions(options), trace_options));
  Analysis analysis;
  analysis.set_format_version(kFormatVersion);
  analysis.set_library_version(Version());
  analysis.set_compiler_identity(CompilerIdentity());
  analysis.set_cpu_level(target.level);
  for (const OptionInfo& option : DescribeOptions()) {
    (*analysis.mutable_options())[option.name] = AsUtf8(options.Get(option.name).value_or(""));
  }
  DescribeModel(model, *analysis.mutable_model());
  const absl::Status supported = CheckOpsSupported(model.graph, table);
  analysis.set_unrunnable(AsUtf8(trace.refusal.empty() ? supported.message() : trace.refusal));
  analysis.set_invalid(!trace.refusal.empty());
  analysis.set_graph_text(AsUtf8(trace.text));

  Writer writer(model, table, options, trace, analysis);
  ABSL_RETURN_IF_ERROR(writer.AddDimensions(request));
  writer.AddGraphs();
  writer.AddTotals();
  writer.AddPasses();
  writer.AddRefusedMerges();
  if (request.kernels || !stages.empty() || !options.dump_dir.empty()) {
    ABSL_RETURN_IF_ERROR(AddKernels(trace, table, options, target, stages, analysis));
  }
  analysis.set_seconds(SecondsSince(start));
  return analysis;
}

absl::StatusOr<Analysis> AnalyzeLoaded(const std::function<absl::StatusOr<Model>()>& load,
                                       const Options& options, const AnalysisRequest& request) {
  const Clock::time_point start = Clock::now();
  ABSL_ASSIGN_OR_RETURN(const Model model, CatchingOutOfMemory(load));
  const double import_seconds = SecondsSince(start);
  ABSL_ASSIGN_OR_RETURN(Analysis analysis,
                        AnalyzeModel(model, OpTable::Builtin(), options, request));
  analysis.mutable_passes(0)->set_seconds(import_seconds);
  analysis.set_seconds(SecondsSince(start));
  return analysis;
}

}  // namespace

std::vector<std::string> AnalysisStages() {
  std::vector<std::string> names = {"graph"};
  names.insert(names.end(), std::begin(kListingNames), std::end(kListingNames));
  return names;
}

absl::StatusOr<Analysis> AnalyzeModel(const Model& model, const OpTable& table,
                                      const Options& options, const AnalysisRequest& request) {
  return CatchingOutOfMemory([&] { return Analyze(model, table, options, request); });
}

absl::StatusOr<Analysis> AnalyzeFile(const std::string& path, const Options& options,
                                     const AnalysisRequest& request) {
  ABSL_ASSIGN_OR_RETURN(
      Analysis analysis,
      AnalyzeLoaded([&] { return LoadModelFile(path, OpTable::Builtin()); }, options, request));
  analysis.mutable_model()->set_path(AsUtf8(path));
  return analysis;
}

absl::StatusOr<Analysis> AnalyzeBytes(std::string bytes, const Options& options,
                                      const AnalysisRequest& request) {
  return AnalyzeLoaded([&] { return LoadModelBytes(std::move(bytes), OpTable::Builtin()); },
                       options, request);
}

}  // namespace clusterjit
