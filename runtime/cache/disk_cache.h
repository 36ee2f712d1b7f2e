#ifndef CLUSTERJIT_RUNTIME_CACHE_DISK_CACHE_H_
#define CLUSTERJIT_RUNTIME_CACHE_DISK_CACHE_H_

#include <atomic>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "runtime/cache/cache_key.h"

namespace clusterjit {

class CacheFolder;
class ExecutableProto;
class FileLock;
struct Options;

// The persistent cache, which docs/cache.md describes. Threads and processes may share a folder,
// and it may vanish or change at any time.
class DiskCache {
 public:
  struct Config {
    std::string folder;
    std::string prefix;
    bool read_only = false;
    int64_t max_bytes = 0;    // 0 means no limit.
    bool is_private = false;  // Whether the folder is for this user alone.

    static Config From(const Options& options);
  };

  explicit DiskCache(Config config);

  // NotFound if there is no entry. Any other error says what is wrong with the one that is there.
  absl::StatusOr<ExecutableProto> Load(const CacheKey& key) const;
  // Whether the entry is among the last few thousand that this process has stored.
  bool WasStoredByThisProcess(const CacheKey& key) const;
  // `keys` differ only in their targets. Says why there is an entry for none of them.
  std::string ExplainMiss(absl::Span<const CacheKey> keys) const;
  // Fails with the reason, unless one of `keys` has a sound entry for any signature at all.
  absl::Status CheckHasCluster(absl::Span<const CacheKey> keys) const;

  // These change nothing if the cache is read-only.

  // Replaces the entry, and deletes the least recently used files past the limit.
  absl::Status Store(const CacheKey& key, const ExecutableProto& executable);
  void Remove(const CacheKey& key) const;
  void RemoveIfDamaged(const CacheKey& key) const;
  // Waits, as FileLock::Acquire() does, for whoever else is compiling `key`.
  void Lock(const CacheKey& key, FileLock& lock, absl::FunctionRef<bool()> give_up) const;

  // Timed einsum plans, whose first line describes them. A name is letters, digits, '_', '-' and
  // '.'. A plan that is damaged is an error.
  absl::StatusOr<std::string> LoadPlan(std::string_view name) const;
  absl::Status StorePlan(std::string_view name, std::string_view contents);

  absl::StatusOr<CacheFolder> Folder() const;
  std::string NameOf(const CacheKey& key) const;

 private:
  absl::Status Write(const std::string& name, std::string_view contents);
  uint64_t MarkOfThisProcess(const CacheKey& key) const;
  void MarkUsed(const std::string& path) const;

  Config config_;
  std::atomic<int64_t> room_ = 0;  // What may be written before the folder is measured again.
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_CACHE_DISK_CACHE_H_
