#include "runtime/cache/cache_folder.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <optional>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "runtime/base/file_lock.h"
#include "runtime/base/files.h"
#include "runtime/cache/cache_entry.h"

namespace clusterjit {
namespace {

using Kind = CacheFile::Kind;

// A write takes milliseconds.
constexpr absl::Duration kAbandonedAfter = absl::Minutes(1);

bool IsWorldWritable(const struct stat& info) { return (info.st_mode & S_IWOTH) != 0; }

absl::Status CheckTrusted(const std::string& path, const struct stat& info, bool is_private) {
  const bool is_anothers = is_private && info.st_uid != geteuid() && info.st_uid != 0;
  if (!is_anothers && !IsWorldWritable(info)) return absl::OkStatus();
  return absl::PermissionDeniedError(
      absl::StrCat(is_anothers ? "another user owns '" : "any user can write to '", path,
                   "', so it is not trusted with code"));
}

// Null if there is nothing at `path`.
absl::StatusOr<std::optional<struct stat>> StatFolder(const std::string& path, int flags) {
  struct stat info{};
  int error = fstatat(AT_FDCWD, path.c_str(), &info, flags) == 0 ? 0 : errno;
  if (error == ENOENT) return std::nullopt;
  if (error == 0 && !S_ISDIR(info.st_mode)) error = ENOTDIR;
  if (error == 0 && faccessat(AT_FDCWD, path.c_str(), X_OK, AT_EACCESS) != 0) error = errno;
  if (error == 0) return info;
  return absl::ErrnoToStatus(error, absl::StrCat("cannot use the folder '", path, "'"));
}

std::optional<Kind> KindOf(std::string_view name) {
  if (name.ends_with(kPlanSuffix)) return Kind::kPlan;
  if (name.ends_with(kLockSuffix)) return Kind::kLock;
  if (name.ends_with(kTemporarySuffix)) return Kind::kTemporary;
  if (EntryName::Parse(name)) return Kind::kEntry;
  return std::nullopt;
}

// TensorFlow names its entries as we do.
bool IsAnotherPrograms(const std::string& path) {
  if (PeekGraphFingerprint(ReadFile(path, nullptr, kCacheEntryHeadBytes).value_or("")))
    return false;
  const absl::StatusOr<std::string> bytes = ReadFile(path);
  return bytes.ok() && absl::IsInvalidArgument(ParseCacheEntry(*bytes).status());
}

int64_t DataBytes(const std::vector<CacheFile>& files) {
  int64_t total = 0;
  for (const CacheFile& file : files) total += file.holds_data() ? file.bytes : 0;
  return total;
}

}  // namespace

bool CacheFile::IsAbandoned() const {
  return !holds_data() && absl::Now() - last_used > kAbandonedAfter;
}

absl::StatusOr<CacheFolder> CacheFolder::Find(const std::string& cache_dir, bool is_private) {
  CacheFolder folder(cache_dir, is_private);
  ABSL_ASSIGN_OR_RETURN(std::optional<struct stat> info, StatFolder(cache_dir, 0));
  if (info && IsWorldWritable(*info)) {
    folder = CacheFolder(folder.PathOf(PrivateFolderName()), /*is_private=*/true);
    ABSL_ASSIGN_OR_RETURN(info, StatFolder(folder.path_, AT_SYMLINK_NOFOLLOW));
  }
  if (info) ABSL_RETURN_IF_ERROR(CheckTrusted(folder.path_, *info, folder.is_private_));
  return folder;
}

absl::StatusOr<CacheFolder> CacheFolder::FindOrCreate(const std::string& cache_dir,
                                                      bool is_private) {
  ABSL_ASSIGN_OR_RETURN(const CacheFolder folder, Find(cache_dir, is_private));
  ABSL_RETURN_IF_ERROR(MakeFolders(folder.path_, folder.is_private_ ? 0700 : 0755));
  // Someone else may have made it first.
  return Find(cache_dir, is_private);
}

std::string CacheFolder::PathOf(std::string_view name) const {
  return absl::StrCat(path_, path_.ends_with('/') ? "" : "/", name);
}

absl::StatusOr<std::string> CacheFolder::Read(std::string_view name) const {
  // The file that was opened is checked, since others may be able to swap the whole folder.
  const std::string path = PathOf(name);
  struct stat info{};
  ABSL_ASSIGN_OR_RETURN(std::string bytes, ReadFile(path, &info));
  ABSL_RETURN_IF_ERROR(CheckTrusted(path, info, is_private_));
  return bytes;
}

std::vector<std::string> CacheFolder::Names() const {
  // A folder that is missing, or vanishes meanwhile, has no more names.
  std::vector<std::string> names;
  std::error_code error;
  for (std::filesystem::directory_iterator file(path_, error), end; !error && file != end;
       file.increment(error)) {
    names.push_back(file->path().filename());
  }
  std::ranges::sort(names);
  return names;
}

std::vector<CacheFile> CacheFolder::FilesNamedAsOurs() const {
  std::vector<CacheFile> files;
  for (const std::string& name : Names()) {
    const std::optional<Kind> kind = KindOf(name);
    struct stat info{};
    if (!kind || stat(PathOf(name).c_str(), &info) != 0 || !S_ISREG(info.st_mode)) continue;
    files.push_back({name, *kind, info.st_size, absl::TimeFromTimespec(info.st_mtim)});
  }
  return files;
}

std::vector<CacheFile> CacheFolder::Files() const {
  std::vector<CacheFile> files = FilesNamedAsOurs();
  std::erase_if(files, [&](const CacheFile& file) {
    return file.kind == Kind::kEntry && IsAnotherPrograms(PathOf(file.name));
  });
  std::ranges::stable_sort(files, {}, &CacheFile::last_used);
  return files;
}

absl::Status CacheFolder::Remove(const CacheFile& file) const {
  const std::string path = PathOf(file.name);
  if (file.kind == Kind::kLock) {
    FileLock().Acquire(path, [] { return true; });
    return absl::OkStatus();
  }
  const bool is_surely_ours = file.kind != Kind::kEntry || access(path.c_str(), R_OK) == 0;
  if ((is_surely_ours && unlink(path.c_str()) == 0) || errno == ENOENT) return absl::OkStatus();
  const int error = errno;
  return absl::ErrnoToStatus(error, absl::StrCat("cannot delete '", path, "'"));
}

int64_t CacheFolder::Trim(int64_t max_bytes) const {
  // Files are opened, to see whose they are, only if some may have to go.
  std::vector<CacheFile> files = FilesNamedAsOurs();
  if (DataBytes(files) > max_bytes) files = Files();
  int64_t total = DataBytes(files);
  for (const CacheFile& file : files) {
    if (file.IsAbandoned()) Remove(file).IgnoreError();
    if (file.holds_data() && total > max_bytes && Remove(file).ok()) total -= file.bytes;
  }
  return total;
}

}  // namespace clusterjit
