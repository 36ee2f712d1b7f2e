#include "runtime/exec/memory.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "gtest/gtest.h"

namespace clusterjit {
namespace {

using core::Allocation;

TEST(Allocation, IsAlignedOrRefused) {
  EXPECT_EQ(reinterpret_cast<uintptr_t>(Allocation::Of(1).data()) % 64, 0);
  EXPECT_EQ(reinterpret_cast<uintptr_t>(Allocation::Of(5'000'001).data()) % (2 << 20), 0);
  EXPECT_FALSE(Allocation().Reserve(INT64_MAX));
}

TEST(Allocation, KeepsItsPagesAsItGrows) {
  Allocation block = Allocation::Of(3 << 20);
  block.data()[12345] = std::byte{7};
  for (const int64_t bytes : {5'000'001, 9'000'001}) {
    ASSERT_TRUE(block.Reserve(bytes));
    EXPECT_EQ(reinterpret_cast<uintptr_t>(block.data()) % (2 << 20), 0);
    EXPECT_EQ(block.data()[12345], std::byte{7});
    block.data()[block.bytes() - 1] = std::byte{1};
  }
  EXPECT_FALSE(block.Reserve(INT64_MAX));
}

TEST(ResultPool, RecyclesWithinBoundsAndIsOutlivedByItsTensors) {
  constexpr int64_t kBytes = 100'000;
  auto pool = std::make_shared<ResultPool>();
  const auto allocate = [&] { return *pool->Allocate(DType::kU8, {kBytes}, kBytes); };
  const void* first = allocate().data();
  EXPECT_GE(pool->idle_bytes(), kBytes);
  Tensor kept = allocate();
  EXPECT_EQ(kept.data(), first);
  EXPECT_NE(allocate().data(), first);

  const int64_t block_bytes = pool->idle_bytes();
  std::vector<Tensor> many(3 * ResultPool::kMaxIdleBlocks);
  std::ranges::generate(many, allocate);
  many.clear();
  EXPECT_EQ(pool->idle_bytes(), ResultPool::kMaxIdleBlocks * block_bytes);

  kept.mutable_data<uint8_t>()[kBytes - 1] = 7;
  pool.reset();
  EXPECT_EQ(kept.IntAt(kBytes - 1), 7);
}

TEST(GuardPagesDeathTest, OneElementPastEitherEndFaults) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto after = AllocateShared(3 * sizeof(float), core::GuardPages::kAfter).value();
  const auto before = AllocateShared(3 * sizeof(float), core::GuardPages::kBefore).value();
  auto* ending = static_cast<volatile float*>(after.get());
  auto* starting = static_cast<volatile float*>(before.get());
  EXPECT_TRUE(std::isnan(ending[2]) && std::isnan(starting[0]));
  EXPECT_DEATH(ending[3] = 0, "");
  EXPECT_DEATH(starting[-1] = 0, "");
}

}  // namespace
}  // namespace clusterjit
