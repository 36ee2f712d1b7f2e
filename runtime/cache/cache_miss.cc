#include "runtime/cache/cache_miss.h"

#include <algorithm>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "runtime/base/files.h"
#include "runtime/cache/cache_entry.h"

namespace clusterjit {
namespace {

// A large cache must not slow down a cold start.
constexpr size_t kMostFilesPeekedAt = 256;
constexpr int kMostFilesRead = 16;

std::vector<std::string> Differences(const CacheEntry& entry, absl::Span<const CacheKey> keys) {
  if (entry.format_version != kCacheFormatVersion) {
    return {absl::StrCat("another version of clusterjit (format ", entry.format_version, ", not ",
                         kCacheFormatVersion, ")")};
  }
  std::vector<std::string> differences;
  const auto compare = [&](std::string_view what, std::string CacheKey::* part) {
    if (std::ranges::count(keys, entry.key.*part, part) > 0) return;
    differences.push_back(
        absl::StrCat(what, " ('", entry.key.*part, "', not '", keys.front().*part, "')"));
  };
  compare("another build of the compiler", &CacheKey::compiler);
  compare("another CPU target", &CacheKey::target);
  compare("other options", &CacheKey::options);
  return differences;
}

// How the nearest entry for the same graph differs. Empty if there is none.
std::vector<std::string> FewestDifferences(const CacheFolder& folder, std::vector<EntryName> names,
                                           absl::Span<const CacheKey> keys) {
  const uint64_t graph = keys.front().GraphFingerprint();
  const uint64_t signature = keys.front().SignatureFingerprint();
  std::ranges::stable_partition(names,
                                [&](const EntryName& name) { return name.signature == signature; });
  std::vector<std::string> fewest;
  std::set<uint64_t> seen;
  int read = 0;
  for (const EntryName& name : names) {
    if (!seen.insert(name.cluster).second) continue;
    if (seen.size() > kMostFilesPeekedAt || read == kMostFilesRead || fewest.size() == 1) break;
    const std::string path = folder.PathOf(name.ToString());
    if (PeekGraphFingerprint(ReadFile(path, nullptr, kCacheEntryHeadBytes).value_or("")) != graph) {
      continue;
    }
    ++read;
    const absl::StatusOr<CacheEntry> entry = ParseCacheEntry(ReadFile(path).value_or(""));
    if (!entry.ok()) continue;
    std::vector<std::string> differences = Differences(*entry, keys);
    if (fewest.empty() || (!differences.empty() && differences.size() < fewest.size())) {
      fewest = std::move(differences);
    }
  }
  return fewest;
}

}  // namespace

std::string ExplainCacheMiss(const CacheFolder& folder, std::string_view prefix,
                             absl::Span<const CacheKey> keys) {
  std::set<uint64_t> clusters;
  for (const CacheKey& key : keys) clusters.insert(key.ClusterFingerprint());
  const uint64_t signature = keys.front().SignatureFingerprint();

  std::vector<EntryName> others;
  std::optional<std::string> other_prefix;
  bool has_other_signatures = false;
  for (const std::string& file : folder.Names()) {
    std::optional<EntryName> name = EntryName::Parse(file);
    if (!name) continue;
    if (!clusters.contains(name->cluster)) {
      others.push_back(*std::move(name));
    } else if (name->prefix != prefix) {
      other_prefix = name->prefix;
    } else if (name->signature != signature) {
      has_other_signatures = true;
    }
  }
  if (has_other_signatures) return "the cache has this cluster only for other signatures";
  if (other_prefix) {
    return absl::StrCat("the cache has this cluster only under another cache_prefix ('",
                        *other_prefix, "')");
  }
  const std::vector<std::string> differences = FewestDifferences(folder, std::move(others), keys);
  if (differences.empty()) return "the cache has no entry for this cluster";
  return absl::StrCat("the cache has this cluster only for ", absl::StrJoin(differences, " and "));
}

}  // namespace clusterjit
