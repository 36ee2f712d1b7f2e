#include <set>

#include "gtest/gtest.h"
#include "ir/dtype.h"
#include "ir/prim.h"

namespace clusterjit {
namespace {

TEST(Traits, NameEveryTypeOnce) {
  for (const DTypeTraits& traits : kDTypes) {
    EXPECT_EQ(DTypeFromName(DTypeName(traits.type)), traits.type);
    EXPECT_EQ(DTypeFromOnnx(static_cast<int>(traits.type)), traits.type);
  }
}

TEST(Traits, SayNothingOfATypeWithoutARow) {
  const auto unknown = static_cast<DType>(200);
  EXPECT_FALSE(IsStorageOnly(unknown) || IsFloat(unknown) || IsInteger(unknown));
  EXPECT_EQ(ByteSize(unknown), 0);
}

TEST(Traits, KeepNarrowTypesOutOfArithmetic) {
  EXPECT_TRUE(IsPacked(DType::kI4) && IsStorageOnly(DType::kI4) && !IsInteger(DType::kI4));
  EXPECT_TRUE(!IsPacked(DType::kF8E8M0) && !IsFloat(DType::kF8E8M0));
  EXPECT_EQ(ByteSize(DType::kU2), 1);
}

TEST(Traits, NameEveryPrimitiveOnce) {
  std::set<std::string_view> names;
  for (const prim::Op op : prim::AllOps()) {
    EXPECT_TRUE(names.insert(OpName(op)).second) << OpName(op);
    EXPECT_EQ(TakesOperands(op, 0), IsSource(op) || op == prim::Op::kLoopBegin) << OpName(op);
  }
  EXPECT_TRUE(names.contains("log1p") && names.contains("loop_stack"));
}

}  // namespace
}  // namespace clusterjit
