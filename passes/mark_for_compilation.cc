#include <fnmatch.h>

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "frontend/schemas.h"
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

class MarkForCompilation : public impl::MarkForCompilationBase<MarkForCompilation> {
 public:
  using MarkForCompilationBase::MarkForCompilationBase;

  void runOnOperation() override {
    if (mlir::failed(CheckOpNames("ops_to_cluster", *ops_to_cluster)) ||
        mlir::failed(CheckOpNames("exclude_ops", *exclude_ops))) {
      return signalPassFailure();
    }
    fuel_ = clustering_fuel;
    const ShapeFlow flow(getOperation());
    for (mlir::Block* block : GraphsOf(getOperation())) MarkGraph(*block, flow);
    NumberClusters(getOperation());
  }

 private:
  mlir::LogicalResult CheckOpNames(llvm::StringRef option, llvm::ArrayRef<std::string> names) {
    for (const std::string& name : names) {
      const auto distance = [&](const OpDefinition* op) {
        return llvm::StringRef(name).edit_distance_insensitive(op->name);
      };
      const std::vector<const OpDefinition*> ops = OpTableOf(getOperation()).All();
      const auto is_named = [&](const OpDefinition* op) { return op->name == name; };
      if (llvm::any_of(ops, is_named) || IsStandardOp("", name)) continue;
      mlir::InFlightDiagnostic error = mlir::emitError(getOperation().getLoc());
      error << "option '" << option << "': unknown op '" << name << "'";
      const auto nearest = std::ranges::min_element(ops, {}, distance);
      if (nearest != ops.end() && distance(*nearest) <= 2) {
        error << "; did you mean '" << (*nearest)->name << "'?";
      }
      return error;
    }
    return mlir::success();
  }

  // Empty if the options let the node in.
  std::string WhyExcluded(NodeOp node) {
    if (auto_jit == AutoJit::kOff) return "auto_jit is off";
    if (auto_jit == AutoJit::kFusible && DefinitionOf(node)->kind != OpKind::kFusible) {
      return "auto_jit is 'fusible', and the op is a contraction";
    }
    if (!ops_to_cluster.empty() && !llvm::is_contained(*ops_to_cluster, node.getOpType())) {
      return "the op is not in ops_to_cluster";
    }
    if (llvm::is_contained(*exclude_ops, node.getOpType())) return "the op is in exclude_ops";
    for (const std::string& pattern : exclude_nodes) {
      const std::string name = node.getNodeName().str();
      if (name == pattern || fnmatch(pattern.c_str(), name.c_str(), 0) == 0) {
        return "its name matches '" + pattern + "' in exclude_nodes";
      }
    }
    if (fuel_ <= 0) return "clustering_fuel has run out";
    --fuel_;
    return "";
  }

  bool Admit(NodeOp node) {
    std::string reason = WhyUncompilable(node);
    node.setUncompilable(!reason.empty());
    if (reason.empty()) reason = WhyExcluded(node);
    node.removeReasonAttr();
    if (!reason.empty()) LeaveUnclustered(node, reason);
    return reason.empty();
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
        LeaveUnclustered(node, "its cluster's size, " + llvm::Twine(cluster.size()) +
                                   ", would be below min_cluster_size");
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
    bool any = false;
    for (auto [use, reason] : llvm::zip_equal(node->getOpOperands(), reasons)) {
      mlir::Operation* producer = use.get().getDefiningOp();
      if (!ClusterOf(producer) || producer->getBlock() != node->getBlock() ||
          ClusterOf(producer) == node.getClusterAttr()) {
        continue;
      }
      any = true;
      if (IsBarrier(use, flow)) {
        reason = "the value depends on tensor data, and the consumer needs it to be compiled";
      } else if (wave_of(producer) == wave_of(node)) {
        reason = "the cluster would exceed max_cluster_size";
      } else {
        reason = "a path would leave the cluster and re-enter it";
      }
    }
    if (any) node.setKeptApartAttr(mlir::Builder(node).getStrArrayAttr(reasons));
  }

  int64_t fuel_ = 0;
};

}  // namespace
}  // namespace clusterjit::passes
