#include <fnmatch.h>

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "frontend/schemas.h"
#include "ir/status.h"
#include "passes/passes.h"
#include "passes/queries.h"
#include "passes/shape_flow.h"
#include "passes/waves.h"

namespace clusterjit::passes {

#define GEN_PASS_DEF_MARKFORCOMPILATION
#include "passes/passes.h.inc"

namespace {

// Empty if the node can be compiled.
std::string WhyUncompilable(NodeOp node) {
  if (DefinitionOf(node) == nullptr) return "the op is not supported";
  if (!node.getBodies().empty() && !IsLowered(node)) {
    return "control flow runs on the host; its bodies are clustered by themselves";
  }
  for (const mlir::Value value : llvm::concat<mlir::Value>(node.getInputs(), node.getOutputs())) {
    const ValueType& type = graph::TypeOf(value);
    if (type.kind == ValueType::Kind::kSequence) return "it works on a sequence";
    if (type.kind == ValueType::Kind::kMap) return "it works on a map";
    if (type.is_optional) return "it works on an optional value";
    if (type.dtype == DType::kString) return "it works on strings";
  }
  if (!DefinitionOf(node)->lower) return "the op has only a host kernel";
  return IsLowered(node) ? "" : "with these attributes and inputs, the op needs its host kernel";
}

// A consumer cannot be lowered until the elements of this operand have been computed.
bool IsBarrier(mlir::OpOperand& use, const ShapeFlow& flow) {
  return !flow.IsShapeDerived(use.get()) && RoleOf(use) == Role::kConstant;
}

absl::Status CheckOpName(const std::string& name, const OpTable& table) {
  const auto distance = [&](const OpDefinition* op) {
    return llvm::StringRef(name).edit_distance_insensitive(op->name);
  };
  const std::vector<const OpDefinition*> ops = table.All();
  const auto is_named = [&](const OpDefinition* op) { return op->name == name; };
  if (llvm::any_of(ops, is_named) || IsStandardOp("", name)) return absl::OkStatus();
  std::string message = absl::StrCat("unknown op '", name, "'");
  const auto nearest = std::ranges::min_element(ops, {}, distance);
  if (nearest != ops.end() && distance(*nearest) <= 2) {
    absl::StrAppend(&message, "; did you mean '", (*nearest)->name, "'?");
  }
  return absl::InvalidArgumentError(message);
}

class MarkForCompilation : public impl::MarkForCompilationBase<MarkForCompilation> {
 public:
  using MarkForCompilationBase::MarkForCompilationBase;

  void runOnOperation() override {
    const absl::Status names =
        CheckOpNames(*ops_to_cluster, *exclude_ops, OpTableOf(getOperation()));
    if (!names.ok()) {
      mlir::emitError(getOperation().getLoc()) << std::string(names.message());
      return signalPassFailure();
    }
    fuel_ = clustering_fuel;
    const ShapeFlow flow(getOperation());
    for (mlir::Block* block : GraphsOf(getOperation())) MarkGraph(*block, flow);
    NumberClusters(getOperation());
  }

 private:
  // Fails, blaming an option, unless the options let the node in.
  absl::Status CheckOptionsAdmit(NodeOp node) {
    const auto refuse = [](std::string_view option, std::string_view reason) {
      return BlameOption(option, absl::FailedPreconditionError(reason));
    };
    if (auto_jit == AutoJit::kOff) return refuse("auto_jit", "auto_jit is off");
    if (auto_jit == AutoJit::kFusible && DefinitionOf(node)->kind != OpKind::kFusible) {
      return refuse("auto_jit", "auto_jit is 'fusible', and the op is a contraction");
    }
    if (!ops_to_cluster.empty() && !llvm::is_contained(*ops_to_cluster, node.getOpType())) {
      return refuse("ops_to_cluster", "the op is not in ops_to_cluster");
    }
    if (llvm::is_contained(*exclude_ops, node.getOpType())) {
      return refuse("exclude_ops", "the op is in exclude_ops");
    }
    for (const std::string& pattern : exclude_nodes) {
      const std::string name = node.getNodeName().str();
      if (name == pattern || fnmatch(pattern.c_str(), name.c_str(), 0) == 0) {
        return refuse("exclude_nodes", "its name matches '" + pattern + "' in exclude_nodes");
      }
    }
    if (fuel_ <= 0) return refuse("clustering_fuel", "clustering_fuel has run out");
    --fuel_;
    return absl::OkStatus();
  }

  bool Admit(NodeOp node) {
    ForgetMarking(node);
    const std::string obstacle = WhyUncompilable(node);
    node.setUncompilable(!obstacle.empty());
    const absl::Status verdict =
        obstacle.empty() ? CheckOptionsAdmit(node) : absl::UnimplementedError(obstacle);
    if (!verdict.ok())
      LeaveUnclustered(node, verdict.message(), BlamedOption(verdict).value_or(""));
    return verdict.ok();
  }

  void MarkGraph(mlir::Block& block, const ShapeFlow& flow) {
    const auto nodes = llvm::to_vector(block.getOps<NodeOp>());
    llvm::DenseMap<mlir::Operation*, int> positions;
    std::vector<WaveVertex> vertices;
    // Work on shapes and weights alone stays with its consumers, where it costs nothing per run.
    llvm::DenseSet<mlir::Value> fixed;
    for (NodeOp node : nodes) {
      WaveVertex vertex{.is_candidate = Admit(node)};
      graph::ForEachUse(node, [&](mlir::OpOperand& use) {
        const mlir::Value input = use.get();
        vertex.follows_producer |= vertex.is_candidate && !graph::IsConstant(input) &&
                                   !fixed.contains(input) && RoleOf(use) != Role::kShapeOnly;
        const auto producer = positions.find(input.getDefiningOp());
        if (producer == positions.end()) return;
        vertex.inputs.push_back({producer->second, vertex.is_candidate && IsBarrier(use, flow)});
      });
      if (vertex.is_candidate && !vertex.follows_producer) fixed.insert_range(node.getOutputs());
      positions[node] = static_cast<int>(vertices.size());
      vertices.push_back(std::move(vertex));
    }
    const std::vector<int> waves = AssignWaves(vertices);

    // A wave that is too large is cut into runs, which cannot form a cycle either.
    std::map<int, int64_t> wave_sizes;
    for (auto [node, vertex, wave] : llvm::zip_equal(nodes, vertices, waves)) {
      if (!vertex.is_candidate) continue;
      const int64_t run = wave_sizes[wave]++ / std::max<int64_t>(max_cluster_size, 1);
      NodeOp(node).setClusterAttr(
          mlir::StringAttr::get(&getContext(), llvm::Twine(wave) + "." + llvm::Twine(run)));
    }
    for (const std::vector<NodeOp>& cluster : ClustersIn(block)) {
      if (std::ssize(cluster) >= min_cluster_size) continue;
      for (NodeOp node : cluster) {
        LeaveUnclustered(node,
                         "its cluster's size, " + llvm::Twine(cluster.size()) +
                             ", would be below min_cluster_size",
                         "min_cluster_size");
      }
    }
    const auto wave_of = [&](mlir::Operation* op) { return waves[positions.at(op)]; };
    for (NodeOp node : nodes) {
      if (node.getClusterAttr()) ExplainCuts(node, flow, wave_of);
    }
  }

  static void ExplainCuts(NodeOp node, const ShapeFlow& flow,
                          llvm::function_ref<int(mlir::Operation*)> wave_of) {
    llvm::SmallVector<llvm::StringRef> reasons(node.getNumOperands());
    llvm::SmallVector<llvm::StringRef> options(node.getNumOperands());
    for (auto [use, reason, option] : llvm::zip_equal(node->getOpOperands(), reasons, options)) {
      mlir::Operation* producer = use.get().getDefiningOp();
      if (!ClusterOf(producer) || producer->getBlock() != node->getBlock() ||
          ClusterOf(producer) == node.getClusterAttr()) {
        continue;
      }
      if (IsBarrier(use, flow)) {
        reason = "the value depends on tensor data, and the consumer needs it to be compiled";
      } else if (wave_of(producer) == wave_of(node)) {
        reason = "the cluster would exceed max_cluster_size";
        option = "max_cluster_size";
      } else {
        reason = "a path would leave the cluster and re-enter it";
      }
    }
    mlir::Builder builder(node);
    const auto is_blank = [](llvm::StringRef text) { return text.empty(); };
    if (!llvm::all_of(reasons, is_blank)) node.setKeptApartAttr(builder.getStrArrayAttr(reasons));
    if (!llvm::all_of(options, is_blank))
      node.setKeptApartOptionsAttr(builder.getStrArrayAttr(options));
  }

  int64_t fuel_ = 0;
};

}  // namespace

absl::Status CheckOpNames(llvm::ArrayRef<std::string> ops_to_cluster,
                          llvm::ArrayRef<std::string> exclude_ops, const OpTable& table) {
  for (const std::string& name : ops_to_cluster) {
    ABSL_RETURN_IF_ERROR(OptionError("ops_to_cluster", CheckOpName(name, table)));
  }
  for (const std::string& name : exclude_ops) {
    ABSL_RETURN_IF_ERROR(OptionError("exclude_ops", CheckOpName(name, table)));
  }
  return absl::OkStatus();
}

}  // namespace clusterjit::passes
