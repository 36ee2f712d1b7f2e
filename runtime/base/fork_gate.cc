#include "runtime/base/fork_gate.h"

#include <atomic>
#include <chrono>
#include <thread>
#include <utility>

namespace clusterjit {
namespace {

// Waits poll, since a mutex or a condition variable would itself have to survive the fork.
constexpr auto kPollInterval = std::chrono::milliseconds(1);

std::atomic<int> holding_threads = 0;
std::atomic<int> closing_threads = 0;
thread_local int own_holds = 0;

void Enter() {
  for (++holding_threads; closing_threads > 0; ++holding_threads) {
    --holding_threads;
    while (closing_threads > 0) std::this_thread::sleep_for(kPollInterval);
  }
}

}  // namespace

ForkGate::Hold::Hold() {
  if (own_holds++ == 0) Enter();
}

ForkGate::Hold::~Hold() {
  if (--own_holds == 0) --holding_threads;
}

ForkGate::Pause::Pause() : lifted_(std::exchange(own_holds, 0)) {
  if (lifted_ > 0) --holding_threads;
}

ForkGate::Pause::~Pause() {
  if (lifted_ > 0) Enter();
  own_holds = lifted_;
}

void ForkGate::HoldUntilThreadEnds() {
  // It does not wait for a closed gate, since the thread that it helps will wait for it.
  struct HelpersHold {
    HelpersHold() { holding_threads += own_holds++ == 0 ? 1 : 0; }
    ~HelpersHold() { holding_threads -= --own_holds == 0 ? 1 : 0; }
  };
  [[maybe_unused]] thread_local const HelpersHold hold;
}

void ForkGate::Close() {
  ++closing_threads;
  while (holding_threads > (own_holds > 0 ? 1 : 0)) std::this_thread::sleep_for(kPollInterval);
}

void ForkGate::Reopen() { --closing_threads; }

void ForkGate::ReopenInChild() {
  holding_threads = own_holds > 0 ? 1 : 0;
  closing_threads = 0;
}

void SleepBriefly() {
  const ForkGate::Pause pause;
  std::this_thread::sleep_for(kPollInterval);
}

}  // namespace clusterjit
