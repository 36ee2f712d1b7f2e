#include "passes/registration.h"

#include <utility>

#include "mlir/Pass/PassManager.h"
#include "mlir/Pass/PassRegistry.h"
#include "passes/passes.h"

namespace clusterjit::passes {
namespace {

#define GEN_PASS_REGISTRATION
#include "passes/passes.h.inc"

void AddClusteringPasses(mlir::OpPassManager& manager) {
  for (auto& pass : CreateClusteringPasses({})) manager.addPass(std::move(pass));
}

}  // namespace

void RegisterPasses() {
  registerGraphPasses();
  static const mlir::PassPipelineRegistration<> kCluster(
      "cluster", "All that a session runs before it outlines clusters", AddClusteringPasses);
}

}  // namespace clusterjit::passes
