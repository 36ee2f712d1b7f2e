#include "runtime/options.h"

#include <cstdlib>

#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace clusterjit {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

std::string ErrorOf(std::string_view flags) {
  return std::string(Options().SetFromFlags(flags).message());
}

TEST(Options, ParsesEveryType) {
  Options options;
  ASSERT_TRUE(options
                  .SetFromFlags("threads=3 --compile-mode=cache_only check_numerics\n"
                                "cache_dir='my cache' exclude_ops=\"Add, Mul\" cache_max_bytes=2M")
                  .ok());
  EXPECT_EQ(options.threads, 3);
  EXPECT_EQ(options.compile_mode, Options::CompileMode::kCacheOnly);
  EXPECT_TRUE(options.check_numerics);
  EXPECT_EQ(options.cache_dir, "my cache");
  EXPECT_THAT(options.exclude_ops, ElementsAre("Add", "Mul"));
  EXPECT_EQ(options.cache_max_bytes, 2 << 20);
}

TEST(Options, ChoicesAreInTheOrderOfTheirEnumerators) {
  Options options;
  options.auto_jit = Options::AutoJit::kFusible;
  options.compile_mode = Options::CompileMode::kAsync;
  EXPECT_EQ(*options.Get("auto_jit"), "fusible");
  EXPECT_EQ(*options.Get("compile_mode"), "async");
}

TEST(Options, ErrorsNameTheOptionOrTheNearest) {
  EXPECT_THAT(ErrorOf("treads=2"), HasSubstr("did you mean 'threads'?"));
  EXPECT_THAT(ErrorOf("compile_mode=strikt"), HasSubstr("did you mean 'strict'?"));
  EXPECT_THAT(ErrorOf("threads=-1"), HasSubstr("'threads': expected an integer from 0 to 1024"));
  EXPECT_THAT(ErrorOf("cache_max_bytes=99999999999G"), HasSubstr("cache_max_bytes"));
  EXPECT_THAT(ErrorOf("cache_prefix=../up"), HasSubstr("cache_prefix"));
  EXPECT_THAT(ErrorOf("cache_read_only=maybe"), HasSubstr("true or false"));
  EXPECT_THAT(ErrorOf("threads"), HasSubstr("needs a value"));
  EXPECT_THAT(ErrorOf("cache_dir='open"), HasSubstr("quote"));
}

TEST(Options, ValidatesAssignedFields) {
  EXPECT_TRUE(Options().Validate().ok());
  EXPECT_FALSE(Options{.max_executables = 0}.Validate().ok());
  EXPECT_FALSE(Options{.cache_prefix = "a/b"}.Validate().ok());
  EXPECT_FALSE((Options{.min_cluster_size = 5, .max_cluster_size = 4}.Validate().ok()));
}

TEST(Options, ReadsTheEnvironment) {
  setenv("CLUSTERJIT_FLAGS", "threads=7", 1);
  EXPECT_EQ(Options::FromEnvironment()->threads, 7);
  setenv("CLUSTERJIT_FLAGS", "bad=1", 1);
  EXPECT_THAT(Options::FromEnvironment().status().message(), HasSubstr("CLUSTERJIT_FLAGS"));
  unsetenv("CLUSTERJIT_FLAGS");
}

}  // namespace
}  // namespace clusterjit
