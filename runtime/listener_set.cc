#include "runtime/listener_set.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <thread>
#include <utility>

#include "absl/base/no_destructor.h"
#include "absl/strings/str_cat.h"
#include "runtime/warnings.h"

namespace clusterjit {

struct ListenerHandle::Registration {
  int64_t order = 0;
  std::mutex mutex;
  std::condition_variable call_ended;
  std::shared_ptr<XlaActivityListener> listener;  // Null once removed.
  std::vector<std::thread::id> callers;
};

namespace {

using Registration = ListenerHandle::Registration;
using Call = absl::FunctionRef<absl::Status(XlaActivityListener&)>;

void CallGuarded(XlaActivityListener& listener, Call call) {
  absl::Status status;
  try {
    status = call(listener);
  } catch (const std::exception& error) {
    status = absl::UnknownError(error.what());
  }
  if (!status.ok()) Warn(absl::StrCat("a listener failed: ", status.message()));
}

absl::Status FlushOne(XlaActivityListener& listener) {
  listener.Flush();
  return absl::OkStatus();
}

void CallIfRegistered(Registration& registration, Call call) {
  const std::thread::id self = std::this_thread::get_id();
  std::unique_lock lock(registration.mutex);
  std::shared_ptr<XlaActivityListener> listener = registration.listener;
  if (!listener) return;
  registration.callers.push_back(self);
  lock.unlock();
  CallGuarded(*listener, call);
  listener.reset();
  lock.lock();
  const auto entry = std::ranges::find(registration.callers, self);
  if (entry != registration.callers.end()) registration.callers.erase(entry);
  registration.call_ended.notify_all();
}

}  // namespace

void ListenerHandle::Remove() const {
  const std::shared_ptr<Registration> registration = registration_.lock();
  if (!registration) return;
  std::unique_lock lock(registration->mutex);
  const std::shared_ptr<XlaActivityListener> listener = std::move(registration->listener);
  // Nobody waits for a call that is itself removing the listener: two would wait for each other.
  std::erase(registration->callers, std::this_thread::get_id());
  registration->call_ended.notify_all();
  registration->call_ended.wait(lock, [&] { return registration->callers.empty(); });
  lock.unlock();
  if (listener) CallGuarded(*listener, FlushOne);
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
  const std::scoped_lock lock(mutex_);
  std::erase_if(registrations_, [](const std::shared_ptr<Registration>& old) {
    const std::scoped_lock old_lock(old->mutex);
    return !old->listener && old->callers.empty();
  });
  registrations_.push_back(registration);
  return ListenerHandle(registration);
}

std::vector<std::shared_ptr<Registration>> ListenerSet::Snapshot() {
  const std::scoped_lock lock(mutex_);
  return registrations_;
}

void ListenerSet::Broadcast(Call deliver) {
  std::vector<std::shared_ptr<Registration>> all = Snapshot();
  if (this != &ProcessWide()) {
    for (auto& registration : ProcessWide().Snapshot()) all.push_back(std::move(registration));
  }
  std::ranges::sort(all, {}, &Registration::order);
  for (const auto& registration : all) CallIfRegistered(*registration, deliver);
}

void ListenerSet::Flush() {
  for (const auto& registration : Snapshot()) CallIfRegistered(*registration, FlushOne);
}

ListenerHandle AddListener(std::shared_ptr<XlaActivityListener> listener) {
  return ListenerSet::ProcessWide().Add(std::move(listener));
}

void FlushListeners() { ListenerSet::ProcessWide().Flush(); }

}  // namespace clusterjit
