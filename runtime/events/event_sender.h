#ifndef CLUSTERJIT_RUNTIME_EVENTS_EVENT_SENDER_H_
#define CLUSTERJIT_RUNTIME_EVENTS_EVENT_SENDER_H_

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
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

class EventContext;

// Stamps a session's events with their context and hands them to listeners. Thread-safe. Callers
// hold no lock.
class EventSender {
 public:
  // Each node's share of the model's work, by name.
  using WorkShares = std::map<std::string, double>;

  explicit EventSender(uint64_t model_fingerprint, std::string model_name = "");

  ListenerSet& listeners() { return listeners_; }
  // Before any remark. `estimate` is called once, and only if a listener gets a remark on a node.
  void EstimateWorkWith(std::function<WorkShares()> estimate) { estimate_ = std::move(estimate); }

  void Send(XlaAutoClusteringActivity activity);
  void Send(XlaJitCompilationActivity activity);
  void Send(CompileStarted event);
  // Sends a remark of each kind only once for a node or cluster.
  void Send(const Remark& remark);
  // The same, but it waits for SendHeld(), which sends one event for all nodes that are alike.
  void Hold(Remark remark);
  void SendHeld();

 private:
  void Stamp(EventContext& context) const;
  template <typename Event>
  void Broadcast(Event& event);
  bool IsNew(const Remark& remark);
  void SendAsOne(const std::vector<Remark>& alike);
  const WorkShares& work_shares();

  int64_t session_id_;
  uint64_t model_fingerprint_;
  std::string model_name_;
  std::function<WorkShares()> estimate_;
  std::once_flag estimated_;
  WorkShares work_shares_;
  ListenerSet listeners_;
  std::mutex mutex_;
  std::set<std::tuple<RemarkKind, std::string, std::string>> remarked_;
  std::vector<Remark> held_;
  std::atomic<bool> holds_any_ = false;  // Spares most runs the lock.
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
