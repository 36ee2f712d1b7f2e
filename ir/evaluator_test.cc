#include <cmath>
#include <cstring>
#include <limits>

#include "ir/testing.h"

namespace clusterjit {
namespace {

using prim::Op;
using prim::Reducer;
using Floats = std::vector<float>;
using Ints = std::vector<int64_t>;
using Bytes = std::vector<int8_t>;
using Strings = std::vector<std::string>;
using EvaluatorTest = ProgramTest;

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
constexpr float kInfinity = std::numeric_limits<float>::infinity();

// Small whole numbers, whose sums of products are exact in any order.
Floats Pattern(int64_t count) {
  Floats values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = static_cast<float>(i * i % 13 + i % 5 - 8);
  return values;
}

TEST_F(EvaluatorTest, IntegerArithmeticIsTotalAndWraps) {
  const Value a = Vector<int8_t>({-128, 7, -7, 100, -1});
  const Value b = Vector<int8_t>({-1, 0, 2, 8, -3});
  EXPECT_EQ(Run<int8_t>(a / b), (Bytes{-128, 0, -3, 12, 0}));
  EXPECT_EQ(Run<int8_t>(Binary(Op::kRem, a, b)), (Bytes{0, 0, -1, 4, -1}));
  EXPECT_EQ(Run<int8_t>(a * b), (Bytes{-128, 0, -14, 32, 3}));
  EXPECT_EQ(Run<int8_t>(Binary(Op::kPow, a, b)), (Bytes{0, 1, 49, 0, -1}));
  EXPECT_EQ(Run<int8_t>(Binary(Op::kShiftLeft, a, b)), (Bytes{0, 7, -28, 0, 0}));
  EXPECT_EQ(Run<int8_t>(Binary(Op::kShiftRight, a, b)), (Bytes{-1, 7, -2, 0, -1}));
  EXPECT_EQ(Run<int64_t>(Vector<int64_t>({INT64_MIN}) / -1), Ints{INT64_MIN});
  EXPECT_EQ(Run<bool>(Not(Lt(Vector<uint64_t>({1, UINT64_MAX}), 2))), (std::vector{false, true}));
}

TEST_F(EvaluatorTest, ConversionsSaturateAndRoundOnce) {
  const Value x = Vector<float>({kNan, -1e30, 1e30, -1.9, 0.5});
  EXPECT_EQ(Run<int8_t>(Convert(x, DType::kI8)), (Bytes{0, -128, 127, -1, 0}));
  EXPECT_EQ(Run<int64_t>(Convert(x, DType::kI64)), (Ints{0, INT64_MIN, INT64_MAX, -1, 0}));
  EXPECT_EQ(Run<bool>(Convert(x, DType::kBool)), std::vector<bool>(5, true));
  // Just off a tie between two float16 values, by less than float32 can tell.
  const Value wide = Vector<double>({1 + 0x1p-11 + 0x1p-40, 1 + 0x3p-11 - 0x1p-40, 1e300});
  EXPECT_EQ(Run<float>(Convert(Convert(wide, DType::kF16), DType::kF32)),
            (Floats{1 + 0x1p-10, 1 + 0x1p-10, kInfinity}));
}

TEST_F(EvaluatorTest, NanWinsAndSortsLast) {
  const Value x = Vector<float>({2, kNan, 1, 2});
  EXPECT_TRUE(std::isnan(Run<float>(Maximum(x, 5))[1]));
  EXPECT_TRUE(std::isnan(Run<float>(Minimum(0, x))[1]));
  EXPECT_TRUE(std::isnan(Run<float>(Reduce(x, Reducer::kMax, {0}, false))[0]));
  EXPECT_EQ(Run<int64_t>(ArgSort(x, false)), (Ints{2, 0, 3, 1}));
  EXPECT_EQ(Run<int64_t>(ArgSort(x, true)), (Ints{1, 0, 3, 2}));
}

TEST_F(EvaluatorTest, ViewsCompose) {
  const Value x = Input<int64_t>({2, 3}, {0, 1, 2, 3, 4, 5});
  const Value flipped = SliceAxis(Transpose(x, {1, 0}), 0, 2, 2, -2);
  EXPECT_EQ(Run<int64_t>(Reshape(flipped, {4})), (Ints{2, 5, 0, 3}));
  EXPECT_EQ(Run<int64_t>(Concat({flipped, x}, 1)), (Ints{2, 5, 0, 1, 2, 0, 3, 3, 4, 5}));
  EXPECT_EQ(Run<int64_t>(Pad(x, builder_.DimValue(9), {-1, 1}, {1, -2})), (Ints{9, 3, 9, 9}));
  EXPECT_EQ(Run<int64_t>(x + builder_.Iota({2, 1}, 0)), (Ints{0, 1, 2, 4, 5, 6}));
}

TEST_F(EvaluatorTest, MovesAndComparesStrings) {
  const Value x = Vector<std::string>({"a", std::string(40, 'b')});
  const Value swapped = Take(x, 0, Vector<int64_t>({1, 0}));
  const Value first = SliceAxis(x, 0, 0, 1);
  EXPECT_EQ(Run<std::string>(Select(Eq(x, first), swapped, x)), Strings(2, std::string(40, 'b')));
}

TEST_F(EvaluatorTest, ReadsMisalignedArguments) {
  const Floats values = {1, 2, 3, 4};
  alignas(4) char bytes[17];
  std::memcpy(bytes + 1, values.data(), 16);
  const Value x = Input(Tensor::Borrow(DType::kF32, {2, 2}, bytes + 1));
  EXPECT_EQ(Run<float>(MatMul(x, x) + x), (Floats{8, 12, 18, 26}));
  EXPECT_EQ(reinterpret_cast<uintptr_t>(TryRun(x).value()[0].data()) % 4, 0);
}

TEST_F(EvaluatorTest, GatherClampsAndScatterMergesInOrder) {
  const Value x = Input<float>({3, 2}, {0, 1, 2, 3, 4, 5});
  EXPECT_EQ(Run<float>(Take(x, 0, Vector<int64_t>({7, -2}))), (Floats{4, 5, 0, 1}));
  const Value rows = Input<int64_t>({2, 1}, {1, 1});
  const Value updates = Input<float>({2, 2}, {10, 20, 30, 40});
  EXPECT_EQ(Run<float>(Scatter(x, updates, {-1, 1}, {rows}, Reducer::kReplace)),
            (Floats{0, 1, 30, 40, 4, 5}));
  EXPECT_EQ(Run<float>(Scatter(x, updates, {-1, 1}, {rows}, Reducer::kSum)),
            (Floats{0, 1, 42, 63, 4, 5}));
}

TEST_F(EvaluatorTest, ABadIndexFailsWithItsOrigin) {
  EXPECT_EQ(Run<int64_t>(CheckIndex(Vector<int32_t>({-3, 2}), 3)), (Ints{0, 2}));
  builder_.SetOrigin(7);
  int32_t origin = -1;
  EXPECT_EQ(TryRun(CheckIndex(Vector<int32_t>({3}), 3), &origin).status().message(),
            "index 3 is out of range for an axis of length 3");
  EXPECT_EQ(origin, 7);
  EXPECT_FALSE(TryRun(Take(Vector<float>({}), 0, Vector<int64_t>({0}))).ok());
}

TEST_F(EvaluatorTest, ReducingNothingGivesTheIdentity) {
  const Value empty = Input<float>({2, 0}, {});
  EXPECT_EQ(Run<float>(Reduce(empty, Reducer::kMax, {1}, false)), Floats(2, -kInfinity));
  EXPECT_EQ(Run<int8_t>(Reduce(Vector<int8_t>({}), Reducer::kMin, {0}, false)), Bytes{127});
  EXPECT_EQ(Run<float>(MatMul(empty, Transpose(empty, {1, 0}))), Floats(4, 0));
}

TEST_F(EvaluatorTest, LongSumsDoNotStall) {
  Floats values(100'001, 1);
  values[0] = 0x1p25;
  const Value x = Vector(values);
  EXPECT_EQ(Run<float>(Reduce(x, Reducer::kSum, {0}, false))[0], 0x1p25 + 100'000);
  EXPECT_EQ(Run<float>(Scan(x, Reducer::kSum, 0)).back(), 0x1p25 + 100'000);
  EXPECT_NEAR(Run<float>(MatMul(x, Vector(Floats(100'001, 1))))[0], 0x1p25 + 100'000, 256);
}

TEST_F(EvaluatorTest, ScansAndPools) {
  const Value x = Input<int64_t>({1, 1, 2, 3}, {1, -2, 3, 4, 5, -6});
  EXPECT_EQ(Run<int64_t>(Scan(x, Reducer::kSum, 3)), (Ints{1, -1, 2, 4, 9, 3}));
  EXPECT_EQ(Run<int64_t>(Scan(x, Reducer::kProduct, 2)), (Ints{1, -2, 3, 4, -10, -18}));
  const Window window{{2, 2}, {1, 2}, {1, 2}, {1, 2}, {2, 3}};
  EXPECT_EQ(Run<int64_t>(ReduceWindow(x, Reducer::kSum, window)), (Ints{1, 4, 3, 5, 2, -3}));
}

TEST_F(EvaluatorTest, MatMulMatchesLoopsAcrossBlocks) {
  constexpr int64_t kRows = 197, kDepth = 201, kColumns = 211;
  const Floats a = Pattern(2 * kRows * kDepth), b = Pattern(kDepth * kColumns);
  Floats expected(2 * kRows * kColumns);
  for (int64_t i = 0; i < 2 * kRows; ++i) {
    for (int64_t k = 0; k < kDepth; ++k) {
      for (int64_t j = 0; j < kColumns; ++j) {
        expected[i * kColumns + j] += a[i * kDepth + k] * b[j * kDepth + k];
      }
    }
  }
  const Value transposed = Transpose(Input({1, kColumns, kDepth}, b), {0, 2, 1});
  EXPECT_EQ(Run<float>(MatMul(Input({2, kRows, kDepth}, a), transposed)), expected);
}

TEST_F(EvaluatorTest, Int16ProductsAreExactInInt32) {
  const Value x = Vector<int16_t>({-32767, 32767});
  EXPECT_EQ(Run<int32_t>(MatMul(x, x))[0], 2 * 32767 * 32767);
}

TEST_F(EvaluatorTest, GroupedConvolutionMatchesLoops) {
  // Two images of 2 groups by 3 channels by 11; 5 features per group, with 3 taps.
  const Floats x = Pattern(int64_t{2} * 6 * 11), w = Pattern(int64_t{10} * 3 * 3);
  Floats expected(size_t{2} * 10 * 6);
  for (int i = 0; i < std::ssize(expected); ++i) {
    const int image = i / 60, feature = i / 6 % 10, position = i % 6;
    for (int k = 0; k < 9; ++k) {
      const int channel = feature / 5 * 3 + k / 3, at = position * 2 + k % 3 * 3 - 2;
      if (at >= 0 && at < 11)
        expected[i] += x[(image * 6 + channel) * 11 + at] * w[feature * 9 + k];
    }
  }
  const Window window{.strides = {2}, .dilations = {3}, .padding_before = {2}, .output = {6}};
  EXPECT_EQ(Run<float>(Convolve(Input({2, 6, 11}, x), Input({10, 3, 3}, w), window, 2)), expected);
}

TEST_F(EvaluatorTest, LoopsUpdateTheirStatesTogether) {
  const Value one = Input<int64_t>({}, {1});
  const Value outer = one + one;
  for (int64_t trips : {0, 4}) {
    const LoopValues loop =
        CountedLoop(builder_, trips, {one, one}, [&](Value i, const std::vector<Value>& s) {
          return LoopValues{{s[1], s[0] + s[1]}, {s[0], i * outer, outer}};
        });
    EXPECT_EQ(Run<int64_t>(loop.states[1]), Ints{trips == 0 ? 1 : 8});
    EXPECT_EQ(Run<int64_t>(Concat(loop.stacked, 0)),
              (trips == 0 ? Ints{} : Ints{1, 1, 2, 3, 0, 2, 4, 6, 2, 2, 2, 2}));
  }
}

}  // namespace
}  // namespace clusterjit
