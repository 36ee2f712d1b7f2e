#include "runtime/events/listener_set.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <exception>
#include <iterator>
#include <utility>

#include "absl/base/no_destructor.h"
#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "ir/status.h"
#include "runtime/base/fork_gate.h"
#include "runtime/warnings.h"

namespace clusterjit {
namespace {

// What a thread is doing with listeners.
struct Caller {
  int calls = 0;
  std::atomic<bool> awaits_removal = false;
};

thread_local Caller this_caller;

struct CallInFlight {
  const Caller* caller;
  pid_t process;  // The child of a fork does not have its parent's other threads.
};

}  // namespace

struct ListenerHandle::Registration {
  int64_t order = 0;
  std::mutex mutex;
  std::shared_ptr<XlaActivityListener> listener;  // Null once removed.
  std::vector<CallInFlight> calls;
};

namespace {

using Registration = ListenerHandle::Registration;
using Call = absl::FunctionRef<absl::Status(XlaActivityListener&)>;

// The listener may be destroyed here too.
void CallGuarded(std::shared_ptr<XlaActivityListener> listener, Call call) {
  const ForkGate::Pause pause;
  const absl::Status status = CatchingExceptions([&] { return call(*listener); });
  if (!status.ok()) Warn(absl::StrCat("a listener failed: ", status.message()));
  listener.reset();
}

absl::Status FlushOne(XlaActivityListener& listener) {
  listener.Flush();
  return absl::OkStatus();
}

void CallIfRegistered(Registration& registration, Call call) {
  std::unique_lock lock(registration.mutex);
  std::shared_ptr<XlaActivityListener> listener = registration.listener;
  if (!listener) return;
  registration.calls.push_back({&this_caller, getpid()});
  lock.unlock();
  ++this_caller.calls;
  const absl::Cleanup end_call = [&] {
    --this_caller.calls;
    lock.lock();
    const auto own = std::ranges::find(registration.calls.rbegin(), registration.calls.rend(),
                                       &this_caller, &CallInFlight::caller);
    registration.calls.erase(std::next(own).base());
  };
  CallGuarded(std::move(listener), call);
}

// A listener does not wait for one that is itself removing a listener: two could wait for each
// other.
bool MustWaitForCalls(Registration& registration) {
  const std::scoped_lock lock(registration.mutex);
  return std::ranges::any_of(registration.calls, [](const CallInFlight& call) {
    return call.process == getpid() && !(this_caller.calls > 0 && call.caller->awaits_removal);
  });
}

}  // namespace

void ListenerHandle::Remove() const {
  const std::shared_ptr<Registration> registration = registration_.lock();
  if (!registration) return;
  const ForkGate::Hold no_fork;
  std::unique_lock lock(registration->mutex);
  std::shared_ptr<XlaActivityListener> listener = std::move(registration->listener);
  lock.unlock();
  this_caller.awaits_removal = true;
  while (MustWaitForCalls(*registration)) SleepBriefly();
  this_caller.awaits_removal = false;
  if (listener) CallGuarded(std::move(listener), FlushOne);
}

ListenerSet& ListenerSet::ProcessWide() {
  static absl::NoDestructor<ListenerSet> listeners;
  return *listeners;
}

ListenerSet::~ListenerSet() {
  for (const auto& registration : registrations_) ListenerHandle(registration).Remove();
}

ListenerHandle ListenerSet::Add(std::shared_ptr<XlaActivityListener> listener) {
  static std::atomic<int64_t> next_order = 0;
  auto registration = std::make_shared<Registration>();
  registration->order = next_order++;
  registration->listener = std::move(listener);
  const ForkGate::Hold no_fork;
  const std::scoped_lock lock(mutex_);
  std::erase_if(registrations_, [](const std::shared_ptr<Registration>& old) {
    const std::scoped_lock old_lock(old->mutex);
    return !old->listener && old->calls.empty();
  });
  registrations_.push_back(registration);
  return ListenerHandle(registration);
}

std::vector<std::shared_ptr<Registration>> ListenerSet::Snapshot() {
  const std::scoped_lock lock(mutex_);
  return registrations_;
}

void ListenerSet::Broadcast(Call deliver) {
  const ForkGate::Hold no_fork;
  std::vector<std::shared_ptr<Registration>> all = Snapshot();
  if (this != &ProcessWide()) {
    for (auto& registration : ProcessWide().Snapshot()) all.push_back(std::move(registration));
  }
  std::ranges::sort(all, {}, &Registration::order);
  for (const auto& registration : all) CallIfRegistered(*registration, deliver);
}

void ListenerSet::Flush() {
  const ForkGate::Hold no_fork;
  for (const auto& registration : Snapshot()) CallIfRegistered(*registration, FlushOne);
}

ListenerHandle AddListener(std::shared_ptr<XlaActivityListener> listener) {
  return ListenerSet::ProcessWide().Add(std::move(listener));
}

void FlushListeners() { ListenerSet::ProcessWide().Flush(); }

}  // namespace clusterjit
