#include "passes/passes.h"
#include "passes/queries.h"

namespace clusterjit::passes {

#define GEN_PASS_DEF_REMOVEIDENTITIES
#include "passes/passes.h.inc"

namespace {

struct RemoveIdentities : impl::RemoveIdentitiesBase<RemoveIdentities> {
  void runOnOperation() override {
    getOperation().walk([](NodeOp node) {
      if (node.getOpType() != "Identity" || !node.getDomain().empty()) return;
      if (!CanReplace(node.getResult(0), node.getOperand(0))) return;
      node.getResult(0).replaceAllUsesWith(node.getOperand(0));
      node.erase();
    });
  }
};

}  // namespace
}  // namespace clusterjit::passes
