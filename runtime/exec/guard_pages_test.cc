#include "runtime/exec/guard_pages.h"

#include <cmath>

#include "gtest/gtest.h"

namespace clusterjit {
namespace {

TEST(GuardPagesDeathTest, OneElementPastEitherEndFaults) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto after = AllocateGuarded(3 * sizeof(float), Options::GuardPages::kAfter).value();
  const auto before = AllocateGuarded(3 * sizeof(float), Options::GuardPages::kBefore).value();
  auto* ending = static_cast<volatile float*>(after.get());
  auto* starting = static_cast<volatile float*>(before.get());
  EXPECT_TRUE(std::isnan(ending[2]) && std::isnan(starting[0]));
  EXPECT_DEATH(ending[3] = 0, "");
  EXPECT_DEATH(starting[-1] = 0, "");
}

}  // namespace
}  // namespace clusterjit
