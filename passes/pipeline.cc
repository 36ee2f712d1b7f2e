#include "passes/pipeline.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "absl/log/check.h"
#include "absl/status/status_macros.h"
#include "ir/float_mode.h"
#include "ir/graph_dialect/conversion.h"
#include "passes/pass_runner.h"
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
    if (!options.round_every_node) passes.push_back(createKeepHalvesWide());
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
  passes.push_back(createDeclusterShapes({.compile_all = options.compile_all}));
  return passes;
}

namespace {

NodeRef RefTo(NodeOp node) { return {node.getNodeName().str(), node.getOpType().str()}; }

void Summarize(ModelOp model, PipelineResult& result) {
  for (mlir::Block* block : GraphsOf(model)) {
    for (const std::vector<NodeOp>& nodes : ClustersIn(*block)) {
      ClusterRecord& record = result.clusters.emplace_back(ClusterOf(nodes.front()).str());
      for (NodeOp node : nodes) {
        record.nodes.push_back(RefTo(node));
        for (const Cut& cut : CutsAt(node)) {
          result.refused_merges.push_back({RefTo(cut.producer).name, RefTo(node).name, cut.reason});
        }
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
  ABSL_RETURN_IF_ERROR(passes::CheckOpNames(options.ops_to_cluster, options.exclude_ops, table));
  const FloatModeScope standard;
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

Graph WithWideHalves(Graph graph, const OpTable& table) {
  if (std::ranges::none_of(graph.values,
                           [](const ValueInfo& value) { return IsHalf(value.type.dtype); }))
    return graph;
  mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
  passes::UseOpTable(context, table);
  const mlir::OwningOpRef<graph::ModelOp> model = graph::ToDialect(graph, context);
  std::vector<PassRecord> records;
  CHECK_OK(passes::PassRunner(*model, "", records).Run(passes::createKeepHalvesWide()));
  return graph::FromDialect(*model);
}

}  // namespace clusterjit
