// Code for CPUs that the test machine need not have: it is compiled and read, not run.

#include "compiler/compiler.h"

#include <atomic>
#include <functional>
#include <map>
#include <new>
#include <set>
#include <string>
#include <thread>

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
  CompileOptions options{.codegen = {.target = ResolveTarget(level).value(), .bfloat16 = bfloat16},
                         .verify = true};
  options.codegen.target.features = std::move(features);
  options.dump = [&](std::string_view listing, const std::string& text) {
    if (listing == "asm") assembly = text;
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
  EXPECT_THAT(Assembly(program, "x86-64-v3"), AllOf(HasSubstr("vpmaddubsw"), HasSubstr("vpsraw")));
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

// Enough kernels for several objects.
prim::Program ManyNegations() {
  ShapeEnv env;
  Builder builder(env);
  std::vector<Value> results;
  results.reserve(20);
  for (int size = 1; size <= 20; ++size)
    results.push_back(-builder.Parameter({{DType::kF32, {size}}}));
  return builder.Finish(results).value();
}

CodegenOptions ForAvx2() { return {ResolveTarget("x86-64-v3").value()}; }

TEST(Compile, DoesNotDependOnThreads) {
  const prim::Program program = ManyNegations();
  EXPECT_EQ(Compile(program, {.codegen = ForAvx2(), .threads = 1}).value().SerializeAsString(),
            Compile(program, {.codegen = ForAvx2(), .threads = 3}).value().SerializeAsString());
}

TEST(Compile, GivesEveryListingInOrder) {
  std::vector<std::string> names;
  const auto dump = [&](std::string_view name, const std::string&) { names.emplace_back(name); };
  EXPECT_TRUE(Compile(ManyNegations(), {.codegen = ForAvx2(), .dump = dump}).ok());
  EXPECT_THAT(names, testing::ElementsAreArray(kListingNames));
}

TEST(Compile, TurnsAnExceptionOnAnotherThreadIntoItsError) {
  std::atomic<bool> has_kernels = false;
  std::atomic<bool> thrown = false;
  CompileOptions options{.codegen = ForAvx2(), .threads = 2};
  options.dump = [&](std::string_view name, const std::string&) {
    has_kernels = name == "kernels";
  };
  options.cancelled = [&, caller = std::this_thread::get_id(), calls = 0]() mutable {
    if (std::this_thread::get_id() != caller) {
      thrown = true;
      thrown.notify_all();
      throw std::bad_alloc();
    }
    // From its second call on the worker has started, and the caller leaves it a group.
    if (has_kernels && calls++ > 0) thrown.wait(false);
    return false;
  };
  EXPECT_TRUE(absl::IsResourceExhausted(Compile(ManyNegations(), options).status()));
}

TEST(Compile, StopsWhereverItIsCancelled) {
  const prim::Program program = ManyNegations();
  for (const bool general : {false, true}) {
    CompileOptions options{.codegen = ForAvx2()};
    options.codegen.general = general;
    int questions = 0;
    options.cancelled = [&] { return ++questions < 0; };
    ASSERT_TRUE(Compile(program, options).ok());
    for (int last = questions; last > 0; last -= 1 + last / 6) {
      options.cancelled = [asked = 0, last]() mutable { return ++asked == last; };
      EXPECT_TRUE(absl::IsCancelled(Compile(program, options).status())) << last;
    }
  }
}

TEST(Compile, TakesTheObjectsThatAreKept) {
  struct Store : ObjectStore {
    std::optional<std::string> Find(uint64_t key) override {
      return objects.contains(key) ? std::optional(objects[key]) : std::nullopt;
    }
    void Keep(uint64_t key, const std::string& object) override {
      objects[key] = object;
      ++made;
    }
    std::map<uint64_t, std::string> objects;
    int made = 0;
  } store;
  CompileOptions options{.codegen = ForAvx2(), .objects = &store};
  options.cancelled = [&] { return store.made == 1; };
  EXPECT_TRUE(absl::IsCancelled(Compile(ManyNegations(), options).status()));
  options.cancelled = nullptr;
  const ExecutableProto resumed = Compile(ManyNegations(), options).value();
  EXPECT_GT(store.made, 1);
  EXPECT_EQ(store.made, resumed.objects_size());
  EXPECT_EQ(resumed.SerializeAsString(),
            Compile(ManyNegations(), {.codegen = ForAvx2()}).value().SerializeAsString());
}

TEST(CodegenOptions, EachFieldChangesTheKey) {
  const std::function<void(CodegenOptions&)> changes[] = {
      [](CodegenOptions&) {},
      [](CodegenOptions& o) { o.bfloat16 = true; },
      [](CodegenOptions& o) { o.int8 = true; },
      [](CodegenOptions& o) { o.general = true; },
      [](CodegenOptions& o) { o.disabled = {"winograd"}; },
      [](CodegenOptions& o) { o.target.level = "x86-64-v4"; },
      [](CodegenOptions& o) { o.target.features = {"avxvnni"}; },
      [](CodegenOptions& o) { o.target.geometry.vector_bytes *= 2; },
      [](CodegenOptions& o) { o.target.geometry.vector_registers *= 2; },
      [](CodegenOptions& o) { o.target.geometry.l1_bytes *= 2; },
      [](CodegenOptions& o) { o.target.geometry.l2_bytes *= 2; },
  };
  std::set<std::pair<std::string, std::string>> keys;
  for (const auto& change : changes) {
    CodegenOptions options = ForAvx2();
    change(options);
    keys.emplace(options.ToKey().target, options.ToKey().options + options.ToKey().tier);
  }
  EXPECT_EQ(keys.size(), std::size(changes));
}

}  // namespace
}  // namespace clusterjit
