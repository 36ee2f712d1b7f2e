#include "runtime/session.h"

#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "ir/status.h"
#include "proto/report.pb.h"
#include "runtime/warnings.h"

namespace clusterjit {
namespace {

constexpr char kNegation[] = R"(<ir_version: 10, opset_import: ["" : 21]>
  g (float[3] x) => (float[3] y) { y = Neg(x) })";

TEST(Session, WarnsOfAnExceptionFromOnCompile) {
  std::vector<std::string> heard;
  SetWarningHandler([&](const std::string& message) { heard.push_back(message); });
  SessionConfig config{.on_compile = [](const CompileProgress&) { throw 7; }};
  config.options.cache_dir = "";
  const auto session = Session::FromBytes(kNegation, config).value();
  EXPECT_EQ(session->Warmup(), absl::OkStatus());
  SetWarningHandler(nullptr);
  EXPECT_EQ(session->Statistics().clusters(0).specialized_runs(), 1);
  EXPECT_THAT(heard,
              AllOf(testing::SizeIs(2), testing::Each(testing::StartsWith("on_compile failed"))));
}

TEST(Session, BlamesTheOptionThatItRefuses) {
  for (const char* option :
       {"disable", "exclude_ops", "ops_to_cluster", "dump_dir", "activity_log"}) {
    SessionConfig config;
    ASSERT_EQ(config.options.Set(option, "/dev/null/x"), absl::OkStatus());
    EXPECT_EQ(BlamedOption(Session::FromBytes(kNegation, config).status()), option);
  }
  EXPECT_EQ(BlamedOption(Session::FromBytes("option 'cpu'").status()), std::nullopt);
}

}  // namespace
}  // namespace clusterjit
