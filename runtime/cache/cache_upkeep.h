#ifndef CLUSTERJIT_RUNTIME_CACHE_CACHE_UPKEEP_H_
#define CLUSTERJIT_RUNTIME_CACHE_CACHE_UPKEEP_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "runtime/cache/cache_folder.h"
#include "runtime/cache/cache_key.h"
#include "runtime/options.h"

// Looks into the cache that some options name, and tidies it. These see only the cache's own
// files, of every prefix, and never link or run one.
namespace clusterjit {

struct CacheItem {
  enum class State : uint8_t {
    kUsable,
    kOtherCpu,
    kOtherBuild,
    kOtherFormat,
    kDamaged,
    kUntrusted,
    kUnreadable,
    kInUse,
    kAbandoned,
  };

  CacheFile file;
  State state = State::kUsable;
  std::string detail;  // Why it is not usable.

  // Of a sound entry.
  int format_version = 0;
  std::string prefix;
  CacheKey key;  // Without `cluster`, which is long.

  std::string summary;  // An entry's ops, or a plan's first line.
};

struct CacheListing {
  std::string folder;
  std::vector<CacheItem> items;  // The least recently used first.
};

// Reads and checks every file. It changes nothing, times included.
absl::StatusOr<CacheListing> ListCache(const Options& options);

struct PruneRules {
  bool keep_other_builds = false;  // And other formats.
  std::optional<absl::Duration> unused_for;
  bool dry_run = false;
};

// These return what they delete. They spare what cannot be read, which may be another program's.

// Deletes what is damaged, untrusted or abandoned, what `rules` say, and then the least recently
// used files until the rest fit in `cache_max_bytes`.
absl::StatusOr<CacheListing> PruneCache(const Options& options, const PruneRules& rules);
// Deletes everything but the locks and temporary files that live processes may be using.
absl::StatusOr<CacheListing> ClearCache(const Options& options, bool dry_run);

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_CACHE_CACHE_UPKEEP_H_
