// Code for CPUs that the test machine need not have: it is compiled and read, not run.

#include "compiler/compiler.h"

#include <string>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "ir/builder.h"

namespace clusterjit {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

// A product of two parameters, widened to `factor` first.
prim::Program Product(DType lhs, DType rhs, DType factor) {
  ShapeEnv env;
  Builder builder(env);
  const Value a = builder.Parameter({{lhs, {48, 128}}});
  const Value b = builder.Parameter({{rhs, {128, 64}}, /*is_weight=*/true});
  return builder.Finish({MatMul(Convert(a, factor), Convert(b, factor))}).value();
}

std::string Assembly(const prim::Program& program, const char* level,
                     std::vector<std::string> features = {}, bool bfloat16 = false) {
  std::string assembly;
  CompileOptions options{.target = ResolveTarget(level).value(), .bfloat16 = bfloat16};
  options.target.features = std::move(features);
  options.dump = [&](std::string_view stage, const std::string& text) {
    if (stage == "asm") assembly = text;
  };
  EXPECT_EQ(Compile(program, options).status(), absl::OkStatus());
  return assembly;
}

TEST(Compile, KeepsToItsLevel) {
  const prim::Program program = Product(DType::kF32, DType::kF32, DType::kF32);
  EXPECT_THAT(Assembly(program, "x86-64-v2"), AllOf(HasSubstr("mulps"), Not(HasSubstr("%ymm"))));
  EXPECT_THAT(Assembly(program, "x86-64-v3"),
              AllOf(HasSubstr("vfmadd"), HasSubstr("%ymm"), Not(HasSubstr("%zmm"))));
  EXPECT_THAT(Assembly(program, "x86-64-v4"), AllOf(HasSubstr("vfmadd"), HasSubstr("%zmm23")));
}

TEST(Compile, MultipliesBytesWithoutSaturating) {
  const prim::Program program = Product(DType::kU8, DType::kI8, DType::kI16);
  EXPECT_THAT(Assembly(program, "x86-64-v3"),
              AllOf(HasSubstr("vpmaddwd"), Not(HasSubstr("vpmaddubsw"))));
  EXPECT_THAT(Assembly(program, "x86-64-v3", {"avxvnni"}),
              AllOf(HasSubstr("vpdpbusd"), Not(HasSubstr("%zmm"))));
  EXPECT_THAT(Assembly(program, "x86-64-v4", {"avx512vnni"}), HasSubstr("vpdpbusd"));
}

TEST(Compile, UsesBfloat16OnlyWhenAsked) {
  const prim::Program program = Product(DType::kF32, DType::kF32, DType::kF32);
  EXPECT_THAT(Assembly(program, "x86-64-v4", {"avx512bf16"}, /*bfloat16=*/true),
              HasSubstr("vdpbf16ps"));
  EXPECT_THAT(Assembly(program, "x86-64-v4", {"avx512bf16"}), Not(HasSubstr("vdpbf16ps")));
}

TEST(Compile, DoesNotDependOnThreads) {
  ShapeEnv env;
  Builder builder(env);
  std::vector<Value> results;
  results.reserve(20);
  for (int size = 1; size <= 20; ++size)
    results.push_back(-builder.Parameter({{DType::kF32, {size}}}));
  const prim::Program program = builder.Finish(results).value();
  const Target target = ResolveTarget("x86-64-v3").value();
  EXPECT_EQ(Compile(program, {.target = target, .threads = 1}).value().SerializeAsString(),
            Compile(program, {.target = target, .threads = 3}).value().SerializeAsString());
}

}  // namespace
}  // namespace clusterjit
