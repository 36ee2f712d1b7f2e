#include "runtime/events/event_sender.h"

#include <unistd.h>

#include <atomic>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "proto/xla_activity.pb.h"
#include "runtime/base/names.h"
#include "runtime/library.h"

namespace clusterjit {

EventSender::EventSender(uint64_t model_fingerprint) : model_fingerprint_(model_fingerprint) {
  static std::atomic<int64_t> sessions = 0;
  session_id_ = ++sessions;
}

template <typename Event>
void EventSender::Broadcast(Event& event) {
  EventContext& context = *event.mutable_context();
  context.set_time_us(absl::ToUnixMicros(absl::Now()));
  context.set_process_id(getpid());
  context.set_session_id(session_id_);
  context.set_model_fingerprint(model_fingerprint_);
  context.set_version(Version());
  listeners_.Broadcast([&](XlaActivityListener& listener) {
    if constexpr (std::is_same_v<Event, CompileStarted>) {
      return listener.OnCompileStarted(event);
    } else {
      return listener.Listen(event);
    }
  });
}

void EventSender::Send(XlaAutoClusteringActivity activity) { Broadcast(activity); }

void EventSender::Send(XlaJitCompilationActivity activity) { Broadcast(activity); }

void EventSender::Send(CompileStarted event) { Broadcast(event); }

void EventSender::Send(const Remark& remark) {
  {
    const std::scoped_lock lock(mutex_);
    if (!remarked_.emplace(remark.kind, remark.cluster, remark.node).second) return;
  }
  const std::string subject = remark.node.empty()
                                  ? absl::StrCat("cluster '", remark.cluster, "'")
                                  : absl::StrCat("node '", remark.node, "' (", remark.op, ")");
  XlaOptimizationRemark event;
  event.set_warning(static_cast<XlaOptimizationRemark::Warning>(remark.kind));
  event.set_debug_information(AsUtf8(absl::StrCat(subject, ": ", remark.message)));
  event.set_cluster_name(remark.cluster);
  event.set_node_name(AsUtf8(remark.node));
  event.set_op(AsUtf8(remark.op));
  Broadcast(event);
}

}  // namespace clusterjit
