#ifndef CLUSTERJIT_PASSES_PASSES_H_
#define CLUSTERJIT_PASSES_PASSES_H_

#include <memory>
#include <string>

#include "ir/graph_dialect/dialect.h"
#include "mlir/Pass/Pass.h"
#include "passes/pipeline.h"

namespace clusterjit::passes {

#define GEN_PASS_DECL
#include "passes/passes.h.inc"

// Fails on a name, in the options of these names, that is no op's.
absl::Status CheckOpNames(llvm::ArrayRef<std::string> ops_to_cluster,
                          llvm::ArrayRef<std::string> exclude_ops, const OpTable& table);

// The passes that RunPipeline runs before outlining, in order.
std::vector<std::unique_ptr<mlir::Pass>> CreateClusteringPasses(const ClusteringOptions& options);

}  // namespace clusterjit::passes

#endif  // CLUSTERJIT_PASSES_PASSES_H_
