#ifndef CLUSTERJIT_RUNTIME_DISK_CACHE_H_
#define CLUSTERJIT_RUNTIME_DISK_CACHE_H_

#include <cstdint>
#include <mutex>
#include <string>

#include "absl/status/statusor.h"

namespace clusterjit {

class ExecutableProto;

// Everything that decides an executable's bytes, as text.
struct CacheKey {
  std::string cluster;
  std::string compiler;
  std::string target;
  std::string options;
  std::string signature;

  uint64_t ClusterFingerprint() const;
  uint64_t SignatureFingerprint() const;
};

// The persistent cache, which docs/cache.md describes. Threads and processes may share a folder.
class DiskCache {
 public:
  static constexpr int kFormatVersion = 1;

  struct Config {
    std::string folder;
    std::string prefix;
    bool read_only = false;
    int64_t max_bytes = 0;    // 0 means no limit.
    bool is_private = false;  // Whether a folder that it creates is closed to other users.
  };

  explicit DiskCache(Config config);

  // NotFound if there is no entry. Any other error says what is wrong with the one that is there.
  absl::StatusOr<ExecutableProto> Load(const CacheKey& key) const;
  // Why there is no entry for `key`, judged from the entries that there are.
  std::string ExplainMiss(const CacheKey& key) const;
  // Replaces the entry, and deletes the least recently used ones past the limit. Does nothing if
  // the cache is read-only.
  absl::Status Store(const CacheKey& key, const ExecutableProto& executable);

  std::string PathOf(const CacheKey& key) const;

 private:
  // Returns the bytes that are left.
  int64_t Trim() const;

  Config config_;
  std::mutex mutex_;
  int64_t room_ = 0;  // What may be written before the folder is measured again.
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_DISK_CACHE_H_
