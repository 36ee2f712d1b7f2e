#include "runtime/cache/disk_cache.h"

#include <sys/stat.h>

#include <chrono>
#include <filesystem>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "proto/executable.pb.h"
#include "proto/xla_compilation_cache.pb.h"
#include "runtime/base/files.h"
#include "runtime/cache/cache_entry.h"
#include "runtime/cache/fingerprint.h"

namespace clusterjit {
namespace {

namespace fs = std::filesystem;
using ::testing::HasSubstr;

class DiskCacheTest : public testing::Test {
 protected:
  DiskCacheTest() {
    fs::remove_all(folder_);
    executable_.add_objects(std::string(1000, 'x'));
  }

  CacheKey With(std::string CacheKey::* part, std::string text) const {
    CacheKey key = key_;
    key.*part = std::move(text);
    return key;
  }

  std::string PathOf(const CacheKey& key) const { return folder_ + "/" + cache_.NameOf(key); }

  const std::string folder_ = testing::TempDir() + "/disk_cache";
  const CacheKey key_{"cluster", "compiler", "target", "options", "signature"};
  ExecutableProto executable_;
  DiskCache cache_{{.folder = folder_, .prefix = "p", .is_private = true}};
};

TEST_F(DiskCacheTest, LoadsWhatItStoredUnderTensorFlowsName) {
  EXPECT_TRUE(absl::IsNotFound(cache_.Load(key_).status()));
  ASSERT_TRUE(cache_.Store(key_, executable_).ok());
  EXPECT_EQ(cache_.Load(key_)->objects(0), executable_.objects(0));
  EXPECT_TRUE(fs::exists(folder_ + "/p__" + std::to_string(key_.SignatureFingerprint()) + "__" +
                         std::to_string(key_.ClusterFingerprint()) + "__XLA_CPU_JIT.pb"));
  EXPECT_EQ(fs::status(folder_).permissions(), fs::perms::owner_all);
}

TEST_F(DiskCacheTest, EveryPartOfTheKeyMissesWithItsReason) {
  ASSERT_TRUE(cache_.Store(key_, executable_).ok());
  for (const auto& [part, reason] : {std::pair{&CacheKey::cluster, "no entry for this cluster"},
                                     {&CacheKey::signature, "other signatures"},
                                     {&CacheKey::compiler, "another build of the compiler"},
                                     {&CacheKey::target, "another CPU target"},
                                     {&CacheKey::options, "other options"}}) {
    EXPECT_TRUE(absl::IsNotFound(cache_.Load(With(part, "other")).status()));
    EXPECT_THAT(cache_.ExplainMiss({With(part, "other")}), HasSubstr(reason));
  }
  EXPECT_THAT(DiskCache({.folder = folder_}).ExplainMiss({key_}), HasSubstr("cache_prefix"));
}

TEST_F(DiskCacheTest, DamageNeverYieldsOtherCode) {
  executable_.set_objects(0, "code");
  ASSERT_TRUE(cache_.Store(key_, executable_).ok());
  const std::string path = PathOf(key_);
  const std::string sound = *ReadFile(path);
  for (size_t i = 0; i < sound.size(); ++i) {
    ASSERT_TRUE(WriteFileAtomically(path, sound.substr(0, i)).ok());
    EXPECT_TRUE(absl::IsDataLoss(cache_.Load(key_).status())) << "cut at " << i;
    std::string flipped = sound;
    flipped[i] ^= 4;
    ASSERT_TRUE(WriteFileAtomically(path, flipped).ok());
    const absl::StatusOr<ExecutableProto> loaded = cache_.Load(key_);
    EXPECT_TRUE(!loaded.ok() || loaded->SerializeAsString() == executable_.SerializeAsString());
  }
}

TEST_F(DiskCacheTest, AMissIsExplainedByEntriesOfOtherSignaturesToo) {
  ASSERT_TRUE(cache_.Store(With(&CacheKey::signature, "symbolic"), executable_).ok());
  CacheKey key = With(&CacheKey::compiler, "new");
  key.target = "wide";
  EXPECT_EQ(cache_.ExplainMiss({key}),
            "the cache has this cluster only for another build of the compiler ('compiler', not "
            "'new') and another CPU target ('target', not 'wide')");
  EXPECT_THAT(cache_.ExplainMiss({key, With(&CacheKey::compiler, "new")}),
              testing::EndsWith("('compiler', not 'new')"));
}

TEST_F(DiskCacheTest, RefusesSwappedAndWorldWritableEntries) {
  const CacheKey other = With(&CacheKey::signature, "other");
  ASSERT_TRUE(cache_.Store(key_, executable_).ok());
  fs::copy(PathOf(key_), PathOf(other));
  EXPECT_THAT(cache_.Load(other).status().message(), HasSubstr("another entry"));
  chmod(PathOf(key_).c_str(), 0666);
  EXPECT_TRUE(absl::IsPermissionDenied(cache_.Load(key_).status()));
}

TEST_F(DiskCacheTest, KeepsPlansAndNoticesTheirDamage) {
  ASSERT_TRUE(cache_.StorePlan("a", "one\ntwo").ok());
  EXPECT_EQ(*cache_.LoadPlan("a"), "one\ntwo");
  EXPECT_TRUE(absl::IsNotFound(cache_.LoadPlan("b").status()));
  EXPECT_FALSE(cache_.StorePlan("../a", "").ok());
  fs::copy(folder_ + "/a.clusterjit-plan", folder_ + "/b.clusterjit-plan");
  EXPECT_TRUE(absl::IsDataLoss(cache_.LoadPlan("b").status()));
  EXPECT_TRUE(absl::IsFailedPrecondition(UnsealPlan("a", "clusterjit-plan 2 new").status()));
}

TEST(EntryName, ParsesOnlyWhatItWouldWrite) {
  for (const std::string prefix : {"", "p", "a__1", "7", "_"}) {
    const std::optional<EntryName> name = EntryName::Parse(EntryName{prefix, 1, ~0ULL}.ToString());
    ASSERT_TRUE(name.has_value()) << prefix;
    EXPECT_EQ(name.value_or(EntryName()).prefix, prefix);
  }
  for (const char* name : {"notes__XLA_CPU_JIT.pb", "1__XLA_CPU_JIT.pb", "p1__2__XLA_CPU_JIT.pb",
                           "p__01__2__XLA_CPU_JIT.pb", "p__1__2__XLA_GPU_JIT.pb", ""}) {
    EXPECT_FALSE(EntryName::Parse(name).has_value()) << name;
  }
}

TEST_F(DiskCacheTest, DeletesOnlyItsOwnLeastRecentlyUsedEntries) {
  const CacheKey unused = With(&CacheKey::signature, "unused");
  const CacheKey newest = With(&CacheKey::signature, "newest");
  ASSERT_TRUE(cache_.Store(key_, executable_).ok());
  ASSERT_TRUE(cache_.Store(unused, executable_).ok());
  XlaSerializedCacheEntry tensorflows;
  tensorflows.set_executable("theirs");
  const std::string foreign = folder_ + "/p__1__2__XLA_CPU_JIT.pb";
  const std::string notes = folder_ + "/notes.txt";
  const std::string abandoned = folder_ + "/entry" + std::string(kTemporarySuffix);
  for (const std::string& path : {foreign, notes, abandoned}) {
    ASSERT_TRUE(WriteFileAtomically(path, tensorflows.SerializeAsString()).ok());
  }
  int hours = 2;
  for (const std::string& path : {PathOf(unused), PathOf(key_), foreign, notes, abandoned}) {
    fs::last_write_time(path, fs::file_time_type::clock::now() - std::chrono::hours(hours++));
  }

  DiskCache small({.folder = folder_, .prefix = "p", .max_bytes = 3000});
  ASSERT_TRUE(small.Load(key_).ok());
  ASSERT_TRUE(small.Store(newest, executable_).ok());
  EXPECT_TRUE(small.Load(key_).ok() && small.Load(newest).ok());
  EXPECT_TRUE(fs::exists(foreign) && fs::exists(notes));
  EXPECT_FALSE(fs::exists(PathOf(unused)) || fs::exists(abandoned));
}

Graph ScaledByConstant(const std::string& prefix, float scale, float alpha) {
  return {.values = {{prefix + "x"}, {prefix + "c", {}, Tensor::Of<float>({}, {scale})}, {"y"}},
          .inputs = {0},
          .outputs = {2},
          .nodes = {{.op = "Op",
                     .opset = 21,
                     .name = prefix + "node",
                     .attributes = {{"alpha", alpha}},
                     .inputs = {0, 1},
                     .outputs = {2}}}};
}

TEST(CanonicalForm, IgnoresNamesAndNothingThatChangesResults) {
  const Graph graph = ScaledByConstant("a", 0.0F, 1.0F);
  const std::string form = CanonicalForm(graph);
  EXPECT_EQ(form, CanonicalForm(ScaledByConstant("b", 0.0F, 1.0F)));
  EXPECT_NE(form, CanonicalForm(ScaledByConstant("a", -0.0F, 1.0F)));
  EXPECT_NE(form, CanonicalForm(ScaledByConstant("a", 0.0F, 1.0000001F)));
  Graph swapped = graph;
  swapped.nodes[0].inputs = {1, 0};
  EXPECT_NE(form, CanonicalForm(swapped));
  Graph older = graph;
  older.nodes[0].opset = 11;
  EXPECT_NE(form, CanonicalForm(older));
}

TEST(CanonicalForm, CoversBodiesAndCaptures) {
  const auto form = [](const std::string& attribute, const Graph& body, ValueId captured) {
    const Node branch{.op = "If",
                      .inputs = {0},
                      .outputs = {3},
                      .bodies = {{attribute, std::make_shared<const Graph>(body)}},
                      .captures = {captured}};
    return CanonicalForm({.values = std::vector<ValueInfo>(4),
                          .inputs = {0, 1, 2},
                          .outputs = {3},
                          .nodes = {branch}});
  };
  const std::string first = form("then_branch", ScaledByConstant("a", 0, 1), 1);
  EXPECT_EQ(first, form("then_branch", ScaledByConstant("b", 0, 1), 1));
  EXPECT_NE(first, form("then_branch", ScaledByConstant("a", 2, 1), 1));
  EXPECT_NE(first, form("else_branch", ScaledByConstant("a", 0, 1), 1));
  EXPECT_NE(first, form("then_branch", ScaledByConstant("a", 0, 1), 2));
}

}  // namespace
}  // namespace clusterjit
