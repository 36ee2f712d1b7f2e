#ifndef CLUSTERJIT_RUNTIME_EVENTS_PROFILE_H_
#define CLUSTERJIT_RUNTIME_EVENTS_PROFILE_H_

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "ir/graph.h"

namespace clusterjit {

class SessionStatistics;

// A session's latest kernel calls. Thread-safe.
class Profile {
 public:
  using Clock = std::chrono::steady_clock;
  static constexpr size_t kMaxCalls = 100'000;

  // The fields of SessionStatistics::KernelCall. The cluster and the nodes are the session's own.
  struct Call {
    int64_t run = 0;
    std::string_view cluster;
    int step = 0;
    std::string kernel;
    std::vector<const Node*> nodes;
    Clock::time_point start;
    Clock::time_point end;
    int64_t flops = 0;
    int64_t bytes = 0;
    int threads = 1;
    int64_t tasks = 0;
    int most_threads = 1;
    std::vector<int64_t> task_ns;
    int64_t thread_id = 0;  // Set by Record().
  };

  void Record(Call call);
  void Fill(SessionStatistics& statistics);

 private:
  const Clock::time_point created_ = Clock::now();
  std::mutex mutex_;
  std::deque<Call> calls_;
  int64_t dropped_ = 0;
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_EVENTS_PROFILE_H_
