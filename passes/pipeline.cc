#include "passes/pipeline.h"

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <memory>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "ir/graph_dialect/conversion.h"
#include "llvm/Support/Error.h"
#include "mlir/Pass/PassManager.h"
#include "passes/passes.h"
#include "passes/queries.h"

namespace clusterjit {
namespace passes {

std::vector<std::unique_ptr<mlir::Pass>> CreateClusteringPasses(const ClusteringOptions& options) {
  const auto list = [](const std::vector<std::string>& names) {
    return llvm::SmallVector<std::string>(names.begin(), names.end());
  };
  std::vector<std::unique_ptr<mlir::Pass>> passes;
  // Before inference, so that a node which never runs cannot fail the model.
  if (!options.keep_nodes) {
    passes.push_back(createRemoveDeadNodes());
    passes.push_back(createRemoveIdentities());
  }
  passes.push_back(createInferTypes());
  if (!options.keep_nodes) {
    passes.push_back(createFoldConstants());
    // Nodes are equal only once their literals are one value.
    passes.push_back(createMergeLiterals());
    passes.push_back(createMergeCommonNodes());
    passes.push_back(createRemoveDeadNodes());
  }
  passes.push_back(createMarkForCompilation({.auto_jit = options.auto_jit,
                                             .min_cluster_size = options.min_cluster_size,
                                             .max_cluster_size = options.max_cluster_size,
                                             .ops_to_cluster = list(options.ops_to_cluster),
                                             .exclude_ops = list(options.exclude_ops),
                                             .exclude_nodes = list(options.exclude_nodes),
                                             .clustering_fuel = options.clustering_fuel}));
  passes.push_back(createDeclusterShapes());
  return passes;
}

namespace {

struct Census {
  explicit Census(ModelOp model) {
    model.walk([&](mlir::Operation* op) {
      nodes += mlir::isa<NodeOp>(op) ? 1 : 0;
      constants += mlir::isa<graph::LiteralOp, graph::WeightOp>(op) ? 1 : 0;
    });
  }

  int64_t nodes = 0;
  int64_t constants = 0;
};

// Runs passes one at a time, recording and dumping what each did.
class PassRunner {
 public:
  PassRunner(ModelOp model, std::string dump_dir, std::vector<PassRecord>& records)
      : model_(model), dump_dir_(std::move(dump_dir)), records_(records), census_(model) {}

  absl::Status Run(std::unique_ptr<mlir::Pass> pass) {
    const std::string name = pass->getArgument().str();
    std::string error;
    const mlir::ScopedDiagnosticHandler handler(
        model_.getContext(), [&](mlir::Diagnostic& diagnostic) { error = diagnostic.str(); });
    auto manager = mlir::PassManager::on<ModelOp>(model_.getContext());
    manager.enableVerifier(false);
    manager.addPass(std::move(pass));
    const auto start = std::chrono::steady_clock::now();
    if (mlir::failed(manager.run(model_))) return absl::InvalidArgumentError(error);
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;

    const Census before = std::exchange(census_, Census(model_));
    const auto rise = [](int64_t from, int64_t to) { return std::max<int64_t>(to - from, 0); };
    records_.push_back({.pass = name,
                        .added = rise(before.nodes, census_.nodes),
                        .removed = rise(census_.nodes, before.nodes),
                        .nodes_after = census_.nodes,
                        .seconds = elapsed.count(),
                        .constants_added = rise(before.constants, census_.constants),
                        .constants_removed = rise(census_.constants, before.constants)});
    return Dump(name);
  }

  absl::Status Dump(const std::string& step) {
    if (dump_dir_.empty()) return absl::OkStatus();
    std::error_code ignored;  // Writing the file reports it.
    std::filesystem::create_directories(dump_dir_, ignored);
    const std::string path =
        absl::StrFormat("%s/graph.%02d.%s.mlir", dump_dir_, records_.size(), step);
    llvm::Error error = llvm::writeToOutput(path, [&](llvm::raw_ostream& out) {
      model_->print(out);
      return llvm::Error::success();
    });
    if (!error) return absl::OkStatus();
    return absl::InvalidArgumentError("cannot write to dump_dir: " + toString(std::move(error)));
  }

 private:
  ModelOp model_;
  std::string dump_dir_;
  std::vector<PassRecord>& records_;
  Census census_;
};

NodeRef RefTo(NodeOp node) { return {node.getNodeName().str(), node.getOpType().str()}; }

void ListRefusedMerges(NodeOp node, std::vector<RefusedMerge>& merges) {
  if (!node.getKeptApartAttr()) return;
  for (const auto [input, reason] : llvm::zip_equal(
           node.getInputs(), node.getKeptApartAttr().getAsValueRange<mlir::StringAttr>())) {
    if (reason.empty() || !ClusterOf(input.getDefiningOp())) continue;
    merges.push_back({RefTo(input.getDefiningOp<NodeOp>()).name, RefTo(node).name, reason.str()});
  }
}

void Summarize(ModelOp model, PipelineResult& result) {
  for (mlir::Block* block : GraphsOf(model)) {
    for (const std::vector<NodeOp>& nodes : ClustersIn(*block)) {
      ClusterRecord& record = result.clusters.emplace_back(ClusterOf(nodes.front()).str());
      for (NodeOp node : nodes) {
        record.nodes.push_back(RefTo(node));
        ListRefusedMerges(node, result.refused_merges);
      }
    }
    for (NodeOp node : block->getOps<NodeOp>()) {
      if (!node.getReasonAttr()) continue;
      result.unclustered.push_back(
          {RefTo(node), node.getReasonAttr().str(), node.getUncompilable()});
    }
  }
}

}  // namespace
}  // namespace passes

absl::StatusOr<PipelineResult> RunPipeline(const Graph& graph, const OpTable& table,
                                           const ClusteringOptions& options) {
  mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
  passes::UseOpTable(context, table);
  const mlir::OwningOpRef<graph::ModelOp> model = graph::ToDialect(graph, context);
  PipelineResult result;
  passes::PassRunner runner(*model, options.dump_dir, result.passes);
  ABSL_RETURN_IF_ERROR(runner.Dump("import"));
  for (std::unique_ptr<mlir::Pass>& pass : passes::CreateClusteringPasses(options)) {
    ABSL_RETURN_IF_ERROR(runner.Run(std::move(pass)));
  }
  passes::Summarize(*model, result);
  ABSL_RETURN_IF_ERROR(runner.Run(passes::createOutlineClusters()));
  result.graph = graph::FromDialect(*model);
  return result;
}

}  // namespace clusterjit
