#ifndef CLUSTERJIT_RUNTIME_CACHE_CACHE_FOLDER_H_
#define CLUSTERJIT_RUNTIME_CACHE_CACHE_FOLDER_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace clusterjit {

inline constexpr std::string_view kPlanSuffix = ".clusterjit-plan";
inline constexpr std::string_view kLockSuffix = ".clusterjit-lock";

// One of the cache's own files.
struct CacheFile {
  enum class Kind : uint8_t { kEntry, kPlan, kLock, kTemporary };

  std::string name;
  Kind kind = Kind::kEntry;
  int64_t bytes = 0;
  absl::Time last_used;

  bool holds_data() const { return kind == Kind::kEntry || kind == Kind::kPlan; }
  // Whether it is a lock or a temporary file that is too old to be in use.
  bool IsAbandoned() const;
};

// The folder that holds a cache's files. It knows which of them are ours, and which to trust:
// entries are machine code, so whoever can write one can run code in this process.
class CacheFolder {
 public:
  // That is `cache_dir`, unless any user can write there: then it is a private folder within. A
  // private folder, as `cache_dir` is if `is_private`, and its files must be this user's or root's.
  // The folder need not exist.
  static absl::StatusOr<CacheFolder> Find(const std::string& cache_dir, bool is_private);
  static absl::StatusOr<CacheFolder> FindOrCreate(const std::string& cache_dir, bool is_private);

  const std::string& path() const { return path_; }
  std::string PathOf(std::string_view name) const;

  // NotFound if there is no such file, and PermissionDenied if it is not trusted.
  absl::StatusOr<std::string> Read(std::string_view name) const;
  // Every name, whoever's file it is.
  std::vector<std::string> Names() const;
  // Our files, the least recently used first.
  std::vector<CacheFile> Files() const;

  // Spares a lock that is held, and refuses an entry that cannot be read, which may be anyone's. It
  // is no error if the file has gone.
  absl::Status Remove(const CacheFile& file) const;
  // Removes abandoned files, and the least recently used others until at most `max_bytes` are
  // left, which it returns.
  int64_t Trim(int64_t max_bytes) const;

 private:
  CacheFolder(std::string path, bool is_private)
      : path_(std::move(path)), is_private_(is_private) {}

  std::vector<CacheFile> FilesNamedAsOurs() const;

  std::string path_;
  bool is_private_;
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_CACHE_CACHE_FOLDER_H_
