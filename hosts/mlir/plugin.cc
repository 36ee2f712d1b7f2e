// The dialects and graph passes, for a stock mlir-opt of the version that we build with.

#include "ir/graph_dialect/dialect.h"
#include "ir/prim_dialect/dialect.h"
#include "llvm/Config/llvm-config.h"
#include "mlir/Tools/Plugins/DialectPlugin.h"
#include "mlir/Tools/Plugins/PassPlugin.h"
#include "passes/registration.h"

namespace clusterjit {
namespace {

constexpr char kPluginName[] = "clusterjit";

void RegisterDialects(mlir::DialectRegistry* registry) {
  registry->insert<graph::GraphDialect, prim_dialect::PrimDialect>();
  // The models of one context share a table of weights, to which passes add.
  registry->addExtension(
      +[](mlir::MLIRContext* context, graph::GraphDialect*) { context->disableMultithreading(); });
  // So that one flag is enough.
  passes::RegisterPasses();
}

}  // namespace
}  // namespace clusterjit

// NOLINTBEGIN(readability-identifier-naming): mlir-opt looks for these names.
extern "C" mlir::DialectPluginLibraryInfo mlirGetDialectPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, clusterjit::kPluginName, LLVM_VERSION_STRING,
          clusterjit::RegisterDialects};
}

extern "C" mlir::PassPluginLibraryInfo mlirGetPassPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, clusterjit::kPluginName, LLVM_VERSION_STRING,
          clusterjit::passes::RegisterPasses};
}
// NOLINTEND(readability-identifier-naming)
