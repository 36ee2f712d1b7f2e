// Runs graph passes on a model and prints the result. See docs/clustering.md.

#include <memory>
#include <string>

#include "absl/strings/str_split.h"
#include "frontend/model.h"
#include "frontend/text_model.h"
#include "ir/graph_dialect/conversion.h"
#include "ir/prim_dialect/conversion.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/SourceMgr.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Pass/PassRegistry.h"
#include "passes/passes.h"
#include "tools/lower_to_prim.h"

namespace clusterjit::passes {
namespace {

#define GEN_PASS_REGISTRATION
#include "passes/passes.h.inc"

using graph::ModelOp;
using prim_dialect::ProgramOp;

constexpr char kOverview[] =
    "Runs graph passes on an .onnx, .onnxtxt or .mlir file, and prints the result.\n"
    "A text file may hold several models, between lines of '# -----' or '// -----'.\n";

struct LoweringFlags {
  llvm::cl::opt<bool> enabled{
      "lower-to-prim",
      llvm::cl::desc("After the passes, print each outlined cluster as a prim.program")};
  llvm::cl::opt<int64_t> example_extent{
      "example-extent", llvm::cl::init(8),
      llvm::cl::desc("The value of every dynamic extent in the run that is lowered for")};
};

// Prints what goes wrong.
class Driver {
 public:
  Driver(const mlir::PassPipelineCLParser& passes, const LoweringFlags& lowering)
      : passes_(passes), lowering_(lowering), handler_(sources_, &context_) {
    context_.loadDialect<graph::GraphDialect, prim_dialect::PrimDialect>();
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
      ok &= is_mlir ? RunOnDialect(text, path) : Run(LoadModelText(text, OpTable::Builtin()));
    }
    return ok;
  }

 private:
  mlir::LogicalResult Fail(const llvm::Twine& message) {
    return mlir::emitError(mlir::UnknownLoc::get(&context_), message);
  }

  // Programs pass through their plain form, and so come out as ToDialect writes them.
  bool RunOnDialect(const std::string& text, const std::string& path) {
    mlir::Block block;
    if (mlir::failed(mlir::parseSourceString(text, &block, &context_, path))) return false;
    if (!block.empty() && llvm::all_of(block, llvm::IsaPred<ProgramOp>)) {
      for (ProgramOp program : block.getOps<ProgramOp>()) {
        Print(prim_dialect::FromDialect(program), program.getProgramName());
      }
      return true;
    }
    if (!llvm::hasSingleElement(block) || !mlir::isa<ModelOp>(block.front())) {
      return mlir::succeeded(Fail("expected one graph.model, or only prim.program operations"));
    }
    auto model = mlir::cast<ModelOp>(block.front());
    model->remove();
    return Run(mlir::OwningOpRef<ModelOp>(model));
  }

  void Print(const prim::Program& program, llvm::StringRef name) {
    mlir::OpBuilder builder(&context_);
    mlir::OwningOpRef<ProgramOp>(prim_dialect::ToDialect(program, name, builder))
        ->print(llvm::outs());
    llvm::outs().flush();
  }

  bool PrintLowered(ModelOp model) {
    const auto clusters = LowerToPrim(graph::FromDialect(model), lowering_.example_extent);
    if (!clusters.ok()) return mlir::succeeded(Fail(clusters.status().message()));
    if (clusters->empty()) {
      return mlir::succeeded(Fail("no cluster to lower: run --cluster --outline-clusters first"));
    }
    for (const LoweredCluster& cluster : *clusters) Print(cluster.program, cluster.name);
    return true;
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
    if (lowering_.enabled) return PrintLowered(*model);
    model->print(llvm::outs());
    llvm::outs().flush();
    return true;
  }

  const mlir::PassPipelineCLParser& passes_;
  const LoweringFlags& lowering_;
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
  LoweringFlags lowering;
  const llvm::cl::opt<std::string> path(llvm::cl::Positional, llvm::cl::Required,
                                        llvm::cl::desc("MODEL"));
  if (!llvm::cl::ParseCommandLineOptions(argc, argv, kOverview, &llvm::errs())) return 2;
  return Driver(passes, lowering).RunOnFile(path) ? 0 : 1;
}

}  // namespace
}  // namespace clusterjit::passes

int main(int argc, char** argv) { return clusterjit::passes::Main(argc, argv); }
