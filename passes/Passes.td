include "mlir/Pass/PassBase.td"

class GraphPass<string name> : Pass<name, "::clusterjit::graph::ModelOp">;

// Dead code elimination (DCE).
def RemoveDeadNodes : GraphPass<"remove-dead-nodes"> {
  let summary = "Removes the nodes and constants that no output depends on";
}

def RemoveIdentities : GraphPass<"remove-identities"> {
  let summary = "Removes Identity nodes, except where a model's output needs one for its name";
}

def InferTypes : GraphPass<"infer-types"> {
  let summary = "Works out types and symbolic shapes by lowering each node";
}

def KeepHalvesWide : GraphPass<"keep-halves-wide"> {
  let summary = "Keeps in float32 the 16-bit floats that pass from node to node";
}

def FoldConstants : GraphPass<"fold-constants"> {
  let summary = "Evaluates the nodes that turn literals and static shapes into small results";
}

def MergeLiterals : GraphPass<"merge-literals"> {
  let summary = "Merges small constants that have the same type, shape and bits";
}

// Common subexpression elimination (CSE).
def MergeCommonNodes : GraphPass<"merge-common-nodes"> {
  let summary = "Merges nodes that have the same op, attributes and inputs";
}

def MarkForCompilation : GraphPass<"mark-for-compilation"> {
  let summary = "Gives each node a cluster, or a reason why it has none";
  let options = [
    Option<"auto_jit", "auto-jit", "::clusterjit::AutoJit", "::clusterjit::AutoJit::kOn",
           "Which ops are clustered", [{::llvm::cl::values(
             clEnumValN(::clusterjit::AutoJit::kOn, "on", "All"),
             clEnumValN(::clusterjit::AutoJit::kFusible, "fusible", "All but contractions"),
             clEnumValN(::clusterjit::AutoJit::kOff, "off", "None"))}]>,
    Option<"min_cluster_size", "min-cluster-size", "int64_t", "1", "Fewest nodes in a cluster">,
    Option<"max_cluster_size", "max-cluster-size", "int64_t", "INT32_MAX", "Most nodes in a cluster">,
    ListOption<"ops_to_cluster", "ops-to-cluster", "std::string", "The only ops to cluster">,
    ListOption<"exclude_ops", "exclude-ops", "std::string", "Ops to leave out">,
    ListOption<"exclude_nodes", "exclude-nodes", "std::string", "Patterns of nodes to leave out">,
    Option<"clustering_fuel", "clustering-fuel", "int64_t", "INT64_MAX", "Most nodes to cluster">,
  ];
}

def DeclusterShapes : GraphPass<"decluster-shapes"> {
  let summary = "Takes out of clusters the shape computations that gain nothing there";
  let options = [
    Option<"compile_all", "compile-all", "bool", "false", "Gives each a cluster of its own instead">,
  ];
}

def OutlineClusters : GraphPass<"outline-clusters"> {
  let summary = "Moves each cluster's nodes into a graph.cluster";
}
