#include "runtime/exec/thread_pool.h"

#include <pthread.h>
#include <xmmintrin.h>

#include <algorithm>
#include <chrono>
#include <map>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

#include "absl/base/no_destructor.h"
#include "ir/float_mode.h"
#include "runtime/base/cores.h"
#include "runtime/exec/memory.h"
#include "runtime/host_thread_pool.h"

namespace clusterjit {
namespace {

// Handing work to another core and hearing back costs a few thousand cycles.
constexpr int64_t kCyclesPerThread = 10'000;
constexpr int64_t kUnitsPerThread = 8;
constexpr auto kSpinBeforeYielding = std::chrono::microseconds(50);
constexpr auto kSpinBeforeSleeping = std::chrono::milliseconds(1);

// Returns false if `ready` is still false after `limit`.
template <typename Ready>
bool SpinUntil(Ready ready, std::chrono::nanoseconds limit) {
  std::chrono::steady_clock::time_point start;
  for (bool first = true;; first = false) {
    for (int i = 0; i < 64; ++i) {
      if (ready()) return true;
      _mm_pause();
    }
    const auto now = std::chrono::steady_clock::now();
    if (first) start = now;
    if (now - start > limit) return false;
    if (now - start > kSpinBeforeYielding) std::this_thread::yield();
  }
}

// Where a unit starts, if `tasks` are cut into `units` nearly equal runs.
int64_t FirstTask(int64_t tasks, int64_t units, int64_t unit) {
  return tasks / units * unit + tasks % units * unit / units;
}

// Keeps the least code that is not 0, so that the error does not depend on the threads' timing.
void RecordFailure(std::atomic<int64_t>& failure, int64_t code) {
  int64_t least = 0;
  while (!failure.compare_exchange_weak(least, code) && (least == 0 || code < least)) {
  }
}

// Units of work, each a run of tasks.
struct alignas(8) Range {
  int32_t begin = 0;
  int32_t end = 0;
};

}  // namespace

// Workers that serve one caller at a time. The caller waits only for units that were taken, never
// for a worker to wake. A worker reads `call_` and `mode_` only while it holds units that it has
// not reported, which keeps the call from ending.
class ThreadPool::Team {
 public:
  Team(int threads, bool allow_spinning) : members_(threads), allow_spinning_(allow_spinning) {}

  bool TryAcquire() { return !busy_.exchange(true, std::memory_order_acquire); }
  void Release() { busy_.store(false, std::memory_order_release); }

  int64_t Run(const KernelCall& call, int threads, void* scratch) {
    if (!started_) Start();
    if (call.scratch_bytes > scratch_bytes_ && !ReserveScratch(call.scratch_bytes)) {
      return call.Run(scratch, 0, call.tasks);
    }
    call_ = call;
    mode_ = FloatMode::OfThisThread();
    units_ = static_cast<int32_t>(std::min(call.tasks, threads * kUnitsPerThread));
    threads_.store(threads, std::memory_order_relaxed);
    failure_.store(0, std::memory_order_relaxed);
    unfinished_.store(units_, std::memory_order_relaxed);
    for (int i = 0; i < threads; ++i) {
      members_[i].share.store({units_ * i / threads, units_ * (i + 1) / threads},
                              std::memory_order_release);
      if (i > 0) Wake(members_[i]);
    }
    Work(0, scratch);
    WaitForWorkers();
    return failure_.load(std::memory_order_relaxed);
  }

 private:
  // Member 0 is the caller.
  struct alignas(128) Member {
    std::atomic<Range> share;
    std::atomic<uint32_t> calls = 0;
    std::atomic<bool> asleep = false;
    Allocation scratch;
  };

  void Start() {
    started_ = true;
    try {
      const AllCoresScope unpinned;
      for (int i = 1; i < members_.size(); ++i) {
        std::thread worker([this, i] { Serve(i); });
        pthread_setname_np(worker.native_handle(), "clusterjit");
        worker.detach();
      }
    } catch (const std::system_error&) {
      return;  // The others steal the shares of workers that could not start.
    }
  }

  bool ReserveScratch(int64_t bytes) {
    scratch_bytes_ = 0;
    for (int i = 1; i < members_.size(); ++i) {
      if (!members_[i].scratch.Reserve(bytes).ok()) return false;
    }
    scratch_bytes_ = bytes;
    return true;
  }

  void WaitForWorkers() {
    const auto finished = [&] { return unfinished_.load(std::memory_order_acquire) == 0; };
    SpinUntil(finished, allow_spinning_ ? std::chrono::nanoseconds::max() : kSpinBeforeYielding);
    while (const int32_t left = unfinished_.load(std::memory_order_acquire)) unfinished_.wait(left);
  }

  static void Wake(Member& member) {
    ++member.calls;
    if (member.asleep) member.calls.notify_one();
  }

  [[noreturn]] void Serve(int index) {
    Member& self = members_[index];
    for (uint32_t seen = 0;;) {
      if (!allow_spinning_ || !SpinUntil([&] { return self.calls != seen; }, kSpinBeforeSleeping)) {
        self.asleep = true;
        self.calls.wait(seen);
        self.asleep = false;
      }
      seen = self.calls;
      Work(index, nullptr);
    }
  }

  // Takes half of what is left: the owner from the front, and a thief from the back.
  static Range Take(std::atomic<Range>& share, bool is_owner) {
    Range left = share.load(std::memory_order_relaxed);
    while (left.begin < left.end) {
      const int32_t half = (left.end - left.begin + 1) / 2;
      const int32_t middle = is_owner ? left.begin + half : left.end - half;
      const Range front{left.begin, middle};
      const Range back{middle, left.end};
      if (share.compare_exchange_weak(left, is_owner ? back : front, std::memory_order_acquire,
                                      std::memory_order_relaxed)) {
        return is_owner ? front : back;
      }
    }
    return {};
  }

  void Work(int index, void* callers_scratch) {
    const int threads = threads_.load(std::memory_order_relaxed);
    for (int offset = 0; offset < threads; ++offset) {
      const int victim = (index + offset) % threads;
      int32_t done = 0;
      for (Range range; range = Take(members_[victim].share, victim == index), range.end > 0;) {
        mode_.SetOnThisThread();
        void* scratch = index == 0 ? callers_scratch : members_[index].scratch.data();
        const int64_t code = call_.Run(scratch, FirstTask(call_.tasks, units_, range.begin),
                                       FirstTask(call_.tasks, units_, range.end));
        if (code != 0) RecordFailure(failure_, code);
        done += range.end - range.begin;
      }
      if (done > 0 && unfinished_.fetch_sub(done, std::memory_order_acq_rel) == done) {
        if (!allow_spinning_) unfinished_.notify_one();
        return;
      }
    }
  }

  std::vector<Member> members_;
  bool allow_spinning_;

  // Only the caller touches these.
  alignas(128) std::atomic<bool> busy_ = false;
  bool started_ = false;
  int64_t scratch_bytes_ = 0;

  alignas(128) KernelCall call_;
  FloatMode mode_ = FloatMode::Standard();  // The caller's.
  int32_t units_ = 0;
  std::atomic<int> threads_ = 0;

  alignas(128) std::atomic<int32_t> unfinished_ = 0;
  std::atomic<int64_t> failure_ = 0;
};

ThreadPool::ThreadPool(int threads, bool allow_spinning)
    : threads_(threads),
      allow_spinning_(allow_spinning),
      teams_(std::max(1, UsableCores() / threads)) {}

ThreadPool::ThreadPool(std::shared_ptr<HostThreadPool> host, int threads)
    : threads_(threads), host_(std::move(host)), host_scratch_(std::make_unique<WorkspacePool>()) {}

ThreadPool::~ThreadPool() = default;

ThreadPool& ThreadPool::Shared(int threads, bool allow_spinning) {
  static std::mutex mutex;
  static absl::NoDestructor<std::map<std::pair<int, bool>, ThreadPool*>> pools;
  // A child has none of its parent's workers, so it abandons their teams.
  [[maybe_unused]] static const int registered =
      pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); },
                     [] {
                       for (const auto& [kind, pool] : *pools) {
                         for (std::atomic<Team*>& team : pool->teams_) team = nullptr;
                       }
                       mutex.unlock();
                     });
  const std::scoped_lock lock(mutex);
  ThreadPool*& pool = (*pools)[{threads, allow_spinning}];
  if (pool == nullptr) pool = new ThreadPool(threads, allow_spinning);
  return *pool;
}

int ThreadPool::ThreadsFor(int64_t tasks, int64_t cycles) const {
  return static_cast<int>(
      std::clamp<int64_t>(std::min(tasks, cycles / kCyclesPerThread), 1, threads_));
}

// Each of the host's calls takes units until none is left, so a call that starts late costs
// nothing.
int64_t ThreadPool::RunOnHost(const KernelCall& call, int threads, void* scratch) {
  const int64_t stride = AlignUp(call.scratch_bytes);
  const WorkspacePool::Loan others = host_scratch_->Borrow();
  if (!others->Reserve(stride * (threads - 1)).ok()) return Run(call, 1, scratch);
  const int64_t units = std::min(call.tasks, threads * kUnitsPerThread);
  const FloatMode callers_mode = FloatMode::OfThisThread();
  std::atomic<int64_t> next = 0;
  std::atomic<int64_t> failure = 0;
  const auto work = [&](int index) {
    const FloatModeScope mode(callers_mode);
    void* own = index == 0 ? scratch : others->data() + (index - 1) * stride;
    for (int64_t begin = next; begin < units;) {
      const int64_t end = begin + std::max<int64_t>((units - begin) / (int64_t{2} * threads), 1);
      if (!next.compare_exchange_weak(begin, end)) continue;
      const int64_t code =
          call.Run(own, FirstTask(call.tasks, units, begin), FirstTask(call.tasks, units, end));
      if (code != 0) RecordFailure(failure, code);
      begin = next;
    }
  };
  host_->ParallelFor(threads, work);
  work(0);  // Finds nothing to do, unless the host dropped all the calls.
  return failure;
}

int64_t ThreadPool::RunOnTeam(const KernelCall& call, int threads, void* scratch) {
  for (std::atomic<Team*>& slot : teams_) {
    Team* team = slot.load(std::memory_order_acquire);
    if (team == nullptr) {
      auto created = std::make_unique<Team>(threads_, allow_spinning_);
      if (slot.compare_exchange_strong(team, created.get())) team = created.release();
    }
    if (!team->TryAcquire()) continue;
    const int64_t code = team->Run(call, threads, scratch);
    team->Release();
    return code;
  }
  return Run(call, 1, scratch);
}

}  // namespace clusterjit
