#include "passes/passes.h"
#include "passes/queries.h"

namespace clusterjit::passes {

#define GEN_PASS_DEF_REMOVEDEADNODES
#include "passes/passes.h.inc"

namespace {

void RemoveDeadOps(mlir::Block& block) {
  for (mlir::Operation& op : llvm::make_early_inc_range(llvm::drop_begin(llvm::reverse(block)))) {
    if (op.use_empty()) {
      op.erase();
      continue;
    }
    for (mlir::Region& body : op.getRegions()) RemoveDeadOps(body.front());
  }
}

struct RemoveDeadNodes : impl::RemoveDeadNodesBase<RemoveDeadNodes> {
  void runOnOperation() override { RemoveDeadOps(getOperation().getBody().front()); }
};

}  // namespace
}  // namespace clusterjit::passes
