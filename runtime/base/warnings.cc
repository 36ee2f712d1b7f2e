#include "runtime/warnings.h"

#include <cstdio>
#include <memory>
#include <mutex>
#include <utility>

#include "absl/base/no_destructor.h"
#include "ir/status.h"
#include "runtime/base/fork_gate.h"

namespace clusterjit {
namespace {

struct HandlerSlot {
  std::mutex mutex;
  std::shared_ptr<const WarningHandler> handler;
};

HandlerSlot& Slot() {
  static absl::NoDestructor<HandlerSlot> slot;
  return *slot;
}

}  // namespace

void SetWarningHandler(WarningHandler handler) {
  std::shared_ptr<const WarningHandler> other;
  if (handler) other = std::make_shared<const WarningHandler>(std::move(handler));
  const std::scoped_lock lock(Slot().mutex);
  Slot().handler.swap(other);
}

void Warn(const std::string& message) {
  std::unique_lock lock(Slot().mutex);
  const std::shared_ptr<const WarningHandler> handler = Slot().handler;
  lock.unlock();
  const ForkGate::Pause pause;
  const auto print = [](const std::string& text) {
    std::fprintf(stderr, "clusterjit: warning: %s\n", text.c_str());
  };
  if (!handler) return print(message);
  const absl::Status handled = CatchingExceptions([&] {
    (*handler)(message);
    return absl::OkStatus();
  });
  if (handled.ok()) return;
  print(message);
  print(absl::StrCat("the warning handler failed: ", handled.message()));
}

void WarnIfThrown(std::string_view what, absl::FunctionRef<void()> work) {
  const absl::Status status = CatchingExceptions([&] {
    work();
    return absl::OkStatus();
  });
  if (!status.ok()) Warn(absl::StrCat(what, " failed: ", status.message()));
}

}  // namespace clusterjit
