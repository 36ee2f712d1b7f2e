#include "runtime/exec/thread_pool.h"

#include <pthread.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <new>
#include <utility>
#include <vector>

#include "absl/base/no_destructor.h"
#include "runtime/base/cores.h"
#include "runtime/host_thread_pool.h"

namespace clusterjit {
namespace {

void ForOnHost(void* host, int count, void (*work)(void*, int), void* job) {
  static_cast<HostThreadPool*>(host)->ParallelFor(count, [&](int index) { work(job, index); });
}

}  // namespace

ThreadPool::ThreadPool(int threads, bool allow_spinning)
    : core::ThreadPool({threads, allow_spinning, UsableCores(), CoresOfProcess}) {}

ThreadPool::ThreadPool(std::shared_ptr<HostThreadPool> host, int threads)
    : core::ThreadPool({.threads = threads, .host_for = ForOnHost, .host = host.get()}),
      host_(std::move(host)) {}

ThreadPool& ThreadPool::Shared(int threads, bool allow_spinning) {
  static std::mutex mutex;
  static absl::NoDestructor<std::map<std::pair<int, bool>, ThreadPool*>> pools;
  [[maybe_unused]] static const int registered =
      pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); },
                     [] {
                       for (const auto& [kind, pool] : *pools) pool->ForgetWorkers();
                       mutex.unlock();
                     });
  const std::scoped_lock lock(mutex);
  ThreadPool*& pool = (*pools)[{threads, allow_spinning}];
  if (pool == nullptr) pool = new ThreadPool(threads, allow_spinning);
  return *pool;
}

absl::Status ThreadPool::ParallelFor(int64_t tasks, int64_t cycles,
                                     absl::FunctionRef<void(int64_t, int64_t)> work) {
  const KernelFunction call_work = [](void* const* buffers, const int64_t*, void*, int64_t begin,
                                      int64_t end) -> int64_t {
    try {
      (*static_cast<decltype(work)*>(buffers[0]))(begin, end);
      return 0;
    } catch (const std::bad_alloc&) {
      return 1;
    }
  };
  void* buffer = &work;
  return Run({call_work, &buffer, nullptr, tasks}, ThreadsFor(tasks, cycles), nullptr) == 0
             ? absl::OkStatus()
             : absl::ResourceExhaustedError("out of memory");
}

std::chrono::nanoseconds ThreadPool::MeasureOverhead() {
  using Clock = std::chrono::steady_clock;
  static constexpr auto kTask = std::chrono::microseconds(20);
  const KernelFunction wait = [](void* const*, const int64_t*, void*, int64_t, int64_t) -> int64_t {
    for (const Clock::time_point until = Clock::now() + kTask; Clock::now() < until;) {
    }
    return 0;
  };
  ThreadPool& pool = Shared(2);
  // A step that the caller ran alone says nothing, and the system may be slow to part the threads.
  std::vector<std::chrono::nanoseconds> samples;
  const Clock::time_point deadline = Clock::now() + std::chrono::seconds(2);
  for (Clock::time_point start; samples.size() < 1000 && (start = Clock::now()) < deadline;) {
    pool.Run({wait, nullptr, nullptr, 2}, 2, nullptr);
    const std::chrono::nanoseconds overhead = Clock::now() - start - kTask;
    if (overhead < kTask) samples.push_back(overhead);
  }
  if (samples.empty()) return kTask;
  std::ranges::sort(samples);
  return samples[samples.size() / 2];
}

}  // namespace clusterjit
