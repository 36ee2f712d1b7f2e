#include "ir/testing.h"

namespace clusterjit {
namespace {

using prim::Op;
using prim::Reducer;

class BuilderTest : public ProgramTest {
 protected:
  Value Floats(const Shape& shape) { return builder_.Parameter({{DType::kF32, shape}}); }
  Op OpOf(Value value) { return builder_.instruction(value.id()).op; }
  std::string Dims(Value value) { return ToString(builder_.AsDims(value).value()); }
  std::string Error() { return std::string(builder_.TakeStatus().message()); }
};

TEST_F(BuilderTest, SharesEqualInstructionsAndDropsNoOps) {
  const Value x = Floats({2, 3, 4});
  EXPECT_EQ((x + 1).id(), (x + 1).id());
  EXPECT_NE((x + 0.0).id(), (x + -0.0).id());
  EXPECT_NE((x + 0).id(), x.id());
  EXPECT_EQ(Reshape(Reshape(x, {24}), {2, 3, 4}).id(), x.id());
  EXPECT_EQ(Transpose(Transpose(x, {1, 2, 0}), {2, 0, 1}).id(), x.id());
  EXPECT_NE(Transpose(Transpose(x, {1, 2, 0}), {1, 2, 0}).id(), x.id());
  EXPECT_EQ(SliceAxis(Concat({-x, x}, 1), 1, 3, 3).id(), x.id());
  EXPECT_EQ(Pad(x, builder_.Scalar(DType::kF32, 1), {0, 0, 0}, {0, 0, 0}).id(), x.id());
  EXPECT_NE(Convert(Convert(x, DType::kF16), DType::kF32).id(), x.id());
}

TEST_F(BuilderTest, ComputesBeforeBroadcasting) {
  const Value x = Floats({env_.AddSymbol(5), 4});
  const Value scale = BroadcastTo(Floats({1, 4}), x.shape()) + 1;
  EXPECT_EQ(builder_.Finish({x * scale})->ToString(), R"(%0 = parameter number=0 : float32[s0,4]
%1 = parameter number=1 : float32[1,4]
%2 = reshape %1 : float32[4]
%3 = constant {1} : float32[]
%4 = broadcast %3 : float32[4]
%5 = add %2, %4 : float32[4]
%6 = broadcast %5 axes=[1] : float32[s0,4]
%7 = mul %0, %6 : float32[s0,4]
return %7
)");
}

TEST_F(BuilderTest, FoldsOnlySmallConstants) {
  const Value small = builder_.DimVector({1, 2}) * 3;
  EXPECT_EQ(ElementsOf<int64_t>(builder_.PeekConstant(small).value_or(Tensor())),
            (std::vector<int64_t>{3, 6}));
  EXPECT_EQ(OpOf(builder_.DimVector(Shape(257, 2)) * 3), Op::kMul);
  EXPECT_EQ(OpOf(builder_.Iota({4}, 0) * 3), Op::kMul);
  EXPECT_EQ(OpOf(BroadcastTo(builder_.DimValue(2), {4}) * 3), Op::kBroadcast);
  EXPECT_EQ(OpOf(CheckIndex(builder_.DimValue(9), 3)), Op::kCheckIndex);
}

TEST_F(BuilderTest, AnExampleOfOneIsNotPinned) {
  const Dim a = env_.AddSymbol(1), b = env_.AddSymbol(1);
  EXPECT_EQ(ToString((Floats({a, 3}) + Floats({1, 3})).shape()), "[s0,3]");
  EXPECT_EQ(Guards(), "");
  EXPECT_EQ(ToString(MatMul(Floats({b, 2, 3}), Floats({a, 3, 4})).shape()), "[s0,2,4]");
  EXPECT_EQ(Guards(), "-s0 + s1 == 0");
}

TEST_F(BuilderTest, AnExtentThatMustBeOneIsGuarded) {
  const Dim a = env_.AddSymbol(1), b = env_.AddSymbol(7);
  EXPECT_EQ(ToString((Floats({a}) + Floats({b})).shape()), "[s1]");
  EXPECT_EQ(Guards(), "-s0 + s1 != 0; s0 - 1 == 0");
}

TEST_F(BuilderTest, InferenceTakesUnknownExtentsToFit) {
  const Dim unknown = env_.AddSymbol(std::nullopt);
  EXPECT_EQ(ToString(MatMul(Floats({2, unknown}), Floats({5, 3})).shape()), "[2,3]");
  EXPECT_EQ(Error(), "");
  EXPECT_TRUE(env_.guessed());
  EXPECT_TRUE(absl::IsFailedPrecondition(builder_.AsInts(builder_.DimValue(unknown)).status()));
}

TEST_F(BuilderTest, TheFirstErrorSticks) {
  const Value sum = Floats({2, 3}) + Floats({4});
  EXPECT_EQ(Transpose(sum, {0, 0}).rank(), 2);
  EXPECT_EQ(Error(), "shapes [2,3] and [4] do not broadcast");
  EXPECT_FALSE(builder_.Finish({sum}).ok());
  BroadcastTo(Floats({}), {int64_t{1} << 40, int64_t{1} << 40});
  EXPECT_EQ(Error(), "shape [1099511627776,1099511627776] is too large");
  SliceAxis(Floats({4}), 0, 1, 2, 3);
  EXPECT_EQ(Error(), "a slice of [2] from [1] by [3] does not fit in float32[4]");
  Exp(builder_.DimValue(1));
  EXPECT_EQ(Error(), "cannot apply exp to int64");
}

TEST_F(BuilderTest, ALoopsBodyIsNotSharedWithWhatFollows) {
  const Value x = Floats({3});
  Value inside;
  CountedLoop(builder_, 2, {x}, [&](Value, const std::vector<Value>& states) {
    inside = Exp(x);
    return LoopValues{{states[0] + inside}};
  });
  EXPECT_NE(Exp(x).id(), inside.id());
  Log(inside);
  EXPECT_EQ(Error(), "a value of a loop's body is used after the loop");
}

TEST_F(BuilderTest, ShapeArithmeticNeedsNoGuard) {
  const Value shape = builder_.DimVector({env_.AddSymbol(1), env_.AddSymbol(8), -1});
  EXPECT_EQ(Dims(Select(Eq(shape, -1), builder_.DimValue(1), shape)), "[s0,s1,1]");
  EXPECT_EQ(Dims(Take(shape, 0, CheckIndex(builder_.DimVector({-2, 0}), 3)) / 2),
            "[floordiv(s1, 2),floordiv(s0, 2)]");
  EXPECT_EQ(Dims(Reduce(shape, Reducer::kProduct, {0}, false)), "[-s0*s1]");
  EXPECT_EQ(Dims(Minimum(shape, builder_.DimValue(INT64_MAX))), "[s0,s1,-1]");
  EXPECT_EQ(Guards(), "");
}

TEST_F(BuilderTest, ExactFloatArithmeticStaysSymbolic) {
  const Value x = Convert(builder_.DimValue(env_.AddSymbol(10)), DType::kF32);
  EXPECT_EQ(Dims(Convert(Floor(x * 2), DType::kI64)), "[2*s0]");
  EXPECT_EQ(Dims(Convert(x * 0.5, DType::kI64)), "[floordiv(s0, 2)]");
  EXPECT_EQ(Dims(Convert(Unary(Op::kCeil, x / 7), DType::kI64)), "[floordiv(s0 + 6, 7)]");
  for (const Guard& guard : env_.guards()) {
    EXPECT_TRUE(guard.Holds({1000})) << guard.ToString();
  }
  EXPECT_FALSE(env_.guards()[0].Holds({(1 << 24) + 1}));
}

TEST_F(BuilderTest, OnlyTheElementsThatNeedItArePinned) {
  const Value shape = builder_.DimVector({env_.AddSymbol(2), env_.AddSymbol(10)});
  const Value scales = builder_.Constant(Tensor::Of<float>({2}, {1, 0.3}));
  EXPECT_EQ(Dims(Convert(Convert(shape, DType::kF32) * scales, DType::kI64)), "[s0,3]");
  EXPECT_EQ(env_.guards().back().ToString(), "s1 - 10 == 0");
  EXPECT_TRUE(absl::IsFailedPrecondition(builder_.AsDims(Vector<int64_t>({1})).status()));
}

TEST_F(BuilderTest, ExpressionsThatKeepGrowingArePinned) {
  Value x = builder_.DimValue(env_.AddSymbol(1));
  for (int i = 0; i < 100; ++i) x = x * x;
  EXPECT_EQ(Dims(x), "[1]");
  EXPECT_FALSE(env_.guards().at(0).Holds({2}));
}

TEST_F(BuilderTest, GuardsOnElementsDoNotWrap) {
  const Dim element = env_.AddSymbol(9, /*nonnegative=*/false), extent = env_.AddSymbol(4);
  ASSERT_TRUE(env_.AtMost(extent, element));
  EXPECT_TRUE(env_.guards()[0].Holds({INT64_MAX, 4}));
  EXPECT_FALSE(env_.guards()[0].Holds({INT64_MIN, 4}));
}

}  // namespace
}  // namespace clusterjit
