#include "runtime/jit/wait_notice.h"

#include <utility>

#include "runtime/base/fork_gate.h"
#include "runtime/warnings.h"

namespace clusterjit {
namespace {

constexpr std::chrono::seconds kSilentWait(1);

thread_local WaitNotice* current_notice = nullptr;

}  // namespace

WaitNotice::WaitNotice() : outer_(std::exchange(current_notice, this)) {}
WaitNotice::~WaitNotice() { current_notice = outer_; }

void WaitNotice::Poll(absl::FunctionRef<std::string()> message) {
  WaitNotice* notice = current_notice;
  if (notice == nullptr || notice->has_warned_) return;
  const auto now = std::chrono::steady_clock::now();
  if (!notice->start_) notice->start_ = now;
  if (now - *notice->start_ < kSilentWait) return;
  notice->has_warned_ = true;
  const ForkGate::Pause may_fork;
  Warn(message());
}

}  // namespace clusterjit
