// Runs graph passes on a model and prints the result. See docs/clustering.md.

#include <memory>
#include <string>

#include "absl/strings/str_split.h"
#include "frontend/model.h"
#include "frontend/text_model.h"
#include "ir/graph_dialect/conversion.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/SourceMgr.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Pass/PassRegistry.h"
#include "passes/passes.h"

namespace clusterjit::passes {
namespace {

#define GEN_PASS_REGISTRATION
#include "passes/passes.h.inc"

using graph::ModelOp;

constexpr char kOverview[] =
    "Runs graph passes on an .onnx, .onnxtxt or .mlir file, and prints the result.\n"
    "A text file may hold several models, between lines of '# -----' or '// -----'.\n";

// Prints what goes wrong.
class Driver {
 public:
  explicit Driver(const mlir::PassPipelineCLParser& passes)
      : passes_(passes), handler_(sources_, &context_) {
    context_.loadDialect<graph::GraphDialect>();
    context_.printOpOnDiagnostic(false);
  }

  bool RunOnFile(const std::string& path) {
    const bool is_mlir = path.ends_with(".mlir");
    if (!is_mlir && !path.ends_with(".onnxtxt"))
      return Run(LoadModelFile(path, OpTable::Builtin()));
    const auto file = llvm::MemoryBuffer::getFile(path);
    if (!file)
      return mlir::succeeded(Fail("cannot read '" + path + "': " + file.getError().message()));
    bool ok = true;
    for (const std::string_view part :
         absl::StrSplit(std::string_view((*file)->getBuffer()), is_mlir ? "// -----" : "# -----")) {
      const std::string text(part);
      ok &= is_mlir ? Run(Parse(text, path)) : Run(LoadModelText(text, OpTable::Builtin()));
    }
    return ok;
  }

 private:
  mlir::LogicalResult Fail(const llvm::Twine& message) {
    return mlir::emitError(mlir::UnknownLoc::get(&context_), message);
  }

  // Null on failure.
  mlir::OwningOpRef<ModelOp> Parse(const std::string& text, const std::string& path) {
    mlir::Block block;
    if (mlir::failed(mlir::parseSourceString(text, &block, &context_, path))) return nullptr;
    if (!llvm::hasSingleElement(block) || !mlir::isa<ModelOp>(block.front())) {
      mlir::emitError(mlir::UnknownLoc::get(&context_), "expected one graph.model");
      return nullptr;
    }
    auto model = mlir::cast<ModelOp>(block.front());
    model->remove();
    return model;
  }

  bool Run(const absl::StatusOr<Model>& model) {
    if (!model.ok()) return mlir::succeeded(Fail(model.status().message()));
    for (const std::string& warning : model->warnings) {
      mlir::emitWarning(mlir::UnknownLoc::get(&context_), warning);
    }
    return Run(graph::ToDialect(model->graph, context_));
  }

  bool Run(mlir::OwningOpRef<ModelOp> model) {
    auto manager = mlir::PassManager::on<ModelOp>(&context_);
    const auto fail = [&](const llvm::Twine& message) { return Fail(message); };
    if (!model || mlir::failed(mlir::applyPassManagerCLOptions(manager)) ||
        mlir::failed(passes_.addToPipeline(manager, fail)) || mlir::failed(manager.run(*model))) {
      return false;
    }
    model->print(llvm::outs());
    llvm::outs().flush();
    return true;
  }

  const mlir::PassPipelineCLParser& passes_;
  mlir::MLIRContext context_{mlir::MLIRContext::Threading::DISABLED};
  llvm::SourceMgr sources_;
  mlir::SourceMgrDiagnosticHandler handler_;
};

void AddClusteringPasses(mlir::OpPassManager& manager) {
  for (auto& pass : CreateClusteringPasses({})) manager.addPass(std::move(pass));
}

int Main(int argc, char** argv) {
  registerGraphPasses();
  const mlir::PassPipelineRegistration<> cluster(
      "cluster", "All that a session runs before it outlines clusters", AddClusteringPasses);
  mlir::registerAsmPrinterCLOptions();
  mlir::registerPassManagerCLOptions();
  const mlir::PassPipelineCLParser passes("", "Passes to run, in order");
  const llvm::cl::opt<std::string> path(llvm::cl::Positional, llvm::cl::Required,
                                        llvm::cl::desc("MODEL"));
  if (!llvm::cl::ParseCommandLineOptions(argc, argv, kOverview, &llvm::errs())) return 2;
  return Driver(passes).RunOnFile(path) ? 0 : 1;
}

}  // namespace
}  // namespace clusterjit::passes

int main(int argc, char** argv) { return clusterjit::passes::Main(argc, argv); }
