#include "runtime/core/thread_pool.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <bit>
#include <ctime>
#include <utility>

#include "compiler/target/this_cpu.h"
#include "ir/float_mode.h"
#include "runtime/core/heap.h"

namespace clusterjit::core {
namespace {

// Handing work to another core and hearing back costs a few thousand cycles.
constexpr int64_t kCyclesPerThread = 10'000;
constexpr int64_t kUnitsPerThread = 8;
// Each thread of a call wakes this many more. _reports/scaling.py simulates these rules.
constexpr int kFanOut = 4;
constexpr int kMaxCallersOfTeam = 31;
constexpr uint32_t kDismissal = 1U << kMaxCallersOfTeam;
// In nanoseconds.
constexpr int64_t kSpinBeforeYielding = 50'000;
constexpr int64_t kSpinBeforeSleeping = 1'000'000;

int64_t Nanoseconds() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1'000'000'000 + now.tv_nsec;
}

// Returns false if `ready` is still false after `limit`.
template <typename Ready>
bool SpinUntil(Ready ready, int64_t limit) {
  int64_t start = 0;
  for (bool first = true;; first = false) {
    for (int i = 0; i < 64; ++i) {
      if (ready()) return true;
      ThisCpu::Relax();
    }
    const int64_t now = Nanoseconds();
    if (first) start = now;
    if (now - start > limit) return false;
    if (now - start > kSpinBeforeYielding) sched_yield();
  }
}

// It may return early.
void SleepWhile(std::atomic<uint32_t>& word, uint32_t value) {
  syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, value, nullptr);
}
void Wake(std::atomic<uint32_t>& word) { syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, 1); }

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
static_assert(ThreadPool::kMaxThreads * kUnitsPerThread < 1 << 14);

// One caller's current call. The caller waits only for units that were taken, never for a worker
// to wake. Another thread reads `call_` and `mode_` only while it holds units that it has not
// reported, which keeps the call from ending.
class Job {
 public:
  // False if memory has run out.
  bool MakeSeats(int threads) { return shares_.Reset(threads); }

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
    SpinUntil([&] { return is_finished(); }, allow_spinning ? INT64_MAX : kSpinBeforeYielding);
    while (const uint32_t left = unfinished_.load(std::memory_order_acquire))
      SleepWhile(unfinished_, left);
    return failure_.load(std::memory_order_relaxed);
  }

  void WakeCaller() { Wake(unfinished_); }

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
    uint32_t done = 0;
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
  Array<Seat> shares_;

  alignas(128) std::atomic<Header> header_;
  std::atomic<int64_t> scratch_bytes_ = 0;
  KernelCall call_;
  FloatMode mode_ = FloatMode::Standard();  // The caller's.

  alignas(128) std::atomic<uint32_t> unfinished_ = 0;
  std::atomic<int64_t> failure_ = 0;
};

}  // namespace

// Workers, and the jobs of the callers whom they serve in turn. A job's seat 0 is its caller's.
class ThreadPool::Team {
 public:
  explicit Team(const Config& config) : config_(config) {}
  ~Team() {
    if (started_in_ != getpid()) return;
    for (Worker& worker : workers_) Notify(worker, kDismissal);
    for (Worker& worker : workers_) {
      if (worker.is_started) pthread_join(worker.thread, nullptr);
    }
  }

  // False if memory has run out.
  bool MakeWorkers() { return workers_.Reset(config_.threads - 1); }
  int callers() const { return std::popcount(busy_.load(std::memory_order_relaxed)); }

  int64_t Run(const KernelCall& call, int threads, void* scratch) {
    int slot = 0;
    for (uint32_t busy = 0;;) {
      slot = std::countr_one(busy);
      if (slot == kMaxCallersOfTeam) return call.Run(scratch, 0, call.tasks);
      if (busy_.compare_exchange_weak(busy, busy | 1U << slot, std::memory_order_acquire)) break;
    }
    const int64_t code = jobs_[slot] || MakeJob(slot) ? RunJob(slot, call, threads, scratch)
                                                      : call.Run(scratch, 0, call.tasks);
    busy_.fetch_and(~(1U << slot), std::memory_order_release);
    return code;
  }

 private:
  struct alignas(128) Worker {
    std::atomic<uint32_t> invitations = 0;  // A bit for each job, and kDismissal.
    std::atomic<bool> asleep = false;
    bool is_started = false;
    pthread_t thread{};
    Team* team = nullptr;
  };

  int size() const { return static_cast<int>(workers_.size()); }
  // Jobs start at different workers, so that those which want few threads seldom meet.
  int FirstWorker(int slot) const {
    return static_cast<int>(uint64_t{__builtin_bitreverse32(slot)} * size() >> 32);
  }

  bool MakeJob(int slot) {
    Owned<Job> job = Create<Job>();
    if (!job || !job->MakeSeats(config_.threads)) return false;
    jobs_[slot] = std::move(job);
    if (slot == 0) Start();
    return true;
  }

  int64_t RunJob(int slot, const KernelCall& call, int threads, void* scratch) {
    Job& job = *jobs_[slot];
    const Header header = job.Open(call, threads);
    Invite(slot, 0, threads);
    job.Work(header, 0, scratch);
    return job.Finish(header, scratch, config_.allow_spinning);
  }

  void Start() {
    started_in_ = getpid();
    const std::optional<cpu_set_t> cores =
        config_.cores_of_workers != nullptr ? config_.cores_of_workers() : std::nullopt;
    const auto serve = [](void* self) -> void* {
      static_cast<Worker*>(self)->team->Serve(*static_cast<Worker*>(self));
      return nullptr;
    };
    for (Worker& worker : workers_) {
      worker.team = this;
      worker.is_started = pthread_create(&worker.thread, nullptr, serve, &worker) == 0;
      if (!worker.is_started) return;  // The others steal its shares.
      pthread_setname_np(worker.thread, "clusterjit");
      if (cores) pthread_setaffinity_np(worker.thread, sizeof(*cores), &*cores);
    }
  }

  static void Notify(Worker& worker, uint32_t bit) {
    worker.invitations |= bit;
    if (worker.asleep) Wake(worker.invitations);
  }

  // Wakes the children of `seat`, in a tree of the job's seats.
  void Invite(int slot, int seat, int threads) {
    const int end = std::min(threads, (seat + 1) * kFanOut + 1);
    for (int child = seat * kFanOut + 1; child < end; ++child)
      Notify(workers_[(FirstWorker(slot) + child - 1) % size()], 1U << slot);
  }

  void Serve(Worker& self) {
    const auto index = static_cast<int>(&self - workers_.data());
    const bool spins = config_.allow_spinning;
    Allocation scratch;
    for (;;) {
      if (!spins || !SpinUntil([&] { return self.invitations != 0; }, kSpinBeforeSleeping)) {
        self.asleep = true;
        while (self.invitations == 0) SleepWhile(self.invitations, 0);
        self.asleep = false;
      }
      for (uint32_t slots = self.invitations.exchange(0); slots != 0; slots &= slots - 1) {
        if (slots == kDismissal) return;
        const int slot = std::countr_zero(slots);
        const int seat = (index + size() - FirstWorker(slot)) % size() + 1;
        Job& job = *jobs_[slot];
        const Header header = job.header();
        if (seat >= header.threads) continue;
        Invite(slot, seat, header.threads);
        if (!scratch.Reserve(job.scratch_bytes())) continue;
        if (job.Work(header, seat, scratch.data()) && !spins) job.WakeCaller();
      }
    }
  }

  const Config& config_;
  Array<Worker> workers_;
  pid_t started_in_ = 0;
  std::array<Owned<Job>, kMaxCallersOfTeam> jobs_;
  alignas(128) std::atomic<uint32_t> busy_ = 0;  // A bit for each job.
};

ThreadPool::~ThreadPool() {
  for (const std::atomic<Team*>& team : teams_) Destroy()(team.load());
}

int ThreadPool::MostThreadsFor(int64_t tasks, int64_t cycles) {
  return static_cast<int>(
      std::clamp<int64_t>(std::min(tasks, cycles / kCyclesPerThread), 1, kMaxThreads));
}

int64_t ThreadPool::UnitsFor(int64_t tasks, int threads) {
  return std::min(tasks, threads * kUnitsPerThread);
}

// Each of the host's calls takes units until none is left, so a call that starts late costs
// nothing.
int64_t ThreadPool::RunOnHost(const KernelCall& call, int threads, void* scratch) {
  const int64_t stride = AlignUp(call.scratch_bytes);
  const WorkspacePool::Loan others = host_scratch_.Borrow(stride * (threads - 1));
  if (!others) return Run(call, 1, scratch);
  const int64_t units = UnitsFor(call.tasks, threads);
  const FloatMode callers_mode = FloatMode::OfThisThread();
  std::atomic<int64_t> next = 0;
  std::atomic<int64_t> failure = 0;
  auto work = [&](int index) {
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
  config_.host_for(
      config_.host, threads,
      [](void* job, int index) { (*static_cast<decltype(work)*>(job))(index); }, &work);
  work(0);  // Finds nothing to do, unless the host dropped all the calls.
  return failure;
}

int64_t ThreadPool::RunOnTeam(const KernelCall& call, int threads, void* scratch) {
  Team* idlest = nullptr;
  const int teams = std::clamp<int>(config_.cores / config_.threads, 1, teams_.size());
  for (int i = 0; i < teams && (idlest == nullptr || idlest->callers() > 0); ++i) {
    Team* team = teams_[i].load(std::memory_order_acquire);
    if (team == nullptr) {
      Owned<Team> created = Create<Team>(config_);
      if (!created || !created->MakeWorkers()) break;
      if (teams_[i].compare_exchange_strong(team, created.get())) team = created.release();
    }
    if (idlest == nullptr || team->callers() < idlest->callers()) idlest = team;
  }
  // Each seat needs a unit, or its share would keep an old serial number.
  threads = static_cast<int>(std::min<int64_t>(threads, call.tasks));
  return threads > 1 && idlest != nullptr ? idlest->Run(call, threads, scratch)
                                          : Run(call, 1, scratch);
}

}  // namespace clusterjit::core
