#include "ir/status.h"

#include <new>
#include <stdexcept>

#include "gtest/gtest.h"

namespace clusterjit {
namespace {

TEST(Status, KeepsBlameUnderContext) {
  const absl::Status cause = absl::NotFoundError("no");
  const absl::Status status = WithContext("loading", BlameCompiler(OptionError("cpu", cause)));
  EXPECT_EQ(status.message(), "loading: option 'cpu': no");
  EXPECT_EQ(status.code(), cause.code());
  EXPECT_EQ(BlamedOption(status), "cpu");
  EXPECT_TRUE(BlamesCompiler(status));
}

TEST(Status, ReadsNoBlameFromAMessage) {
  const absl::Status status = absl::UnimplementedError("option 'cpu': a node's name");
  EXPECT_EQ(BlamedOption(status), std::nullopt);
  EXPECT_FALSE(BlamesCompiler(status));
  EXPECT_TRUE(OptionError("cpu", absl::OkStatus()).ok());
}

TEST(Status, IsMadeOfAnythingThrown) {
  const auto caught = [](auto exception) {
    return CatchingExceptions([&]() -> absl::Status { throw exception; });
  };
  EXPECT_TRUE(absl::IsResourceExhausted(caught(std::bad_alloc())));
  EXPECT_EQ(caught(std::runtime_error("why")), absl::InternalError("why"));
  EXPECT_TRUE(absl::IsUnknown(caught(7)));
}

}  // namespace
}  // namespace clusterjit
