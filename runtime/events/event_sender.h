#ifndef CLUSTERJIT_RUNTIME_EVENTS_EVENT_SENDER_H_
#define CLUSTERJIT_RUNTIME_EVENTS_EVENT_SENDER_H_

#include <cstdint>
#include <functional>
#include <mutex>
#include <set>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "runtime/events.h"
#include "runtime/events/listener_set.h"
#include "runtime/warnings.h"

namespace clusterjit {

// Stamps a session's events with their context and hands them to listeners. Thread-safe. Callers
// hold no lock.
class EventSender {
 public:
  explicit EventSender(uint64_t model_fingerprint);

  ListenerSet& listeners() { return listeners_; }

  void Send(XlaAutoClusteringActivity activity);
  void Send(XlaJitCompilationActivity activity);
  void Send(CompileStarted event);
  // Sends a remark of each kind only once for a node or cluster.
  void Send(const Remark& remark);

 private:
  template <typename Event>
  void Broadcast(Event& event);

  int64_t session_id_;
  uint64_t model_fingerprint_;
  ListenerSet listeners_;
  std::mutex mutex_;
  std::set<std::tuple<RemarkKind, std::string, std::string>> remarked_;
};

// Calls to listeners, held back until it is destroyed. Declare it before taking a lock.
class Outbox {
 public:
  Outbox() = default;
  Outbox(const Outbox&) = delete;
  Outbox& operator=(const Outbox&) = delete;
  ~Outbox() {
    for (const auto& send : held_) WarnIfThrown("sending an event", send);
  }

  void Add(std::function<void()> send) { held_.push_back(std::move(send)); }

 private:
  std::vector<std::function<void()>> held_;
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_EVENTS_EVENT_SENDER_H_
