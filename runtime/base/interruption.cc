#include "runtime/base/interruption.h"

#include <algorithm>
#include <chrono>
#include <ctime>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "runtime/base/fork_gate.h"
#include "runtime/run_config.h"

namespace clusterjit {
namespace {

constexpr int64_t kQuestionIntervalNs = 20'000'000;
// An answer may be slow: Python's waits 5 ms for its lock if another thread is busy. Questions then
// become rarer, so that they take a fiftieth of the time.
constexpr int64_t kIntervalPerAnswerTime = 50;
constexpr int64_t kLongestIntervalNs = 300'000'000;
constexpr int64_t kClockNotRead = -1;

thread_local InterruptionScope* current_scope = nullptr;

// Advances once per timer tick, and costs no more than a few loads.
int64_t CoarseNanoseconds() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return now.tv_sec * 1'000'000'000 + now.tv_nsec;
}

}  // namespace

InterruptionScope::InterruptionScope(const RunConfig& config, const void* owner)
    : config_(config), owner_(owner), outer_(current_scope) {
  current_scope = this;
}

InterruptionScope::~InterruptionScope() { current_scope = outer_; }

absl::Status InterruptionScope::status() const {
  if (!stopped_.load(std::memory_order_relaxed)) return absl::OkStatus();
  return absl::CancelledError("the run was cancelled");
}

bool InterruptionScope::IsReentered() const {
  for (const InterruptionScope* scope = outer_; scope != nullptr; scope = scope->outer_) {
    if (scope->asking_ && scope->owner_ == owner_) return true;
  }
  return false;
}

bool InterruptionScope::ShouldStop() {
  if (config_.cancellation != nullptr && config_.cancellation->cancelled()) stopped_ = true;
  if (stopped_.load(std::memory_order_relaxed)) return true;
  if (current_scope != this || !config_.should_stop || asking_) return false;
  // A tiny run gets no further than its first check, and so never reads the clock.
  if (next_question_ns_ == 0) {
    next_question_ns_ = kClockNotRead;
    return false;
  }
  const int64_t now = CoarseNanoseconds();
  if (next_question_ns_ == kClockNotRead) next_question_ns_ = now + kQuestionIntervalNs;
  if (now < next_question_ns_) return false;

  asking_ = true;
  const auto start = std::chrono::steady_clock::now();
  const absl::Cleanup asked = [&] {
    asking_ = false;
    const std::chrono::nanoseconds taken = std::chrono::steady_clock::now() - start;
    next_question_ns_ =
        CoarseNanoseconds() + std::clamp<int64_t>(taken.count() * kIntervalPerAnswerTime,
                                                  kQuestionIntervalNs, kLongestIntervalNs);
  };
  if (config_.should_stop()) stopped_ = true;
  return stopped_;
}

absl::Status CheckInterruption() {
  InterruptionScope* scope = current_scope;
  return scope != nullptr && scope->ShouldStop() ? scope->status() : absl::OkStatus();
}

std::function<bool()> InterruptionCheck() {
  if (current_scope == nullptr) return nullptr;
  return [scope = current_scope] { return scope->ShouldStop(); };
}

absl::Status WaitInterruptibly(absl::FunctionRef<bool()> try_once) {
  using std::chrono::microseconds;
  for (microseconds pause(10); !try_once(); pause = std::min(pause * 2, microseconds(1000))) {
    ABSL_RETURN_IF_ERROR(CheckInterruption());
    const ForkGate::Pause may_fork;
    std::this_thread::sleep_for(pause);
  }
  return absl::OkStatus();
}

}  // namespace clusterjit
