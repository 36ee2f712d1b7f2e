#include "runtime/object_loader.h"

#include <dlfcn.h>

#include <cstdint>
#include <mutex>
#include <utility>

#include "absl/strings/str_cat.h"
#include "llvm/ExecutionEngine/Orc/AbsoluteSymbols.h"
#include "llvm/ExecutionEngine/Orc/Core.h"
#include "llvm/ExecutionEngine/Orc/ObjectLinkingLayer.h"
#include "llvm/ExecutionEngine/Orc/SelfExecutorProcessControl.h"
#include "llvm/Support/MemoryBuffer.h"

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

// The process's one linker. It works on the calling thread and is never destroyed.
class Linker {
 public:
  static Linker& Get() {
    static auto* const linker = new Linker;
    return *linker;
  }

  absl::StatusOr<LoadedObjects> Load(absl::Span<const std::string_view> objects,
                                     absl::Span<const std::string_view> symbols) {
    LoadedObjects loaded;  // Outlives the lock, which its release takes.
    const std::scoped_lock lock(mutex_);
    reported_.clear();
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
      llvm::Expected<orc::ExecutorSymbolDef> found =
          session_.lookup(order, session_.intern(symbol));
      if (!found) return ToStatus(found.takeError());
      loaded.kernels.push_back(found->getAddress().toPtr<KernelFunction>());
    }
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
  }

  void Unload(orc::JITDylib& library) {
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
  std::string reported_;  // The causes of the current load's failure.
  int64_t libraries_ = 0;
};

}  // namespace

absl::StatusOr<LoadedObjects> LoadObjects(absl::Span<const std::string_view> objects,
                                          absl::Span<const std::string_view> symbols) {
  return Linker::Get().Load(objects, symbols);
}

}  // namespace clusterjit
