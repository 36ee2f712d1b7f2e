#include "runtime/cache/disk_cache.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <limits>
#include <set>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "runtime/base/file_lock.h"
#include "runtime/base/files.h"
#include "runtime/cache/cache_entry.h"
#include "runtime/cache/cache_folder.h"
#include "runtime/cache/cache_miss.h"
#include "runtime/cache/fingerprint.h"
#include "runtime/options.h"

namespace clusterjit {
namespace {

// A ring with no lock, which a fork could leave held.
constinit std::array<std::atomic<uint64_t>, 4096> stored_marks = {};
constinit std::atomic<size_t> stored_count = 0;

// The entry, if it is one that this build may run and is what its name says.
absl::StatusOr<CacheEntry> ReadEntry(const CacheFolder& folder, const EntryName& name) {
  ABSL_ASSIGN_OR_RETURN(const std::string bytes, folder.Read(name.ToString()));
  absl::StatusOr<CacheEntry> entry = ParseCacheEntry(bytes);
  const std::string subject =
      absl::StrCat("the cache entry '", folder.PathOf(name.ToString()), "'");
  if (absl::IsDataLoss(entry.status())) {
    return absl::DataLossError(absl::StrCat(subject, " is damaged: ", entry.status().message()));
  }
  if (!entry.ok()) return absl::InvalidArgumentError(subject + " is another program's");
  if (entry->format_version != kCacheFormatVersion) {
    return absl::FailedPreconditionError(absl::StrCat(
        subject, " has format version ", entry->format_version, ", not ", kCacheFormatVersion));
  }
  if (entry->name.cluster != name.cluster || entry->name.signature != name.signature) {
    return absl::DataLossError(subject + " is damaged: it holds another entry than its name says");
  }
  return entry;
}

absl::StatusOr<std::string> PlanFileName(std::string_view name) {
  const auto is_plain = [](char c) {
    return absl::ascii_isalnum(c) || c == '_' || c == '-' || c == '.';
  };
  if (std::ranges::all_of(name, is_plain)) return absl::StrCat(name, kPlanSuffix);
  return absl::InvalidArgumentError(absl::StrCat("'", name, "' cannot name a plan"));
}

}  // namespace

DiskCache::Config DiskCache::Config::From(const Options& options) {
  return {.folder = options.cache_dir,
          .prefix = options.cache_prefix,
          .read_only = options.cache_read_only,
          .max_bytes = options.cache_max_bytes,
          .is_private = options.cache_dir == DefaultCacheDir()};
}

DiskCache::DiskCache(Config config) : config_(std::move(config)) {
  // The process may change its folder later.
  std::error_code error;
  const std::filesystem::path absolute = std::filesystem::absolute(config_.folder, error);
  if (!error) config_.folder = absolute;
}

absl::StatusOr<CacheFolder> DiskCache::Folder() const {
  return CacheFolder::Find(config_.folder, config_.is_private);
}

std::string DiskCache::NameOf(const CacheKey& key) const {
  return EntryName::Of(key, config_.prefix).ToString();
}

absl::StatusOr<ExecutableProto> DiskCache::Load(const CacheKey& key) const {
  const absl::StatusOr<CacheFolder> folder = Folder();
  if (!folder.ok()) return absl::NotFoundError(folder.status().message());
  const EntryName name = EntryName::Of(key, config_.prefix);
  ABSL_ASSIGN_OR_RETURN(CacheEntry entry, ReadEntry(*folder, name));
  if (entry.key != key) return absl::NotFoundError("another key has the same fingerprints");
  MarkUsed(folder->PathOf(name.ToString()));
  return std::move(entry.executable);
}

std::string DiskCache::ExplainMiss(absl::Span<const CacheKey> keys) const {
  const absl::StatusOr<CacheFolder> folder = Folder();
  if (!folder.ok()) return std::string(folder.status().message());
  std::string reason = ExplainCacheMiss(*folder, config_.prefix, keys);
  if (folder->path() == config_.folder) return reason;
  return absl::StrCat(reason, "; any user can write to '", config_.folder, "', so only '",
                      folder->path(), "' is used");
}

absl::Status DiskCache::CheckHasCluster(absl::Span<const CacheKey> keys) const {
  ABSL_ASSIGN_OR_RETURN(const CacheFolder folder, Folder());
  std::set<uint64_t> clusters;
  for (const CacheKey& key : keys) clusters.insert(key.ClusterFingerprint());
  absl::Status fault;
  for (const std::string& file : folder.Names()) {
    const std::optional<EntryName> name = EntryName::Parse(file);
    if (!name || name->prefix != config_.prefix || !clusters.contains(name->cluster)) continue;
    fault = ReadEntry(folder, *name).status();
    if (fault.ok()) return fault;
  }
  return fault.ok() ? absl::NotFoundError(ExplainMiss(keys)) : fault;
}

absl::Status DiskCache::Store(const CacheKey& key, const ExecutableProto& executable) {
  if (config_.read_only) return absl::OkStatus();
  stored_marks[stored_count++ % stored_marks.size()] = MarkOfThisProcess(key);
  return Write(NameOf(key), SerializeCacheEntry(key, config_.prefix, executable));
}

bool DiskCache::WasStoredByThisProcess(const CacheKey& key) const {
  const uint64_t mark = MarkOfThisProcess(key);
  return std::ranges::any_of(stored_marks, [&](const auto& stored) { return stored == mark; });
}

uint64_t DiskCache::MarkOfThisProcess(const CacheKey& key) const {
  return Fingerprint(absl::StrCat(config_.folder, "/", NameOf(key)), getpid());
}

void DiskCache::RemoveIfDamaged(const CacheKey& key) const {
  const absl::StatusOr<CacheFolder> folder = Folder();
  if (config_.read_only || !folder.ok()) return;
  const EntryName name = EntryName::Of(key, config_.prefix);
  if (absl::IsDataLoss(ReadEntry(*folder, name).status())) Remove(key);
}

void DiskCache::Remove(const CacheKey& key) const {
  const absl::StatusOr<CacheFolder> folder = Folder();
  if (!config_.read_only && folder.ok()) unlink(folder->PathOf(NameOf(key)).c_str());
}

void DiskCache::Lock(const CacheKey& key, FileLock& lock, absl::FunctionRef<bool()> give_up) const {
  if (config_.read_only) return;
  const absl::StatusOr<CacheFolder> folder =
      CacheFolder::FindOrCreate(config_.folder, config_.is_private);
  if (folder.ok()) lock.Acquire(folder->PathOf(absl::StrCat(NameOf(key), kLockSuffix)), give_up);
}

absl::StatusOr<std::string> DiskCache::LoadPlan(std::string_view name) const {
  ABSL_ASSIGN_OR_RETURN(const std::string file, PlanFileName(name));
  ABSL_ASSIGN_OR_RETURN(const CacheFolder folder, Folder());
  ABSL_ASSIGN_OR_RETURN(const std::string bytes, folder.Read(file));
  absl::StatusOr<std::string> contents = UnsealPlan(file, bytes);
  if (contents.ok()) MarkUsed(folder.PathOf(file));
  return contents;
}

absl::Status DiskCache::StorePlan(std::string_view name, std::string_view contents) {
  ABSL_ASSIGN_OR_RETURN(const std::string file, PlanFileName(name));
  return config_.read_only ? absl::OkStatus() : Write(file, SealPlan(file, contents));
}

absl::Status DiskCache::Write(const std::string& name, std::string_view contents) {
  const int64_t cap =
      config_.max_bytes > 0 ? config_.max_bytes : std::numeric_limits<int64_t>::max();
  if (std::ssize(contents) > cap) {
    return absl::ResourceExhaustedError(
        absl::StrCat("an entry of ", contents.size(), " bytes is larger than cache_max_bytes"));
  }
  ABSL_ASSIGN_OR_RETURN(const CacheFolder folder,
                        CacheFolder::FindOrCreate(config_.folder, config_.is_private));
  const absl::Status status = WriteFileAtomically(folder.PathOf(name), contents);
  // Other processes write too, so the folder is measured well before it could be full.
  if ((room_ -= std::ssize(contents)) < 0) room_ = std::min(cap - folder.Trim(cap), cap / 16);
  return status;
}

void DiskCache::MarkUsed(const std::string& path) const {
  if (!config_.read_only) utimensat(AT_FDCWD, path.c_str(), nullptr, 0);
}

}  // namespace clusterjit
