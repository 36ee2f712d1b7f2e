#include <tuple>
#include <unordered_set>

#include "passes/passes.h"
#include "passes/queries.h"

namespace clusterjit::passes {

#define GEN_PASS_DEF_MERGECOMMONNODES
#include "passes/passes.h.inc"

namespace {

auto OpAndSettings(NodeOp node) {
  return std::tuple(node.getOpTypeAttr(), node.getDomain(), node.getOpset(),
                    node.getSettingsAttr());
}

struct HashWork {
  size_t operator()(NodeOp node) const {
    return llvm::hash_combine(OpAndSettings(node), llvm::hash_combine_range(node.getInputs()));
  }
};

struct SameWork {
  bool operator()(NodeOp a, NodeOp b) const {
    // Which outputs are present can change what the others mean.
    const auto present = [](NodeOp node) {
      return llvm::map_range(node.getOutputs(), graph::IsOmitted);
    };
    return OpAndSettings(a) == OpAndSettings(b) && llvm::equal(a.getInputs(), b.getInputs()) &&
           llvm::equal(present(a), present(b));
  }
};

// A body may hold a random op.
bool IsDeterministic(NodeOp node) {
  const OpDefinition* definition = DefinitionOf(node);
  return definition != nullptr && !definition->is_random && node.getBodies().empty();
}

struct MergeCommonNodes : impl::MergeCommonNodesBase<MergeCommonNodes> {
  void runOnOperation() override {
    for (mlir::Block* block : GraphsOf(getOperation())) {
      std::unordered_set<NodeOp, HashWork, SameWork> firsts;
      for (NodeOp node : llvm::make_early_inc_range(block->getOps<NodeOp>())) {
        if (!IsDeterministic(node)) continue;
        NodeOp first = *firsts.insert(node).first;
        if (first == node || !llvm::all_of_zip(node.getOutputs(), first.getOutputs(), CanReplace)) {
          continue;
        }
        node->replaceAllUsesWith(first);
        node.erase();
      }
    }
  }
};

}  // namespace
}  // namespace clusterjit::passes
