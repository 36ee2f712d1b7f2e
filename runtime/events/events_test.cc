#include <atomic>
#include <chrono>
#include <latch>
#include <stdexcept>
#include <thread>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "proto/xla_activity.pb.h"
#include "proto/xla_compilation_cache.pb.h"
#include "runtime/base/names.h"
#include "runtime/events/event_sender.h"
#include "runtime/warnings.h"

namespace clusterjit {
namespace {

using ::testing::ElementsAre;
using ::testing::ElementsAreArray;
using ::testing::HasSubstr;

// Calls a function on each event.
class Calling final : public XlaActivityListener {
 public:
  explicit Calling(std::function<absl::Status()> call) : call_(std::move(call)) {}
  absl::Status Listen(const XlaAutoClusteringActivity&) override { return call_(); }
  absl::Status Listen(const XlaJitCompilationActivity&) override { return call_(); }
  absl::Status Listen(const XlaOptimizationRemark&) override { return call_(); }
  void Flush() override { ++flushes; }

  std::atomic<int> flushes = 0;

 private:
  std::function<absl::Status()> call_;
};

std::shared_ptr<Calling> Listener(const std::function<void()>& call) {
  return std::make_shared<Calling>([call] {
    call();
    return absl::OkStatus();
  });
}

TEST(Listeners, AreCalledInTheOrderOfRegistrationUntilRemoved) {
  std::string calls;
  EventSender events(1);
  events.listeners().Add(Listener([&] { calls += 'a'; }));
  const std::shared_ptr<Calling> process_wide = Listener([&] { calls += 'b'; });
  const ListenerHandle handle = AddListener(process_wide);
  events.listeners().Add(Listener([&] { calls += 'c'; }));
  events.Send(XlaJitCompilationActivity());
  handle.Remove();
  handle.Remove();
  events.Send(XlaJitCompilationActivity());
  EXPECT_EQ(calls, "abcac");
  EXPECT_EQ(process_wide->flushes, 1);
  EXPECT_EQ(process_wide.use_count(), 1);
}

TEST(Listeners, AreFlushedWhenTheirSessionCloses) {
  const std::shared_ptr<Calling> listener = Listener([] {});
  const ListenerHandle handle = EventSender(1).listeners().Add(listener);
  handle.Remove();
  EXPECT_EQ(listener->flushes, 1);
}

TEST(Listeners, FailuresBecomeWarnings) {
  std::vector<std::string> heard;
  SetWarningHandler([&](const std::string& message) { heard.push_back(message); });
  EventSender events(1);
  events.listeners().Add(std::make_shared<Calling>([] { return absl::UnknownError("full"); }));
  events.listeners().Add(Listener([] { throw std::runtime_error("thrown"); }));
  events.listeners().Add(Listener([&] { heard.emplace_back("event"); }));
  events.Send(XlaAutoClusteringActivity());
  SetWarningHandler(nullptr);
  EXPECT_THAT(heard, ElementsAre(HasSubstr("full"), HasSubstr("thrown"), "event"));
}

TEST(Listeners, RemovalWaitsForACallInFlight) {
  EventSender events(1);
  std::latch entered(1);
  std::atomic<bool> returned = false;
  const ListenerHandle handle = events.listeners().Add(Listener([&] {
    entered.count_down();
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    returned = true;
  }));
  const std::jthread sender([&] { events.Send(XlaJitCompilationActivity()); });
  entered.wait();
  handle.Remove();
  EXPECT_TRUE(returned);
}

TEST(Listeners, MayRemoveThemselvesOnTwoThreadsAtOnce) {
  EventSender events(1);
  std::latch both_inside(2);
  ListenerHandle handle;
  const std::shared_ptr<Calling> listener = Listener([&] {
    both_inside.arrive_and_wait();
    events.listeners().Add(Listener([] {}));
    handle.Remove();
  });
  handle = events.listeners().Add(listener);
  std::thread other([&] { events.Send(XlaJitCompilationActivity()); });
  events.Send(XlaJitCompilationActivity());
  other.join();
  EXPECT_EQ(listener->flushes, 1);
}

TEST(Listeners, MayThrowAnythingFromAnOutbox) {
  std::vector<std::string> heard;
  SetWarningHandler([&](const std::string& message) { heard.push_back(message); });
  EventSender events(1);
  events.listeners().Add(Listener([] { throw 7; }));
  {
    Outbox outbox;
    outbox.Add([] { throw std::bad_alloc(); });
    outbox.Add([&] { events.Send(XlaJitCompilationActivity()); });
  }
  SetWarningHandler(nullptr);
  EXPECT_THAT(heard, ElementsAre(HasSubstr("out of memory"), HasSubstr("a listener failed")));
}

TEST(Warnings, GoToStandardErrorIfTheHandlerThrows) {
  SetWarningHandler([](const std::string&) { throw std::runtime_error("closed"); });
  testing::internal::CaptureStderr();
  Warn("damaged");
  SetWarningHandler(nullptr);
  EXPECT_THAT(testing::internal::GetCapturedStderr(),
              AllOf(HasSubstr("warning: damaged"), HasSubstr("handler failed: closed")));
}

TEST(Remarks, AreSentOnceForEachNodeAndKind) {
  int count = 0;
  EventSender events(1);
  events.listeners().Add(Listener([&] { ++count; }));
  events.Send(Remark{.kind = RemarkKind::kSlow, .message = "first", .node = "a"});
  events.Send(Remark{.kind = RemarkKind::kSlow, .message = "second", .node = "a"});
  events.Send(Remark{.kind = RemarkKind::kSlow, .node = "b"});
  events.Send(Remark{.kind = RemarkKind::kInaccurate, .node = "a"});
  EXPECT_EQ(count, 3);
}

TEST(Remarks, AreNumberedAndNamedAsWarnings) {
  using enum RemarkKind;
  for (const RemarkKind kind : {kInaccurate, kSlow, kUnimplemented, kSlowResize, kMegamorphic}) {
    EXPECT_EQ(XlaOptimizationRemark::Warning_Name(static_cast<int>(kind)), RemarkName(kind));
  }
}

TEST(Remarks, EscapeNamesThatAreNotUtf8) {
  EXPECT_EQ(AsUtf8("größe"), "größe");
  EXPECT_EQ(AsUtf8("z\xff"), "z\\xff");
}

// The fields numbered below 100, which are TensorFlow's.
template <typename Message>
void ExpectFields(const std::vector<std::string>& expected) {
  const google::protobuf::Descriptor& message = *Message::descriptor();
  std::vector<std::string> fields;
  for (int i = 0; i < message.field_count(); ++i) {
    const google::protobuf::FieldDescriptor& field = *message.field(i);
    if (field.number() >= 100) continue;
    fields.push_back(absl::StrCat(
        field.number(), " ", field.is_repeated() ? "repeated " : "",
        field.message_type() != nullptr ? field.message_type()->name() : field.type_name(), " ",
        field.name()));
  }
  EXPECT_THAT(fields, ElementsAreArray(expected)) << message.name();
}

TEST(WireFormat, FieldsAreTensorFlows) {
  ExpectFields<XlaAutoClusteringSummary>(
      {"1 int32 unclustered_node_count", "2 int32 clustered_node_count",
       "3 repeated Cluster clusters", "4 repeated OpAndCount unclustered_op_histogram"});
  ExpectFields<XlaAutoClusteringSummary::OpAndCount>({"1 string op", "2 int32 count"});
  ExpectFields<XlaAutoClusteringSummary::Cluster>(
      {"1 string name", "2 int32 size", "3 repeated OpAndCount op_histogram"});
  ExpectFields<XlaAutoClusteringActivity>({"1 enum global_jit_level",
                                           "2 bool cpu_global_jit_enabled",
                                           "3 XlaAutoClusteringSummary summary"});
  ExpectFields<XlaJitCompilationActivity>(
      {"1 string cluster_name", "2 int32 compile_count", "3 int64 compile_time_us",
       "4 int64 cumulative_compile_time_us", "5 bool used_persistent_cache"});
  ExpectFields<XlaOptimizationRemark>({"1 enum warning", "2 string debug_information"});
  ExpectFields<XlaSerializedCacheKey>({"1 uint64 signature_fingerprint",
                                       "2 uint64 cluster_fingerprint", "3 string device_type",
                                       "4 string prefix", "5 bool compiled_using_pjrt"});
  ExpectFields<XlaSerializedCacheEntry>(
      {"1 XlaSerializedCacheKey key", "2 HloModuleProto hlo_module", "3 bytes executable"});
  ExpectFields<HloModuleProto>({"1 string name", "19 FrontendAttributes frontend_attributes"});
  ExpectFields<FrontendAttributes>({"1 repeated MapEntry map"});
}

TEST(WireFormat, EnumeratorsAreTensorFlows) {
  EXPECT_THAT((std::vector<int>{OptimizerOptions::OFF, OptimizerOptions::DEFAULT,
                                OptimizerOptions::ON_1, OptimizerOptions::ON_2}),
              ElementsAre(-1, 0, 1, 2));
  std::vector<std::string> warnings;
  for (int number = 0; number <= 5; ++number) {
    warnings.emplace_back(XlaOptimizationRemark::Warning_Name(number));
  }
  EXPECT_THAT(warnings, ElementsAre("NONE", "INACCURATE_OPERATION", "SLOW_OPERATION",
                                    "UNIMPLEMENTED_OPERATION", "SLOW_IMAGE_RESIZE_DIMENSIONS",
                                    "MEGAMORPHIC_FUNCTION"));
}

}  // namespace
}  // namespace clusterjit
