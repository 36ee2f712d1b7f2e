#include "runtime/exec/object_loader.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdint>
#include <mutex>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "llvm/ExecutionEngine/JITLink/JITLink.h"
#include "llvm/ExecutionEngine/Orc/AbsoluteSymbols.h"
#include "llvm/ExecutionEngine/Orc/Core.h"
#include "llvm/ExecutionEngine/Orc/ObjectLinkingLayer.h"
#include "llvm/ExecutionEngine/Orc/SelfExecutorProcessControl.h"
#include "llvm/Support/MemoryBuffer.h"
#include "runtime/base/files.h"
#include "runtime/base/fork_gate.h"
#include "runtime/warnings.h"

namespace clusterjit {
namespace {

namespace orc = llvm::orc;

// Finds symbols in libm, and through it in libc. Opening it by name works even if the host has
// not loaded it, and keeps the host's own symbols from replacing its functions.
class SystemSymbols final : public orc::DefinitionGenerator {
 public:
  llvm::Error tryToGenerate(orc::LookupState& /*state*/, orc::LookupKind /*kind*/,
                            orc::JITDylib& library, orc::JITDylibLookupFlags /*flags*/,
                            const orc::SymbolLookupSet& wanted) override {
    static void* const libm = dlopen("libm.so.6", RTLD_NOW);
    orc::SymbolMap found;
    for (const auto& [name, flags] : wanted) {
      if (void* address = dlsym(libm, (*name).str().c_str())) {
        found[name] = {orc::ExecutorAddr::fromPtr(address), llvm::JITSymbolFlags::Exported};
      }
    }
    if (found.empty()) return llvm::Error::success();
    return library.define(orc::absoluteSymbols(std::move(found)));
  }
};

// Lists the functions that are linked, internal ones included, as perf's map does.
class FunctionLister final : public orc::ObjectLinkingLayer::Plugin {
 public:
  explicit FunctionLister(std::string& lines) : lines_(lines) {}

  void modifyPassConfig(orc::MaterializationResponsibility& /*responsibility*/,
                        llvm::jitlink::LinkGraph& /*graph*/,
                        llvm::jitlink::PassConfiguration& passes) override {
    // Calls within a section need no relocation, so internal functions' names look unused.
    passes.PrePrunePasses.emplace_back(llvm::jitlink::markAllSymbolsLive);
    passes.PostFixupPasses.emplace_back([this](llvm::jitlink::LinkGraph& graph) {
      for (const llvm::jitlink::Symbol* symbol : graph.defined_symbols()) {
        if (!symbol->hasName() || !symbol->isCallable()) continue;
        absl::StrAppendFormat(&lines_, "%x %x %s\n", symbol->getAddress().getValue(),
                              symbol->getSize(), (*symbol->getName()).str());
      }
      return llvm::Error::success();
    });
  }
  llvm::Error notifyFailed(orc::MaterializationResponsibility& /*responsibility*/) override {
    return llvm::Error::success();
  }
  llvm::Error notifyRemovingResources(orc::JITDylib& /*library*/,
                                      orc::ResourceKey /*key*/) override {
    return llvm::Error::success();
  }
  void notifyTransferringResources(orc::JITDylib& /*library*/, orc::ResourceKey /*to*/,
                                   orc::ResourceKey /*from*/) override {}

 private:
  std::string& lines_;
};

// The name is predictable and the folder shared, so only a plain file of our own will do.
absl::Status AppendToPerfMap(std::string_view lines) {
  const std::string path = absl::StrCat("/tmp/perf-", getpid(), ".map");
  const int descriptor =
      open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0600);
  if (descriptor < 0) return absl::PermissionDeniedError(absl::StrCat("cannot open '", path, "'"));
  const absl::Cleanup closer = [&] { close(descriptor); };
  struct stat info{};
  if (fstat(descriptor, &info) != 0 || !S_ISREG(info.st_mode) || info.st_uid != geteuid()) {
    return absl::PermissionDeniedError(absl::StrCat("'", path, "' is not a file of this user's"));
  }
  return WriteAll(descriptor, lines, path);
}

// The process's one linker. It works on the calling thread and is never destroyed.
class Linker {
 public:
  static Linker& Get() {
    static auto* const linker = new Linker;
    return *linker;
  }

  absl::StatusOr<LoadedObjects> Load(absl::Span<const std::string_view> objects,
                                     absl::Span<const std::string_view> symbols,
                                     std::string& functions) {
    LoadedObjects loaded;  // Outlives the lock, which its release takes.
    const std::scoped_lock lock(mutex_);
    reported_.clear();
    functions_.clear();
    orc::JITDylib& library = session_.createBareJITDylib(absl::StrCat("executable", libraries_++));
    loaded.memory.reset(&library, [this](orc::JITDylib* unused) { Unload(*unused); });
    library.addToLinkOrder(system_);
    for (const std::string_view object : objects) {
      if (llvm::Error error = layer_.add(library, llvm::MemoryBuffer::getMemBufferCopy(object))) {
        return ToStatus(std::move(error));
      }
    }
    const orc::JITDylibSearchOrder order = {{&library, orc::JITDylibLookupFlags::MatchAllSymbols}};
    for (const std::string_view symbol : symbols) {
      if (symbol.empty()) {
        loaded.kernels.push_back(nullptr);
        continue;
      }
      llvm::Expected<orc::ExecutorSymbolDef> found =
          session_.lookup(order, session_.intern(symbol));
      if (!found) return ToStatus(found.takeError());
      loaded.kernels.push_back(found->getAddress().toPtr<KernelFunction>());
    }
    functions.swap(functions_);
    return loaded;
  }

 private:
  Linker()
      : session_(llvm::cantFail(orc::SelfExecutorProcessControl::Create(
            nullptr, std::make_unique<orc::InPlaceTaskDispatcher>()))),
        layer_(session_),
        system_(session_.createBareJITDylib("system")) {
    session_.setErrorReporter([this](llvm::Error error) {
      absl::StrAppend(&reported_, llvm::toString(std::move(error)), "; ");
    });
    system_.addGenerator(std::make_unique<SystemSymbols>());
    layer_.addPlugin(std::make_shared<FunctionLister>(functions_));
  }

  void Unload(orc::JITDylib& library) {
    const ForkGate::Hold no_fork;
    const std::scoped_lock lock(mutex_);
    llvm::consumeError(session_.removeJITDylib(library));
    session_.getSymbolStringPool()->clearDeadEntries();
  }

  absl::Status ToStatus(llvm::Error error) const {
    return absl::InternalError(
        absl::StrCat("cannot link the code: ", reported_, llvm::toString(std::move(error))));
  }

  std::mutex mutex_;
  orc::ExecutionSession session_;
  orc::ObjectLinkingLayer layer_;
  orc::JITDylib& system_;
  std::string reported_;   // The causes of the current load's failure.
  std::string functions_;  // The current load's.
  int64_t libraries_ = 0;
};

}  // namespace

absl::StatusOr<LoadedObjects> LoadObjects(absl::Span<const std::string_view> objects,
                                          absl::Span<const std::string_view> symbols,
                                          PerfMap perf_map) {
  std::string functions;
  absl::StatusOr<LoadedObjects> loaded = Linker::Get().Load(objects, symbols, functions);
  if (loaded.ok() && perf_map == PerfMap::kAppend) {
    const absl::Status status = AppendToPerfMap(functions);
    if (!status.ok()) Warn(absl::StrCat("perf_map: ", status.message()));
  }
  return loaded;
}

}  // namespace clusterjit
