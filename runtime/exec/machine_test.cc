#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <latch>
#include <new>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "gtest/gtest.h"
#include "runtime/base/background.h"
#include "runtime/base/cores.h"
#include "runtime/base/files.h"
#include "runtime/core/core_count.h"
#include "runtime/exec/thread_pool.h"

namespace clusterjit {
namespace {

// Counts each task in buffer 0, through the scratch. Fails with code t + 1 from task symbols[0] on.
int64_t CountTasks(void* const* buffers, const int64_t* symbols, void* scratch, int64_t begin,
                   int64_t end) {
  auto* slot = static_cast<volatile int64_t*>(scratch);
  for (int64_t task = begin; task < end; ++task) {
    *slot = task;
    ++static_cast<int*>(buffers[0])[*slot];
  }
  return end > symbols[0] ? std::max(begin, symbols[0]) + 1 : 0;
}

bool RunsEachTaskOnce(core::ThreadPool& pool, int64_t tasks, int threads) {
  std::vector<int> counts(tasks);
  void* buffer = counts.data();
  int64_t scratch = 0;
  return pool.Run({CountTasks, &buffer, &tasks, tasks, 8}, threads, &scratch) == 0 &&
         std::ranges::count(counts, 1) == tasks;
}

// Returns only once two threads are in it.
int64_t Meet(void* const* buffers, const int64_t* /*symbols*/, void* /*scratch*/, int64_t /*begin*/,
             int64_t /*end*/) {
  static_cast<std::latch*>(buffers[0])->arrive_and_wait();
  return 0;
}

void RunOnTwoThreads() {
  std::latch meeting(2);
  void* buffer = &meeting;
  ThreadPool::Shared(2).Run({Meet, &buffer, nullptr, 2, 0}, 2, nullptr);
}

TEST(ThreadPool, RunsEachTaskOnce) {
  ThreadPool& pool = ThreadPool::Shared(5);
  for (const int64_t tasks : {1, 2, 3, 7, 39, 40, 41, 100'003}) {
    for (int threads = 1; threads <= 5; ++threads) {
      EXPECT_TRUE(RunsEachTaskOnce(pool, tasks, threads)) << tasks << " on " << threads;
    }
  }
}

TEST(ThreadPool, ServesConcurrentCallers) {
  std::atomic<int> wrong = 0;
  {
    std::vector<std::jthread> callers(4);
    for (std::jthread& caller : callers) {
      caller = std::jthread([&] {
        for (int i = 0; i < 2000; ++i) {
          if (!RunsEachTaskOnce(ThreadPool::Shared(3), 1 + i % 300, 2 + i % 2)) ++wrong;
        }
      });
    }
  }
  EXPECT_EQ(wrong, 0);
}

TEST(ThreadPool, Has64ThreadsForSeveralCallers) {
  for (const bool spins : {false, true}) {
    ThreadPool& pool = ThreadPool::Shared(64, spins);
    std::vector<std::jthread> callers(5);
    for (std::jthread& caller : callers) {
      caller = std::jthread([&] {
        for (int i = 0; i < 300; ++i) EXPECT_TRUE(RunsEachTaskOnce(pool, 1 + i * 7, 64 - i % 64));
      });
    }
  }
}

TEST(ThreadPool, EndsItsWorkersWhetherTheySpinOrSleep) {
  for (int i = 0; i < 100; ++i) {
    core::ThreadPool pool({.threads = 4, .allow_spinning = i % 2 == 0});
    EXPECT_TRUE(RunsEachTaskOnce(pool, 1 + i, 4));
  }
}

TEST(ThreadPool, WakesAll64Threads) {
  std::latch meeting(64);
  void* buffer = &meeting;
  ThreadPool::Shared(64, false).Run({Meet, &buffer, nullptr, 64, 0}, 64, nullptr);
  EXPECT_TRUE(meeting.try_wait());
}

TEST(ThreadPool, LendsWorkersToASecondCaller) {
  // So large that there is one team. The first call lasts until the second has had two threads.
  ThreadPool& pool = ThreadPool::Shared(UsableCores() + 2, false);
  std::latch second_is_done(1), first_has_begun(1);
  const std::jthread first([&] {
    EXPECT_TRUE(pool.ParallelFor(2, 1'000'000,
                                 [&](int64_t begin, int64_t /*end*/) {
                                   if (begin > 0) return;
                                   first_has_begun.count_down();
                                   second_is_done.wait();
                                 })
                    .ok());
  });
  first_has_begun.wait();
  std::latch meeting(2);
  std::atomic<int> arrivals = 0;
  EXPECT_TRUE(pool.ParallelFor(pool.threads(), INT32_MAX,
                               [&](int64_t /*begin*/, int64_t /*end*/) {
                                 if (arrivals++ < 2) meeting.arrive_and_wait();
                               })
                  .ok());
  second_is_done.count_down();
}

TEST(ThreadPool, ReportsAWorkerThatRunsOutOfMemory) {
  const absl::Status status = ThreadPool::Shared(3).ParallelFor(
      100, INT32_MAX, [](int64_t /*begin*/, int64_t /*end*/) { throw std::bad_alloc(); });
  EXPECT_TRUE(absl::IsResourceExhausted(status));
}

TEST(ThreadPool, ReturnsTheLeastFailure) {
  std::vector<int> counts(1000);
  void* buffer = counts.data();
  const int64_t first_failure = 321;
  int64_t scratch = 0;
  EXPECT_EQ(ThreadPool::Shared(3).Run({CountTasks, &buffer, &first_failure, 1000, 8}, 3, &scratch),
            322);
}

TEST(ThreadPool, KeepsSmallStepsInline) {
  const ThreadPool& pool = ThreadPool::Shared(5);
  EXPECT_EQ(pool.ThreadsFor(100, 19'000), 1);
  EXPECT_EQ(pool.ThreadsFor(1, 1'000'000), 1);
  EXPECT_EQ(pool.ThreadsFor(3, 1'000'000), 3);
  EXPECT_EQ(pool.ThreadsFor(100, 1'000'000), 5);
}

TEST(ThreadPool, HasWorkersAfterSleepAndAfterFork) {
  RunOnTwoThreads();
  std::this_thread::sleep_for(std::chrono::milliseconds(30));
  RunOnTwoThreads();
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    RunOnTwoThreads();
    _exit(0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

// Counts its calls, in which the worker outlasts the caller.
int64_t MeetAndLinger(void* const* buffers, const int64_t* symbols, void* scratch, int64_t begin,
                      int64_t end) {
  Meet(buffers, symbols, scratch, begin, end);
  if (begin > 0) std::this_thread::sleep_for(std::chrono::microseconds(500));
  ++*static_cast<std::atomic<int>*>(buffers[1]);
  return 0;
}

TEST(ThreadPool, WithoutSpinningWakesWorkersAndTheCaller) {
  ThreadPool& pool = ThreadPool::Shared(2, /*allow_spinning=*/false);
  EXPECT_NE(&pool, &ThreadPool::Shared(2));
  for (int i = 0; i < 100; ++i) {
    std::latch meeting(2);
    std::atomic<int> calls = 0;
    void* buffers[] = {&meeting, &calls};
    pool.Run({MeetAndLinger, buffers, nullptr, 2, 0}, 2, nullptr);
    ASSERT_EQ(calls, 2);
    ASSERT_TRUE(RunsEachTaskOnce(pool, 1 + i, 2));
  }
}

TEST(Cores, TakesTheTightestQuotaOfEitherVersion) {
  const std::string root = testing::TempDir() + "/cgroup";
  const auto write = [&](const std::string& path, std::string_view text) {
    ASSERT_TRUE(MakeFolders(root + path.substr(0, path.rfind('/'))).ok());
    ASSERT_TRUE(WriteFileAtomically(root + path, text).ok());
  };
  write("/a/b/cpu.max", "max 100000\n");
  write("/version2", "0::/a/b\n");
  EXPECT_EQ(core::CoreQuota((root + "/version2").c_str(), root.c_str()), std::nullopt);
  write("/a/cpu.max", "250000 100000\n");
  EXPECT_EQ(core::CoreQuota((root + "/version2").c_str(), root.c_str()), 3);

  write("/cpu/cpu.cfs_quota_us", "200000\n");
  write("/cpu/cpu.cfs_period_us", "100000\n");
  write("/version1", "5:memory:/a\n4:cpu,cpuacct:/not/mounted\n");
  EXPECT_EQ(core::CoreQuota((root + "/version1").c_str(), root.c_str()), 2);
}

TEST(Cores, CountsHyperthreadsOfOneCoreOnce) {
  const std::string root = testing::TempDir() + "/cpu";
  cpu_set_t cpus;
  CPU_ZERO(&cpus);
  for (const auto& [cpu, siblings] : {std::pair(0, "0,2"), {1, "1,3"}, {2, "0,2"}, {4, "4"}}) {
    const std::string folder = root + "/cpu" + std::to_string(cpu) + "/topology";
    ASSERT_TRUE(MakeFolders(folder).ok());
    ASSERT_TRUE(WriteFileAtomically(folder + "/thread_siblings_list", siblings).ok());
    CPU_SET(cpu, &cpus);
  }
  EXPECT_EQ(core::CountPhysicalCores(cpus, root.c_str()), 3);
  EXPECT_EQ(core::CountPhysicalCores(cpus, (root + "/absent").c_str()), 4);
}

TEST(Background, RunsJobsInOrderAndStops) {
  Background background;
  std::vector<int> order;
  for (int i = 0; i < 3; ++i) EXPECT_TRUE(background.Enqueue([&, i] { order.push_back(i); }));
  background.WaitUntilIdle();
  EXPECT_EQ(order, (std::vector{0, 1, 2}));

  bool ended = false;
  background.Enqueue([&] {
    while (!background.stopping()) std::this_thread::yield();
    ended = background.IsCurrent();
  });
  background.Stop();
  EXPECT_TRUE(ended);
  EXPECT_FALSE(background.Enqueue([] {}));
}

}  // namespace
}  // namespace clusterjit
