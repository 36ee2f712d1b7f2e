// Sessions under many threads. Its main use is under TSan.

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "gtest/gtest.h"
#include "proto/report.pb.h"
#include "runtime/session.h"

namespace clusterjit {
namespace {

constexpr int kThreads = 4;
constexpr int64_t kWidth = 64;

// Two clusters around a node on the evaluator. Each element of y is 3 * 64 * x, for uniform x.
constexpr char kModel[] = R"(<ir_version: 10, opset_import: ["" : 21]>
  g (float[N,64] x) => (float[N,64] y) <int64[2] square = {64, 64}> {
    w = ConstantOfShape<value = float[1] {3}>(square)
    product = MatMul(x, w)
    negated = Neg(product)
    y = Abs(negated)
  })";

class CountingListener : public XlaActivityListener {
 public:
  absl::Status Listen(const XlaAutoClusteringActivity&) override { return Count(); }
  absl::Status Listen(const XlaJitCompilationActivity&) override { return Count(); }
  absl::Status Listen(const XlaOptimizationRemark&) override { return Count(); }

  std::atomic<int> events = 0;

 private:
  absl::Status Count() {
    ++events;
    return absl::OkStatus();
  }
};

void OnThreads(const std::function<void(int)>& work) {
  std::vector<std::jthread> threads;
  threads.reserve(kThreads);
  for (int thread = 0; thread < kThreads; ++thread) threads.emplace_back(work, thread);
}

absl::Status RunAndCheck(const Session& session, int64_t rows, const RunConfig& config = {}) {
  const auto value = static_cast<float>(rows % 5);
  const Datum x = Tensor::Of({rows, kWidth}, std::vector<float>(rows * kWidth, value));
  const absl::StatusOr<std::vector<Datum>> outputs = session.RunPositional({&x, 1}, config);
  if (!outputs.ok()) return outputs.status();
  const Tensor& y = std::get<Tensor>(outputs->front());
  EXPECT_EQ(std::count(y.data<float>(), y.data<float>() + y.size(), 3 * kWidth * value),
            rows * kWidth);
  return absl::OkStatus();
}

class Concurrency : public ::testing::TestWithParam<const char*> {
 protected:
  void SetUp() override { std::filesystem::remove_all(cache_dir_); }

  std::unique_ptr<Session> Open(const std::string& flags = "") const {
    SessionConfig config;
    config.options.cache_dir = cache_dir_;
    EXPECT_EQ(config.options.SetFromFlags("threads=2 exclude_ops=Neg " + flags), absl::OkStatus());
    EXPECT_EQ(config.options.Set("compile_mode", GetParam()), absl::OkStatus());
    return Session::FromBytes(kModel, std::move(config)).value();
  }

 private:
  const std::string cache_dir_ = ::testing::TempDir() + "concurrency_cache";
};

TEST_P(Concurrency, OneSessionServesManyShapesWhileItsCodeIsEvicted) {
  const auto session = Open("max_executables=2 memory_limit=1G profile");
  constexpr int64_t kRows[] = {1, 7, 64, 2001};
  constexpr int kRuns = 40;
  OnThreads([&](int thread) {
    for (int run = 0; run < kRuns; ++run) {
      const ListenerHandle handle = session->AddListener(std::make_shared<CountingListener>());
      EXPECT_EQ(RunAndCheck(*session, kRows[(thread + run / 3) % 4]), absl::OkStatus());
      EXPECT_GT(session->Statistics().runs(), run);
      handle.Remove();
    }
  });
  EXPECT_EQ(session->Statistics().runs(), kThreads * kRuns);
}

TEST_P(Concurrency, SessionsOpenAndCloseOnOneCacheFolder) {
  const auto listener = std::make_shared<CountingListener>();
  const ListenerHandle handle = AddListener(listener);
  constexpr int kSessions = 4;
  OnThreads([&](int thread) {
    for (int round = 0; round < kSessions; ++round) {
      const auto session = Open();
      EXPECT_EQ(RunAndCheck(*session, 2000 + round % 2), absl::OkStatus());
      EXPECT_EQ(RunAndCheck(*session, 3), absl::OkStatus());
    }
  });
  handle.Remove();
  EXPECT_GE(listener->events, kThreads * kSessions);
}

TEST_P(Concurrency, CancellingSomeRunsLeavesTheOthers) {
  const auto session = Open();
  Cancellation cancellation;
  OnThreads([&](int thread) {
    for (int run = 0; run < 20; ++run) {
      if (thread == 0) run % 2 == 0 ? cancellation.Cancel() : cancellation.Reset();
      const bool may_stop = thread % 2 == 1;
      const absl::Status status = RunAndCheck(*session, 1000 + run % 3,
                                              {.cancellation = may_stop ? &cancellation : nullptr});
      EXPECT_TRUE(status.ok() || (may_stop && absl::IsCancelled(status))) << status;
    }
  });
}

INSTANTIATE_TEST_SUITE_P(Modes, Concurrency, ::testing::Values("auto", "strict", "async"));

}  // namespace
}  // namespace clusterjit
