#include "runtime/warnings.h"

#include <cstdio>
#include <memory>
#include <mutex>
#include <utility>

#include "absl/base/no_destructor.h"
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
  if (handler) {
    (*handler)(message);
  } else {
    std::fprintf(stderr, "clusterjit: warning: %s\n", message.c_str());
  }
}

}  // namespace clusterjit
