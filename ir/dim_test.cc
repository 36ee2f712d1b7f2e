#include "ir/dim.h"

#include <random>

#include "gtest/gtest.h"

namespace clusterjit {
namespace {

const Dim kBatch = Dim::Symbol(0);
const Dim kSeq = Dim::Symbol(1);

TEST(Dim, IsCanonical) {
  EXPECT_EQ((kBatch + 1) * (kBatch - 1), kBatch * kBatch - 1);
  EXPECT_EQ((kSeq * 2 * kBatch - kSeq + 3).ToString(), "-s1 + 2*s0*s1 + 3");
  EXPECT_EQ(FloorDiv(kBatch * kSeq * 384, kSeq * 32), kBatch * 12);
  EXPECT_EQ(Max(kSeq, 0), kSeq);
  EXPECT_FALSE(Min(kSeq, 512).is_constant());
}

TEST(Dim, UndoesLinearisedIndices) {
  const Dim length = kBatch + kSeq;
  const Dim row = Dim::Bounded(2, 12);
  const Dim column = Dim::Bounded(3, length);
  EXPECT_EQ(FloorDiv(row * length + column, length), row);
  EXPECT_EQ(Mod(row * length + column, length), column);
  EXPECT_EQ(FloorDiv(row * 32 + Dim::Bounded(4, 32), 96), FloorDiv(row, 3));
  EXPECT_NE(FloorDiv(row * 32 + Dim::Bounded(4, 33), 32), row);
}

TEST(Dim, KeepsTheExtentsOfStridedLayersShort) {
  Dim extent = kSeq;
  for (int layer = 0; layer < 5; ++layer) extent = FloorDiv(extent - 1, 2) + 1;
  EXPECT_EQ(extent, CeilDiv(kSeq, 32));
}

TEST(Dim, DividesExactlyWhateverTheSign) {
  EXPECT_EQ(FloorDiv(kBatch * (kSeq - 1) * 48, kBatch * (kSeq - 1) * 3), 16);
  EXPECT_GT(FloorDiv(kBatch * (kSeq - 1) + 1, kSeq - 1).size(), 1);
}

TEST(Dim, SimplifiesWithoutChangingValues) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 3000; ++trial) {
    const int64_t extent = 1 + random() % 9;
    const std::vector<int64_t> values = {static_cast<int64_t>(random() % 7) - 3, extent,
                                         static_cast<int64_t>(random() % extent),
                                         static_cast<int64_t>(random() % 4)};
    std::vector<Dim> symbolic = {
        Dim::Symbol(0, false), kSeq, Dim::Bounded(2, kSeq), Dim::Bounded(3, 4), 2, 4, 6, -3};
    std::vector<Dim> concrete = ToShape(Evaluate(symbolic, values));
    for (int step = 0; step < 8; ++step) {
      const size_t a = random() % symbolic.size();
      const size_t b = random() % symbolic.size();
      const int op = static_cast<int>(random() % 6);
      if (op == 3 && concrete[b] == 0) continue;
      for (std::vector<Dim>* pool : {&symbolic, &concrete}) {
        const Dim x = (*pool)[a];
        const Dim y = (*pool)[b];
        const Dim results[] = {x + y, x - y, x * y, FloorDiv(x, y), Min(x, y), Max(x, y)};
        pool->push_back(results[op]);
      }
      ASSERT_EQ(symbolic.back().Evaluate(values), concrete.back().constant())
          << symbolic.back().ToString();
    }
  }
}

}  // namespace
}  // namespace clusterjit
