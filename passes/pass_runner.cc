#include "passes/pass_runner.h"

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <utility>

#include "absl/strings/str_format.h"
#include "llvm/Support/Error.h"
#include "mlir/Pass/PassManager.h"

namespace clusterjit::passes {

PassRunner::Census::Census(ModelOp model) {
  model.walk([&](mlir::Operation* op) {
    nodes += mlir::isa<NodeOp>(op) ? 1 : 0;
    constants += mlir::isa<graph::LiteralOp, graph::WeightOp>(op) ? 1 : 0;
  });
}

PassRunner::PassRunner(ModelOp model, std::string dump_dir, std::vector<PassRecord>& records)
    : model_(model), dump_dir_(std::move(dump_dir)), records_(records), census_(model) {}

absl::Status PassRunner::Run(std::unique_ptr<mlir::Pass> pass) {
  const std::string name = pass->getArgument().str();
  std::string error;
  const mlir::ScopedDiagnosticHandler handler(
      model_.getContext(), [&](mlir::Diagnostic& diagnostic) { error = diagnostic.str(); });
  auto manager = mlir::PassManager::on<ModelOp>(model_.getContext());
  manager.enableVerifier(false);
  manager.addPass(std::move(pass));
  const auto start = std::chrono::steady_clock::now();
  if (mlir::failed(manager.run(model_))) return absl::InvalidArgumentError(error);
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;

  const Census before = std::exchange(census_, Census(model_));
  const auto rise = [](int64_t from, int64_t to) { return std::max<int64_t>(to - from, 0); };
  records_.push_back({.pass = name,
                      .added = rise(before.nodes, census_.nodes),
                      .removed = rise(census_.nodes, before.nodes),
                      .nodes_after = census_.nodes,
                      .seconds = elapsed.count(),
                      .constants_added = rise(before.constants, census_.constants),
                      .constants_removed = rise(census_.constants, before.constants)});
  return Dump(name);
}

absl::Status PassRunner::Dump(const std::string& step) {
  if (dump_dir_.empty()) return absl::OkStatus();
  std::error_code ignored;  // Writing the file reports it.
  std::filesystem::create_directories(dump_dir_, ignored);
  const std::string path =
      absl::StrFormat("%s/graph.%02d.%s.mlir", dump_dir_, records_.size(), step);
  llvm::Error error = llvm::writeToOutput(path, [&](llvm::raw_ostream& out) {
    model_->print(out);
    return llvm::Error::success();
  });
  if (!error) return absl::OkStatus();
  return absl::InvalidArgumentError("cannot write to dump_dir: " + toString(std::move(error)));
}

}  // namespace clusterjit::passes
