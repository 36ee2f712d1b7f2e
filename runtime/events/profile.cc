#include "runtime/events/profile.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <utility>

#include "proto/report.pb.h"
#include "runtime/base/names.h"

namespace clusterjit {

void Profile::Record(Call call) {
  call.thread_id = syscall(SYS_gettid);
  const std::scoped_lock lock(mutex_);
  calls_.push_back(std::move(call));
  if (calls_.size() <= kMaxCalls) return;
  calls_.pop_front();
  ++dropped_;
}

void Profile::Fill(SessionStatistics& statistics) {
  const std::scoped_lock lock(mutex_);
  statistics.set_dropped_kernel_calls(dropped_);
  for (const Call& call : calls_) {
    SessionStatistics::KernelCall& entry = *statistics.add_kernel_calls();
    entry.set_run(call.run);
    entry.set_cluster(call.cluster);
    entry.set_step(call.step);
    entry.set_kernel(call.kernel);
    for (const Node* node : call.nodes) {
      ClusteringReport::Node& source = *entry.add_nodes();
      source.set_name(AsUtf8(node->name));
      source.set_op(AsUtf8(node->op));
    }
    entry.set_start_ns(std::chrono::nanoseconds(call.start - created_).count());
    entry.set_duration_ns(std::chrono::nanoseconds(call.end - call.start).count());
    entry.set_flops(call.flops);
    entry.set_bytes(call.bytes);
    entry.set_threads(call.threads);
    entry.set_tasks(call.tasks);
    entry.set_most_threads(call.most_threads);
    entry.mutable_task_ns()->Assign(call.task_ns.begin(), call.task_ns.end());
    entry.set_thread_id(call.thread_id);
  }
}

}  // namespace clusterjit
