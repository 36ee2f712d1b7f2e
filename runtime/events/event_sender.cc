#include "runtime/events/event_sender.h"

#include <unistd.h>

#include <algorithm>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "proto/xla_activity.pb.h"
#include "runtime/base/fork_gate.h"
#include "runtime/base/names.h"
#include "runtime/library.h"

namespace clusterjit {
namespace {

constexpr size_t kMostNodesSpelledOut = 3;

// Nodes are alike if their remarks differ only in sizes. Digits within a word are a type's.
std::string WithoutNumbers(std::string_view message) {
  std::string text;
  bool in_number = false;
  for (const char c : message) {
    const bool in_word = !in_number && !text.empty() && absl::ascii_isalnum(text.back());
    in_number = (absl::ascii_isdigit(c) && !in_word) ||
                (in_number && std::string_view(".e+").find(c) != std::string_view::npos);
    if (!in_number) text += c;
  }
  return text;
}

std::string SubjectOf(const std::vector<Remark>& alike) {
  const Remark& first = alike.front();
  if (first.node.empty()) return absl::StrCat("cluster '", first.cluster, "'");
  std::vector<std::string_view> names;
  for (size_t i = 0; i < std::min(alike.size(), kMostNodesSpelledOut); ++i) {
    names.push_back(alike[i].node);
  }
  const size_t others = alike.size() - names.size();
  return absl::StrCat(alike.size() == 1 ? "node '" : "nodes '", absl::StrJoin(names, "', '"), "'",
                      others > 0 ? absl::StrCat(" and ", others, " more") : "", " (", first.op,
                      ")");
}

std::optional<double> ShareOf(const std::vector<Remark>& alike,
                              const EventSender::WorkShares& shares) {
  std::optional<double> sum;
  for (const Remark& remark : alike) {
    const auto found = shares.find(remark.node);
    if (found != shares.end()) sum = std::min(1.0, sum.value_or(0) + found->second);
  }
  return sum;
}

XlaOptimizationRemark MakeRemarkEvent(const std::vector<Remark>& alike,
                                      std::optional<double> share) {
  const Remark& first = alike.front();
  XlaOptimizationRemark event;
  event.set_warning(static_cast<XlaOptimizationRemark::Warning>(first.kind));
  event.set_cluster_name(first.cluster);
  event.set_node_name(AsUtf8(first.node));
  event.set_op(AsUtf8(first.op));
  for (const Remark& remark : alike) {
    if (!remark.node.empty()) event.add_node_names(AsUtf8(remark.node));
  }
  std::string text = absl::StrCat(SubjectOf(alike), ": ", first.message);
  if (std::ranges::count(alike, first.message, &Remark::message) < std::ssize(alike)) {
    text += " (the figures are the first one's)";
  }
  if (share) {
    event.set_work_share(*share);
    absl::StrAppend(&text, alike.size() == 1 ? "; it does " : "; they do ",
                    *share < 0.01 ? "under 1%" : absl::StrFormat("about %.0f%%", *share * 100),
                    " of the model's work");
  }
  event.set_debug_information(AsUtf8(text));
  return event;
}

}  // namespace

EventSender::EventSender(uint64_t model_fingerprint, std::string model_name)
    : model_fingerprint_(model_fingerprint), model_name_(std::move(model_name)) {
  static std::atomic<int64_t> sessions = 0;
  session_id_ = ++sessions;
}

void EventSender::Stamp(EventContext& context) const {
  context.set_time_us(absl::ToUnixMicros(absl::Now()));
  context.set_process_id(getpid());
  context.set_session_id(session_id_);
  context.set_model_fingerprint(model_fingerprint_);
  context.set_version(Version());
  context.set_model_name(model_name_);
}

template <typename Event>
void EventSender::Broadcast(Event& event) {
  Stamp(*event.mutable_context());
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

bool EventSender::IsNew(const Remark& remark) {
  const std::scoped_lock lock(mutex_);
  return remarked_.emplace(remark.kind, remark.cluster, remark.node).second;
}

void EventSender::Send(const Remark& remark) {
  if (IsNew(remark)) SendAsOne({remark});
}

void EventSender::Hold(Remark remark) {
  const ForkGate::Hold no_fork;
  if (!IsNew(remark)) return;
  const std::scoped_lock lock(mutex_);
  held_.push_back(std::move(remark));
  holds_any_ = true;
}

void EventSender::SendHeld() {
  if (!holds_any_.load(std::memory_order_relaxed)) return;
  const ForkGate::Hold no_fork;
  std::vector<Remark> held;
  {
    const std::scoped_lock lock(mutex_);
    held.swap(held_);
    holds_any_ = false;
  }
  std::vector<std::vector<Remark>> groups;
  std::map<std::tuple<RemarkKind, std::string, std::string, std::string>, size_t> positions;
  for (Remark& remark : held) {
    const auto [entry, is_new] =
        positions.try_emplace({remark.kind, remark.op, WithoutNumbers(remark.message),
                               remark.node.empty() ? remark.cluster : ""},
                              groups.size());
    if (is_new) groups.emplace_back();
    groups[entry->second].push_back(std::move(remark));
  }
  for (const std::vector<Remark>& alike : groups) SendAsOne(alike);
}

void EventSender::SendAsOne(const std::vector<Remark>& alike) {
  // Made for the first listener, since the estimate takes as long as inferring the model's shapes.
  std::optional<XlaOptimizationRemark> event;
  listeners_.Broadcast([&](XlaActivityListener& listener) {
    if (!event) {
      event = MakeRemarkEvent(
          alike, alike.front().node.empty() ? std::nullopt : ShareOf(alike, work_shares()));
      Stamp(*event->mutable_context());
    }
    return listener.Listen(*event);
  });
}

const EventSender::WorkShares& EventSender::work_shares() {
  std::call_once(estimated_, [&] {
    if (estimate_) work_shares_ = estimate_();
  });
  return work_shares_;
}

}  // namespace clusterjit
