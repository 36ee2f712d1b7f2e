// Runs graph passes on a model and prints the result. See docs/inspecting.md.

#include <algorithm>
#include <filesystem>
#include <memory>
#include <string>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "compiler/compiler.h"
#include "frontend/loading/model.h"
#include "frontend/loading/text_model.h"
#include "ir/graph_dialect/conversion.h"
#include "ir/prim_dialect/conversion.h"
#include "ir/status.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/SourceMgr.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Pass/PassRegistry.h"
#include "passes/registration.h"
#include "tools/generated_code.h"
#include "tools/lower_to_prim.h"

namespace clusterjit::passes {
namespace {

using graph::ModelOp;
using prim_dialect::ProgramOp;

constexpr char kOverview[] =
    "Runs graph passes on an .onnx, .onnxtxt or .mlir file, and prints the result.\n"
    "It also reads back the .prim, .mlir and .llvm files of a dump_dir.\n"
    "A text file may hold several models, between lines of '# -----' or '// -----'.\n";

struct LoweringFlags {
  llvm::cl::opt<bool> enabled{
      "lower-to-prim",
      llvm::cl::desc("After the passes, print each outlined cluster as a prim.program")};
  llvm::cl::opt<int64_t> example_extent{
      "example-extent", llvm::cl::init(8),
      llvm::cl::desc("The value of every dynamic extent in the run that is lowered for")};
  llvm::cl::opt<std::string> weight_prefix{
      "weight-prefix", llvm::cl::desc("Lower the inputs whose names start with this as weights")};
  llvm::cl::opt<std::string> emit{
      "emit",
      llvm::cl::desc("Compile and verify each prim.program, and print the listing of this name")};
  llvm::cl::opt<std::string> cpu{"cpu", llvm::cl::init("native"),
                                 llvm::cl::desc("For --emit, as the option of that name")};
  llvm::cl::list<std::string> extensions{
      "extensions", llvm::cl::CommaSeparated,
      llvm::cl::desc("For --emit, what the CPU has beyond its level, such as avx512vnni")};
  llvm::cl::list<std::string> disable{"disable", llvm::cl::CommaSeparated,
                                      llvm::cl::desc("For --emit, as the option of that name")};
  llvm::cl::opt<bool> bfloat16{"bf16", llvm::cl::desc("For --emit, as the option precision=bf16")};
  llvm::cl::opt<bool> int8{"int8", llvm::cl::desc("For --emit, as the option precision=int8")};
  llvm::cl::opt<bool> general{"general", llvm::cl::desc("For --emit, make general code")};

  absl::StatusOr<CodegenOptions> Codegen() const {
    CLUSTERJIT_REQUIRE(emit.empty() || llvm::is_contained(kListingNames, emit.getValue()),
                       "--emit takes one of ", absl::StrJoin(kListingNames, ", "));
    for (const std::string& name : disable) {
      CLUSTERJIT_REQUIRE(llvm::is_contained(llvm::make_second_range(kOptimizationNames), name),
                         "--disable names the unknown optimization '", name, "'");
    }
    ABSL_ASSIGN_OR_RETURN(Target target, ResolveTarget(cpu));
    for (const std::string& name : extensions) ABSL_RETURN_IF_ERROR(AddExtension(name, target));
    return CodegenOptions{
        std::move(target), {disable.begin(), disable.end()}, bfloat16, general, int8};
  }
};

// Prints what goes wrong.
class Driver {
 public:
  Driver(const mlir::PassPipelineCLParser& passes, const LoweringFlags& lowering)
      : passes_(passes), lowering_(lowering), handler_(sources_, &context_) {
    context_.loadDialect<graph::GraphDialect, prim_dialect::PrimDialect>();
    mlir::DialectRegistry kernel_dialects;
    AddKernelDialects(kernel_dialects);
    context_.appendDialectRegistry(kernel_dialects);
    context_.printOpOnDiagnostic(false);
  }

  bool RunOnFile(const std::string& path) {
    const std::string extension = std::filesystem::path(path).extension();
    const bool is_mlir = extension == ".mlir" || extension == ".prim";
    const bool is_llvm = extension == ".llvm";
    if (!is_mlir && !is_llvm && !extension.empty() &&
        llvm::is_contained(kListingNames, extension.substr(1))) {
      return mlir::succeeded(Fail("'" + path + "' is a listing: make it again from the .prim " +
                                  "file beside it, with --emit=" + extension.substr(1)));
    }
    if (!is_mlir && !is_llvm && extension != ".onnxtxt") {
      return Run(LoadModelFile(path, OpTable::Builtin()));
    }
    const auto file = llvm::MemoryBuffer::getFile(path);
    if (!file)
      return mlir::succeeded(Fail("cannot read '" + path + "': " + file.getError().message()));
    bool ok = true;
    const char* separator = is_mlir ? "// -----" : is_llvm ? "; -----" : "# -----";
    const std::vector<std::string_view> parts =
        absl::StrSplit(std::string_view((*file)->getBuffer()), separator);
    names_models_ = parts.size() > 1 && !lowering_.emit.empty();
    for (const std::string_view part : parts) {
      const std::string text(part);
      ok &= is_mlir   ? RunOnDialect(text, path)
            : is_llvm ? PrintText(ReprintLlvm(text, path))
                      : Run(LoadModelText(text, OpTable::Builtin()));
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
    return RunOnBlock(block);
  }

  bool RunOnBlock(mlir::Block& block) {
    // A cluster that needs no code leaves an empty file.
    if (llvm::all_of(block, llvm::IsaPred<ProgramOp>)) {
      return llvm::all_of(block.getOps<ProgramOp>(), [&](ProgramOp program) {
        return Print(prim_dialect::FromDialect(program), program.getProgramName());
      });
    }
    if (llvm::hasSingleElement(block) && mlir::isa<mlir::ModuleOp>(block.front())) {
      auto module = mlir::cast<mlir::ModuleOp>(block.front());
      if (!module.getOps<ModelOp>().empty() || !module.getOps<ProgramOp>().empty()) {
        return RunOnBlock(*module.getBody());  // As mlir-opt writes them.
      }
      module->print(llvm::outs());
      return PrintText("\n");
    }
    if (!llvm::hasSingleElement(block) || !mlir::isa<ModelOp>(block.front())) {
      return mlir::succeeded(
          Fail("expected one graph.model, or only prim.program operations, or one module"));
    }
    auto model = mlir::cast<ModelOp>(block.front());
    model->remove();
    return Run(mlir::OwningOpRef<ModelOp>(model));
  }

  bool PrintText(const absl::StatusOr<std::string>& text) {
    if (!text.ok()) return mlir::succeeded(Fail(text.status().message()));
    (llvm::outs() << *text).flush();
    return true;
  }

  absl::StatusOr<std::string> Emit(const prim::Program& program) const {
    std::string emitted;
    const auto keep = [&](std::string_view listing, const std::string& text) {
      if (listing == lowering_.emit.getValue()) emitted = text;
    };
    const absl::Status status =
        Compile(program, {.codegen = *lowering_.Codegen(), .verify = true, .dump = keep}).status();
    if (status.ok()) return emitted;
    llvm::outs() << emitted;  // It may show what the verifier refused.
    return status;
  }

  bool Print(const prim::Program& program, llvm::StringRef name) {
    if (!lowering_.emit.empty()) return PrintText(Emit(program));
    mlir::OpBuilder builder(&context_);
    mlir::OwningOpRef<ProgramOp>(prim_dialect::ToDialect(program, name, builder))
        ->print(llvm::outs());
    llvm::outs().flush();
    return true;
  }

  bool PrintLowered(ModelOp model) {
    const auto clusters =
        LowerToPrim(graph::FromDialect(model), {lowering_.example_extent, lowering_.weight_prefix});
    if (!clusters.ok()) return mlir::succeeded(Fail(clusters.status().message()));
    if (clusters->empty()) {
      return mlir::succeeded(Fail("no cluster to lower: run --cluster --outline-clusters first"));
    }
    return std::ranges::all_of(*clusters, [&](const LoweredCluster& cluster) {
      return Print(cluster.program, cluster.name);
    });
  }

  bool Run(const absl::StatusOr<Model>& model) {
    if (!model.ok()) return mlir::succeeded(Fail(model.status().message()));
    for (const std::string& warning : model->warnings) {
      mlir::emitWarning(mlir::UnknownLoc::get(&context_), warning);
    }
    if (names_models_) llvm::outs() << "// model " << model->graph.name << "\n";
    return Run(graph::ToDialect(model->graph, context_));
  }

  bool Run(mlir::OwningOpRef<ModelOp> model) {
    auto manager = mlir::PassManager::on<ModelOp>(&context_);
    const auto fail = [&](const llvm::Twine& message) { return Fail(message); };
    if (!model || mlir::failed(mlir::applyPassManagerCLOptions(manager)) ||
        mlir::failed(passes_.addToPipeline(manager, fail)) || mlir::failed(manager.run(*model))) {
      return false;
    }
    if (lowering_.enabled || !lowering_.emit.empty()) return PrintLowered(*model);
    model->print(llvm::outs());
    llvm::outs().flush();
    return true;
  }

  const mlir::PassPipelineCLParser& passes_;
  const LoweringFlags& lowering_;
  bool names_models_ = false;  // Listings do not say which of several models they are of.
  mlir::MLIRContext context_{mlir::MLIRContext::Threading::DISABLED};
  llvm::SourceMgr sources_;
  mlir::SourceMgrDiagnosticHandler handler_;
};

int Main(int argc, char** argv) {
  RegisterPasses();
  mlir::registerAsmPrinterCLOptions();
  mlir::registerPassManagerCLOptions();
  const mlir::PassPipelineCLParser passes("", "Passes to run, in order");
  LoweringFlags lowering;
  const llvm::cl::opt<std::string> path(llvm::cl::Positional, llvm::cl::Required,
                                        llvm::cl::desc("MODEL"));
  if (!llvm::cl::ParseCommandLineOptions(argc, argv, kOverview, &llvm::errs())) return 2;
  if (const absl::Status status = lowering.Codegen().status(); !status.ok()) {
    llvm::errs() << "error: " << status.message() << "\n";
    return 2;
  }
  return Driver(passes, lowering).RunOnFile(path) ? 0 : 1;
}

}  // namespace
}  // namespace clusterjit::passes

int main(int argc, char** argv) { return clusterjit::passes::Main(argc, argv); }
