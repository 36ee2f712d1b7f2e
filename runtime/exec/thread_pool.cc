#include "runtime/exec/thread_pool.h"

#include <pthread.h>
#include <xmmintrin.h>

#include <algorithm>
#include <array>
#include <bit>
#include <chrono>
#include <map>
#include <memory>
#include <mutex>
#include <new>
#include <system_error>
#include <thread>
#include <utility>

#include "absl/base/no_destructor.h"
#include "absl/cleanup/cleanup.h"
#include "ir/float_mode.h"
#include "runtime/base/cores.h"
#include "runtime/exec/memory.h"
#include "runtime/host_thread_pool.h"

namespace clusterjit {
namespace {

// Handing work to another core and hearing back costs a few thousand cycles.
constexpr int64_t kCyclesPerThread = 10'000;
constexpr int64_t kUnitsPerThread = 8;
constexpr int kMaxThreads = 1024;
// Each thread of a call wakes this many more. _reports/scaling.py simulates these rules.
constexpr int kFanOut = 4;
constexpr int kMaxCallersOfTeam = 32;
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

// Keeps the least code that is not 0, so that the error does not depend on the threads' timing.
void RecordFailure(std::atomic<int64_t>& failure, int64_t code) {
  int64_t least = 0;
  while (!failure.compare_exchange_weak(least, code) && (least == 0 || code < least)) {
  }
}

// What a thread may read of a call before it holds any of its units.
struct Header {
  uint64_t serial : 36 = 0;
  uint64_t threads : 14 = 0;
  uint64_t units : 14 = 0;
};

// The units that are left of one thread's share. A share that has an earlier call's serial number
// is still whole, so that a caller need not write one for each thread.
struct Share {
  uint64_t serial : 36 = 0;
  uint64_t begin : 14 = 0;
  uint64_t end : 14 = 0;
};
static_assert(kMaxThreads * kUnitsPerThread < 1 << 14);

// One caller's current call. The caller waits only for units that were taken, never for a worker
// to wake. Another thread reads `call_` and `mode_` only while it holds units that it has not
// reported, which keeps the call from ending.
class Job {
 public:
  explicit Job(int threads) : shares_(threads) {}

  Header Open(const KernelCall& call, int threads) {
    call_ = call;
    mode_ = FloatMode::OfThisThread();
    Header header = header_.load(std::memory_order_relaxed);
    ++header.serial;
    header.threads = threads;
    header.units = ThreadPool::UnitsFor(call.tasks, threads);
    scratch_bytes_.store(call.scratch_bytes, std::memory_order_relaxed);
    failure_.store(0, std::memory_order_relaxed);
    unfinished_.store(header.units, std::memory_order_relaxed);
    header_.store(header, std::memory_order_release);
    return header;
  }

  Header header() const { return header_.load(std::memory_order_acquire); }
  int64_t scratch_bytes() const { return scratch_bytes_.load(std::memory_order_relaxed); }
  bool is_finished() const { return unfinished_.load(std::memory_order_acquire) == 0; }

  // Works on the share of `seat`, then steals from those 1, 2, 4... seats further on. Returns
  // whether it finished the call.
  bool Work(Header header, int seat, void* scratch) {
    if (Drain(header, seat, /*is_owner=*/true, scratch)) return true;
    for (int distance = 1; distance < header.threads; distance *= 2) {
      if (Drain(header, (seat + distance) % header.threads, /*is_owner=*/false, scratch))
        return true;
    }
    return false;
  }

  // The caller's end of a call. While it would only wait, it looks for shares that nobody came for.
  int64_t Finish(Header header, void* scratch, bool allow_spinning) {
    for (int seat = header.threads - 1; seat > 2 && !is_finished(); --seat)
      Drain(header, seat, /*is_owner=*/false, scratch);
    SpinUntil([&] { return is_finished(); },
              allow_spinning ? std::chrono::nanoseconds::max() : kSpinBeforeYielding);
    while (const int32_t left = unfinished_.load(std::memory_order_acquire)) unfinished_.wait(left);
    return failure_.load(std::memory_order_relaxed);
  }

  void WakeCaller() { unfinished_.notify_one(); }

 private:
  // Takes half of what is left: the owner from the front, and a thief from the back.
  std::pair<int, int> Take(Header header, int seat, bool is_owner) {
    std::atomic<Share>& share = shares_[seat].left;
    for (Share seen = share.load(std::memory_order_acquire);;) {
      Share left = seen;
      if (seen.serial != header.serial) {
        if (this->header().serial != header.serial) return {};
        left.serial = header.serial;
        left.begin = header.units * seat / header.threads;
        left.end = header.units * (seat + 1) / header.threads;
      }
      const int begin = left.begin;
      const int end = left.end;
      if (begin == end) return {};
      const int half = (end - begin + 1) / 2;
      const int middle = is_owner ? begin + half : end - half;
      left.begin = is_owner ? middle : begin;
      left.end = is_owner ? end : middle;
      if (share.compare_exchange_weak(seen, left, std::memory_order_acq_rel))
        return is_owner ? std::pair(begin, middle) : std::pair(middle, end);
    }
  }

  bool Drain(Header header, int seat, bool is_owner, void* scratch) {
    int32_t done = 0;
    for (;;) {
      const auto [begin, end] = Take(header, seat, is_owner);
      if (begin == end) break;
      mode_.SetOnThisThread();
      const int64_t code =
          call_.Run(scratch, ThreadPool::FirstTask(call_.tasks, header.units, begin),
                    ThreadPool::FirstTask(call_.tasks, header.units, end));
      if (code != 0) RecordFailure(failure_, code);
      done += end - begin;
    }
    return done > 0 && unfinished_.fetch_sub(done, std::memory_order_acq_rel) == done;
  }

  struct alignas(128) Seat {
    std::atomic<Share> left;
  };
  std::vector<Seat> shares_;

  alignas(128) std::atomic<Header> header_;
  std::atomic<int64_t> scratch_bytes_ = 0;
  KernelCall call_;
  FloatMode mode_ = FloatMode::Standard();  // The caller's.

  alignas(128) std::atomic<int32_t> unfinished_ = 0;
  std::atomic<int64_t> failure_ = 0;
};

}  // namespace

// Workers, and the jobs of the callers whom they serve in turn. A job's seat 0 is its caller's.
class ThreadPool::Team {
 public:
  Team(int threads, bool allow_spinning) : workers_(threads - 1), allow_spinning_(allow_spinning) {}

  int callers() const { return std::popcount(busy_.load(std::memory_order_relaxed)); }

  int64_t Run(const KernelCall& call, int threads, void* scratch) {
    int slot = 0;
    for (uint32_t busy = 0;;) {
      slot = std::countr_one(busy);
      if (slot == kMaxCallersOfTeam) return call.Run(scratch, 0, call.tasks);
      if (busy_.compare_exchange_weak(busy, busy | 1U << slot, std::memory_order_acquire)) break;
    }
    const absl::Cleanup leave = [&] { busy_.fetch_and(~(1U << slot), std::memory_order_release); };
    if (!jobs_[slot]) {
      jobs_[slot] = std::make_unique<Job>(workers_.size() + 1);
      if (slot == 0) Start();
    }
    Job& job = *jobs_[slot];
    const Header header = job.Open(call, threads);
    Invite(slot, 0, threads);
    job.Work(header, 0, scratch);
    return job.Finish(header, scratch, allow_spinning_);
  }

 private:
  struct alignas(128) Worker {
    std::atomic<uint32_t> invitations = 0;  // A bit for each job.
    std::atomic<bool> asleep = false;
  };

  int size() const { return static_cast<int>(workers_.size()); }
  // Jobs start at different workers, so that those which want few threads seldom meet.
  int FirstWorker(int slot) const {
    return static_cast<int>(uint64_t{__builtin_bitreverse32(slot)} * size() >> 32);
  }

  void Start() {
    try {
      const AllCoresScope unpinned;
      for (int i = 0; i < size(); ++i) {
        std::thread worker([this, i] { Serve(i); });
        pthread_setname_np(worker.native_handle(), "clusterjit");
        worker.detach();
      }
    } catch (const std::system_error&) {
      return;  // The others steal the shares of workers that could not start.
    }
  }

  // Wakes the children of `seat`, in a tree of the job's seats.
  void Invite(int slot, int seat, int threads) {
    const int end = std::min(threads, (seat + 1) * kFanOut + 1);
    for (int child = seat * kFanOut + 1; child < end; ++child) {
      Worker& worker = workers_[(FirstWorker(slot) + child - 1) % size()];
      worker.invitations |= 1U << slot;
      if (worker.asleep) worker.invitations.notify_one();
    }
  }

  [[noreturn]] void Serve(int index) {
    Worker& self = workers_[index];
    Allocation scratch;
    for (;;) {
      if (!allow_spinning_ ||
          !SpinUntil([&] { return self.invitations != 0; }, kSpinBeforeSleeping)) {
        self.asleep = true;
        self.invitations.wait(0);
        self.asleep = false;
      }
      for (uint32_t slots = self.invitations.exchange(0); slots != 0; slots &= slots - 1) {
        const int slot = std::countr_zero(slots);
        const int seat = (index + size() - FirstWorker(slot)) % size() + 1;
        Job& job = *jobs_[slot];
        const Header header = job.header();
        if (seat >= header.threads) continue;
        Invite(slot, seat, header.threads);
        if (!scratch.Reserve(job.scratch_bytes()).ok()) continue;
        if (job.Work(header, seat, scratch.data()) && !allow_spinning_) job.WakeCaller();
      }
    }
  }

  std::vector<Worker> workers_;
  bool allow_spinning_;
  std::array<std::unique_ptr<Job>, kMaxCallersOfTeam> jobs_;
  alignas(128) std::atomic<uint32_t> busy_ = 0;  // A bit for each job.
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

int ThreadPool::MostThreadsFor(int64_t tasks, int64_t cycles) {
  return static_cast<int>(
      std::clamp<int64_t>(std::min(tasks, cycles / kCyclesPerThread), 1, kMaxThreads));
}

int64_t ThreadPool::UnitsFor(int64_t tasks, int threads) {
  return std::min(tasks, threads * kUnitsPerThread);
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

// Each of the host's calls takes units until none is left, so a call that starts late costs
// nothing.
int64_t ThreadPool::RunOnHost(const KernelCall& call, int threads, void* scratch) {
  const int64_t stride = AlignUp(call.scratch_bytes);
  const WorkspacePool::Loan others = host_scratch_->Borrow();
  if (!others->Reserve(stride * (threads - 1)).ok()) return Run(call, 1, scratch);
  const int64_t units = UnitsFor(call.tasks, threads);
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
  Team* idlest = nullptr;
  for (std::atomic<Team*>& slot : teams_) {
    Team* team = slot.load(std::memory_order_acquire);
    if (team == nullptr) {
      auto created = std::make_unique<Team>(threads_, allow_spinning_);
      if (slot.compare_exchange_strong(team, created.get())) team = created.release();
    }
    if (idlest == nullptr || team->callers() < idlest->callers()) idlest = team;
    if (idlest->callers() == 0) break;
  }
  // Each seat needs a unit, or its share would keep an old serial number.
  threads = static_cast<int>(std::min<int64_t>(threads, call.tasks));
  return threads > 1 ? idlest->Run(call, threads, scratch) : Run(call, 1, scratch);
}

}  // namespace clusterjit
