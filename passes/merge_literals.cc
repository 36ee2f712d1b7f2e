#include "passes/passes.h"
#include "passes/queries.h"

namespace clusterjit::passes {

#define GEN_PASS_DEF_MERGELITERALS
#include "passes/passes.h.inc"

namespace {

struct MergeLiterals : impl::MergeLiteralsBase<MergeLiterals> {
  void runOnOperation() override {
    for (mlir::Block* block : GraphsOf(getOperation())) {
      llvm::DenseMap<mlir::Attribute, mlir::Value> firsts;
      for (auto literal : llvm::make_early_inc_range(block->getOps<graph::LiteralOp>())) {
        const auto [first, is_new] = firsts.try_emplace(literal.getElements(), literal);
        if (is_new) continue;
        literal.getResult().replaceAllUsesWith(first->second);
        literal.erase();
      }
    }
  }
};

}  // namespace
}  // namespace clusterjit::passes
