#include "passes/trace.h"

#include <memory>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "ir/graph_dialect/conversion.h"
#include "ir/graph_utilities/value_types.h"
#include "passes/open_extents.h"
#include "passes/pass_runner.h"
#include "passes/passes.h"
#include "passes/queries.h"
#include "passes/survey.h"

namespace clusterjit {
namespace passes {
namespace {

std::vector<NodeOp> NodesOf(ModelOp model) {
  std::vector<NodeOp> nodes;
  model.walk<mlir::WalkOrder::PreOrder>([&](NodeOp node) { nodes.push_back(node); });
  return nodes;
}

// A node's id is the line of its location. -1 if it has none.
int IdOf(mlir::Operation* op) {
  const auto location = mlir::dyn_cast<mlir::FileLineColLoc>(op->getLoc());
  return location && mlir::isa<NodeOp>(op) ? static_cast<int>(location.getLine()) : -1;
}

void SetId(NodeOp node, size_t id) {
  node->setLoc(mlir::FileLineColLoc::get(node.getContext(), "node", id, 0));
}

// Puts back the types that a survey overwrites.
class TypeKeeper {
 public:
  explicit TypeKeeper(ModelOp model) {
    const auto keep = [&](mlir::ValueRange values) {
      for (const mlir::Value value : values) types_.emplace_back(value, value.getType());
    };
    model.walk([&](mlir::Operation* op) {
      keep(op->getResults());
      for (mlir::Region& region : op->getRegions()) keep(region.getArguments());
    });
  }
  TypeKeeper(const TypeKeeper&) = delete;
  TypeKeeper& operator=(const TypeKeeper&) = delete;
  ~TypeKeeper() {
    for (auto& [value, type] : types_) value.setType(type);
  }

 private:
  std::vector<std::pair<mlir::Value, mlir::Type>> types_;
};

// For a node that could not be lowered.
bool DoesNoArithmetic(NodeOp node) {
  const OpDefinition* definition = DefinitionOf(node);
  if (definition == nullptr) return false;
  if (definition->lower)
    return !definition->flops || !(node.getBodies().empty() || IsLowered(node));
  const auto is_container = [](mlir::Value value) {
    const ValueType& type = graph::TypeOf(value);
    return type.is_optional || type.dtype == DType::kString ||
           type.kind == ValueType::Kind::kSequence || type.kind == ValueType::Kind::kMap;
  };
  return !node.getBodies().empty() || llvm::any_of(node.getInputs(), is_container) ||
         (definition->domain.empty() && llvm::any_of(node.getOutputs(), is_container));
}

// Notices which nodes each pass adds and removes.
class Follower {
 public:
  Follower(ModelOp model, std::vector<NodeHistory>& histories)
      : model_(model), histories_(histories) {
    Identify("");
  }

  void AfterPass(const std::string& description, PassRecord& record) {
    const std::vector<Sighting> before = std::exchange(seen_, {});
    const size_t known = histories_.size();
    seen_.resize(known);
    for (NodeOp node : NodesOf(model_)) {
      // A new node may have been given the location of one that it replaces.
      const int id = IdOf(node);
      if (id >= 0 && !seen_[id].node && before[id].name == node.getNodeNameAttr() &&
          before[id].op == node.getOpTypeAttr()) {
        seen_[id].node = node;
      }
    }
    Identify(record.pass);
    record.added = static_cast<int64_t>(histories_.size() - known);
    record.removed = 0;
    for (size_t id = 0; id < known; ++id) {
      if (!before[id].node || seen_[id].node) continue;
      ++record.removed;
      histories_[id].removed_by = record.pass;
      histories_[id].removal = description + Successor(before[id]);
    }
  }

 private:
  // An operand of the node with this id, or for -1 an output of the model.
  struct Use {
    int user;
    unsigned position;
    unsigned operand_count;
  };
  struct Sighting {
    NodeOp node;  // Dangles once a pass has run.
    mlir::StringAttr name, op;
    llvm::SmallVector<Use, 2> uses;  // Of its first output.
  };

  mlir::Operation* Outputs() { return model_.getBody().front().getTerminator(); }

  // Gives ids to the nodes that are not in `seen_`, and notes how all are used.
  void Identify(const std::string& pass) {
    for (NodeOp node : NodesOf(model_)) {
      if (const int id = IdOf(node); id >= 0 && seen_[id].node == node) continue;
      SetId(node, histories_.size());
      histories_.push_back({.added_by = pass});
      seen_.push_back({node});
    }
    for (Sighting& sighting : seen_) {
      if (!sighting.node) continue;
      sighting.name = sighting.node.getNodeNameAttr();
      sighting.op = sighting.node.getOpTypeAttr();
      if (sighting.node.getNumResults() == 0) continue;
      for (mlir::OpOperand& use : sighting.node.getResult(0).getUses()) {
        mlir::Operation* user = use.getOwner();
        if (IdOf(user) < 0 && user != Outputs()) continue;
        sighting.uses.push_back({IdOf(user), use.getOperandNumber(), user->getNumOperands()});
      }
    }
  }

  // What the users of a removed node read in its place, if any are left.
  std::string Successor(const Sighting& removed) {
    for (const Use& use : removed.uses) {
      mlir::Operation* user = use.user < 0 ? Outputs() : seen_[use.user].node.getOperation();
      if (user == nullptr || user->getNumOperands() != use.operand_count) continue;
      const mlir::Value value = user->getOperand(use.position);
      if (auto node = value.getDefiningOp<NodeOp>()) {
        return absl::StrCat(". Its result now comes from node '", node.getNodeName().str(), "'");
      }
      return absl::StrCat(". Its result is now the ",
                          graph::IsConstant(value) ? "constant" : "input", " '",
                          graph::NameOf(value).str(), "'");
    }
    return "";
  }

  ModelOp model_;
  std::vector<NodeHistory>& histories_;
  std::vector<Sighting> seen_;  // By id.
};

class Tracer {
 public:
  Tracer(const Graph& graph, const OpTable& table, const TraceOptions& options)
      : options_(options) {
    UseOpTable(context_, table);
    model_ = graph::ToDialect(WithNamedExtents(graph), context_);
  }

  absl::StatusOr<Trace> Run(const ClusteringOptions& clustering) {
    Follower follower(*model_, trace_.histories);
    trace_.original = Describe();
    PassRunner runner(*model_, clustering.dump_dir, trace_.passes);
    ABSL_RETURN_IF_ERROR(runner.Dump("import"));
    for (std::unique_ptr<mlir::Pass>& pass : CreateClusteringPasses(clustering)) {
      const std::string description = pass->getDescription().str();
      const bool judges_the_model = pass->getArgument() == "infer-types";
      const absl::Status status = runner.Run(std::move(pass));
      if (!status.ok() && judges_the_model) return Refuse(status);
      ABSL_RETURN_IF_ERROR(status);
      follower.AfterPass(description, trace_.passes.back());
    }
    trace_.simplified = Describe();
    for (NodeOp node : NodesOf(*model_)) RecordVerdict(node);
    FindExamples();
    ABSL_RETURN_IF_ERROR(runner.Run(createOutlineClusters()));
    model_->walk([&](graph::ClusterOp cluster) { RecordCluster(cluster); });
    trace_.outlined = graph::FromDialect(*model_);
    if (options_.text) llvm::raw_string_ostream(trace_.text) << *model_->getOperation();
    return std::move(trace_);
  }

 private:
  Trace Refuse(const absl::Status& status) {
    trace_.refusal = status.message();
    trace_.simplified = Describe();
    for (NodeOp node : NodesOf(*model_))
      trace_.histories[IdOf(node)].reason = "the model is invalid";
    return std::move(trace_);
  }

  TracedGraph Describe() {
    const TypeKeeper keeper(*model_);
    const Survey survey =
        TakeSurvey(*model_, {options_.example, /*replace_symbols=*/false, options_.is_given});
    std::vector<Dim> symbols;
    for (const std::string& name : survey.symbols) {
      const auto [entry, is_new] = symbol_ids_.try_emplace(name, trace_.symbols.size());
      if (is_new) trace_.symbols.push_back(name);
      symbols.push_back(Dim::Symbol(entry->second));
    }
    TracedGraph traced{.graph = graph::FromDialect(*model_), .extents = survey.given_extents};
    for (NodeOp node : NodesOf(*model_)) {
      const Survey::Finding finding = survey.nodes.lookup(node);
      TracedGraph::Facts facts{.id = IdOf(node), .error = finding.error};
      if (finding.lowered || DoesNoArithmetic(node)) {
        facts.flops = finding.flops.Substitute([&](int id) { return symbols[id]; });
      }
      traced.nodes.push_back(std::move(facts));
    }
    return traced;
  }

  // Outer nodes come first.
  void RecordVerdict(NodeOp node) {
    NodeHistory& history = trace_.histories[IdOf(node)];
    if (!node.getClusterAttr() && !node.getReasonAttr()) {
      const NodeHistory& outer = trace_.histories[IdOf(node->getParentOp())];
      history.cluster = outer.cluster;
      history.reason = outer.reason;
      history.option = outer.option;
      return;
    }
    history.cluster = node.getCluster().value_or("").str();
    history.reason = node.getReason().value_or("").str();
    history.option = node.getOption().value_or("").str();
    history.uncompilable = node.getUncompilable();
    for (const Cut& cut : CutsAt(node)) {
      trace_.refused_merges.push_back({IdOf(cut.producer), IdOf(node), cut.reason, cut.option});
    }
  }

  void FindExamples() {
    const TypeKeeper keeper(*model_);
    const Survey survey = TakeSurvey(*model_, {options_.example, /*replace_symbols=*/true});
    const auto record = [&](mlir::Value value) {
      if (const auto found = survey.elements.find(value); found != survey.elements.end()) {
        examples_[value] = {found->second, /*has_elements=*/true};
        return;
      }
      ValueType type = graph::TypeOf(value);
      if (!type.shape || type.dtype == DType::kUnknown) return;
      // Inference leaves the types of the model's inputs as they are declared.
      for (DeclaredDim& dim : *type.shape) {
        if (dim.extent < 0) dim.extent = options_.example(dim.name);
      }
      if (const std::optional<Extents> extents = FixedExtents(type)) {
        examples_[value] = {Tensor::Borrow(type.dtype, *extents, nullptr)};
      }
    };
    for (NodeOp node : NodesOf(*model_)) {
      trace_.histories[IdOf(node)].remarks = survey.nodes.lookup(node).remarks;
      graph::ForEachUse(node, [&](mlir::OpOperand& use) { record(use.get()); });
    }
  }

  void RecordCluster(graph::ClusterOp cluster) {
    TracedCluster& traced = trace_.clusters[cluster.getClusterName().str()];
    for (NodeOp node : cluster.getBody().getOps<NodeOp>()) traced.node_ids.push_back(IdOf(node));
    for (mlir::Value input : cluster.getInputs()) {
      if (auto producer = input.getDefiningOp<graph::ClusterOp>()) {
        const unsigned position = mlir::cast<mlir::OpResult>(input).getResultNumber();
        input = producer.getBody().front().getTerminator()->getOperand(position);
      }
      traced.inputs.push_back(examples_.lookup(input));
    }
  }

  const TraceOptions& options_;
  mlir::MLIRContext context_{mlir::MLIRContext::Threading::DISABLED};
  mlir::OwningOpRef<ModelOp> model_;
  Trace trace_;
  std::map<std::string, int> symbol_ids_;
  llvm::DenseMap<mlir::Value, TracedCluster::Input> examples_;
};

}  // namespace
}  // namespace passes

absl::StatusOr<Trace> TracePipeline(const Graph& graph, const OpTable& table,
                                    const ClusteringOptions& clustering,
                                    const TraceOptions& options) {
  ABSL_RETURN_IF_ERROR(
      passes::CheckOpNames(clustering.ops_to_cluster, clustering.exclude_ops, table));
  return passes::Tracer(graph, table, options).Run(clustering);
}

}  // namespace clusterjit
