#include "runtime/analysis/analysis_kernels.h"

#include <algorithm>
#include <chrono>
#include <map>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "compiler/compiler.h"
#include "frontend/lower.h"
#include "ir/dim_proto.h"
#include "ir/remark_proto.h"
#include "runtime/base/cores.h"
#include "runtime/base/files.h"
#include "runtime/base/names.h"
#include "runtime/events/event_sender.h"
#include "runtime/jit/compile_options.h"
#include "runtime/jit/signature.h"

namespace clusterjit {
namespace {

using Step = ExecutableProto::Step;

// A cluster's node, in the graph that feeds it.
struct Site {
  const Graph* graph;
  const Node* node;

  const Graph& body() const { return *node->bodies.front().graph; }
};

void FindClusters(const Graph& graph, std::map<std::string, Site>& sites) {
  for (const Node& node : graph.nodes) {
    if (node.op == kClusterOp && node.domain == kClusterDomain && !node.bodies.empty()) {
      sites[node.name] = {&graph, &node};
      continue;
    }
    for (const Body& body : node.bodies) FindClusters(*body.graph, sites);
  }
}

class ClusterAnalyzer {
 public:
  ClusterAnalyzer(const Site& site, const TracedCluster& traced, const OpTable& table,
                  Analysis::Cluster& cluster, Analysis& analysis)
      : site_(site), traced_(traced), table_(table), cluster_(cluster), analysis_(analysis) {}

  void Run(Form form, const CompileOptions& options) {
    const auto start = std::chrono::steady_clock::now();
    const absl::StatusOr<LoweredGraph> lowered = Lower(form);
    if (!lowered.ok()) return cluster_.set_not_compiled(AsUtf8(lowered.status().message()));
    const absl::StatusOr<ExecutableProto> executable = Compile(lowered->program, options);
    if (!executable.ok()) {
      cluster_.set_not_compiled(AsUtf8(executable.status().message()));
      return AddRemark({RemarkKind::kUnimplemented, cluster_.not_compiled()});
    }
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    cluster_.set_compile_seconds(elapsed.count());
    for (const std::string& object : executable->objects()) {
      cluster_.set_code_bytes(cluster_.code_bytes() + std::ssize(object));
    }
    std::vector<int64_t> symbols;
    for (const prim::SymbolSource& symbol : lowered->program.symbols) {
      symbols.push_back(symbol.example);
    }
    symbols.push_back(0);  // A loop's iteration.
    AddSteps(*executable, /*prologue=*/true, symbols);
    AddSteps(*executable, /*prologue=*/false, symbols);
    for (const ExecutableProto::Note& note : executable->notes()) AddRemark(FromProto(note));
  }

 private:
  absl::StatusOr<LoweredGraph> Lower(Form form) {
    const std::vector<bool> is_read = InputsReadByLowering(site_.body(), table_);
    std::vector<Signatures::Parameter> parameters;
    std::vector<Argument> arguments;
    for (size_t i = 0; i < is_read.size(); ++i) {
      const ValueInfo& value = site_.graph->values[site_.node->inputs[i]];
      const bool is_weight = value.constant.present();
      const TracedCluster::Input& input = traced_.inputs[i];
      CLUSTERJIT_REQUIRE(is_weight || input.example.present(), "the shape of '", value.name,
                         "' is not known before a run");
      CLUSTERJIT_REQUIRE(is_weight || input.has_elements || !is_read[i],
                         "its code depends on the elements of '", value.name,
                         "', which only a run has");
      parameters.push_back({.name = value.name, .shape = value.type.shape, .is_read = is_read[i]});
      arguments.push_back({is_weight ? &value.constant : &input.example, is_weight});
    }
    const Signatures signatures(std::move(parameters));
    cluster_.set_signature(AsUtf8(signatures.Readable(arguments, form)));
    ABSL_ASSIGN_OR_RETURN(const SavedArguments saved, signatures.Save(arguments));
    return LowerGraph(site_.body(), table_, signatures.LoweringInputs(saved, form));
  }

  bool IsNode(int32_t origin) const { return origin >= 0 && origin < std::ssize(traced_.node_ids); }

  void AddSteps(const ExecutableProto& executable, bool prologue,
                const std::vector<int64_t>& symbols) {
    const auto& steps = prologue ? executable.prologue() : executable.steps();
    for (int position = 0; position < steps.size(); ++position) {
      const Step& step = steps[position];
      if (step.kind() != Step::CALL) continue;
      Analysis::Kernel& kernel = *cluster_.add_kernels();
      kernel.set_step(position);
      kernel.set_symbol(executable.kernels(step.kernel()).symbol());
      kernel.set_flops(FromProto(step.flops()).Evaluate(symbols));
      kernel.set_bytes(FromProto(step.bytes_moved()).Evaluate(symbols));
      kernel.set_tasks(FromProto(step.tasks()).Evaluate(symbols));
      kernel.set_prologue(prologue);
      for (const int32_t origin : step.origins()) {
        if (IsNode(origin)) kernel.add_node_ids(traced_.node_ids[origin] + 1);
      }
    }
  }

  void AddRemark(const NodeRemark& given) const {
    const auto& [kind, message, origin] = given;
    Analysis::Remark& remark = kind == RemarkKind::kMissedFastPath
                                   ? *analysis_.add_missed_fast_paths()
                                   : *analysis_.add_remarks();
    remark.set_kind(RemarkName(kind));
    remark.set_message(message);
    remark.set_cluster(cluster_.name());
    if (!IsNode(origin)) return;
    remark.set_node_id(traced_.node_ids[origin] + 1);
    remark.set_node_name(AsUtf8(site_.body().nodes[origin].name));
    remark.set_op(AsUtf8(site_.body().nodes[origin].op));
  }

  const Site& site_;
  const TracedCluster& traced_;
  const OpTable& table_;
  Analysis::Cluster& cluster_;
  Analysis& analysis_;
};

}  // namespace

absl::Status AddKernels(const Trace& trace, const OpTable& table, const Options& options,
                        const Target& target, const std::vector<std::string>& listings,
                        Analysis& analysis) {
  std::map<std::string, Site> sites;
  FindClusters(trace.outlined, sites);
  const Form form =
      options.compile_mode == Options::CompileMode::kDynamic ? Form::kSymbolic : Form::kSpecialized;
  std::map<std::string, std::string> texts;
  CompileOptions compile{
      .codegen = ToCodegenOptions(options, target),
      .threads = static_cast<int>(std::min<int64_t>(options.threads, UsableCores())),
      .verify = !options.dump_dir.empty(),
  };
  int64_t compile_time = 0;
  for (const auto& [name, site] : sites)
    compile_time += EstimateCompileTime(*site.graph, *site.node);
  compile.codegen.general = form == Form::kSymbolic && UsesGeneralCode(options, compile_time);
  if (!listings.empty() || !options.dump_dir.empty()) {
    compile.dump = [&](std::string_view listing, const std::string& text) {
      texts[std::string(listing)] += text;
    };
  }
  for (Analysis::Cluster& cluster : *analysis.mutable_clusters()) {
    const std::string& name = cluster.name();
    ClusterAnalyzer(sites.at(name), trace.clusters.at(name), table, cluster, analysis)
        .Run(form, compile);
    for (const auto& [listing, text] : std::exchange(texts, {})) {
      if (std::ranges::count(listings, listing) > 0)
        (*cluster.mutable_stages())[listing] = AsUtf8(text);
      if (options.dump_dir.empty()) continue;
      ABSL_RETURN_IF_ERROR(
          WriteFileAtomically(absl::StrCat(options.dump_dir, "/", name, ".0.", listing), text));
    }
  }
  return absl::OkStatus();
}

}  // namespace clusterjit
