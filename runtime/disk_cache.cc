#include "runtime/disk_cache.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <filesystem>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "proto/executable.pb.h"
#include "proto/xla_compilation_cache.pb.h"
#include "runtime/files.h"
#include "runtime/fingerprint.h"

namespace clusterjit {
namespace {

constexpr std::string_view kDeviceType = "XLA_CPU_JIT";
constexpr std::string_view kEntrySuffix = "__XLA_CPU_JIT.pb";
constexpr std::string_view kModuleName = "clusterjit";
constexpr int kAbandonedAfterSeconds = 3600;
constexpr int kMostEntriesReadToExplain = 32;

struct KeyPart {
  const char* attribute;
  std::string CacheKey::* text;
  const char* noun;
};

constexpr std::array<KeyPart, 5> kKeyParts = {{
    {"cluster", &CacheKey::cluster, "another cluster"},
    {"signature", &CacheKey::signature, "another signature"},
    {"compiler", &CacheKey::compiler, "another build of the compiler"},
    {"target", &CacheKey::target, "another CPU target"},
    {"options", &CacheKey::options, "other options"},
}};

// The first part of `key` that the entry was not made for, or null.
const KeyPart* FirstDifference(const XlaSerializedCacheEntry& entry, const CacheKey& key) {
  const auto& attributes = entry.hlo_module().frontend_attributes().map();
  for (const KeyPart& part : kKeyParts) {
    const auto found = attributes.find(part.attribute);
    if (found == attributes.end() || found->second != key.*part.text) return &part;
  }
  return nullptr;
}

uint64_t Checksum(const std::string& executable, const CacheKey& key) {
  return Fingerprint(executable, key.ClusterFingerprint() ^ key.SignatureFingerprint());
}

absl::Status Unusable(const std::string& path, std::string_view why) {
  return absl::DataLossError(absl::StrCat("the cache entry '", path, "' ", why));
}

absl::StatusOr<XlaSerializedCacheEntry> ReadEntry(const std::string& path) {
  ABSL_ASSIGN_OR_RETURN(const std::string bytes, ReadFile(path));
  XlaSerializedCacheEntry entry;
  if (!entry.ParseFromString(bytes) || entry.executable().empty()) {
    return Unusable(path, "is damaged: it is cut short or does not parse");
  }
  return entry;
}

// Entries are machine code, so whoever can write them can run code in this process.
absl::Status CheckNotWorldWritable(const std::string& path) {
  struct stat info{};
  if (stat(path.c_str(), &info) != 0 || (info.st_mode & S_IWOTH) == 0) return absl::OkStatus();
  return absl::PermissionDeniedError(
      absl::StrCat("any user can write to '", path, "', so it is not trusted with code"));
}

// A folder that is missing, or vanishes meanwhile, has no more names.
std::vector<std::filesystem::path> List(const std::string& folder) {
  std::vector<std::filesystem::path> paths;
  std::error_code error;
  for (std::filesystem::directory_iterator file(folder, error), end; !error && file != end;
       file.increment(error)) {
    paths.push_back(file->path());
  }
  return paths;
}

}  // namespace

uint64_t CacheKey::ClusterFingerprint() const {
  uint64_t fingerprint = DiskCache::kFormatVersion;
  for (const std::string* part : {&cluster, &compiler, &target, &options}) {
    fingerprint = Fingerprint(*part, fingerprint);
  }
  return fingerprint;
}

uint64_t CacheKey::SignatureFingerprint() const { return Fingerprint(signature); }

DiskCache::DiskCache(Config config) : config_(std::move(config)) {
  // The process may change its folder later.
  std::error_code error;
  const std::filesystem::path absolute = std::filesystem::absolute(config_.folder, error);
  if (!error) config_.folder = absolute;
}

std::string DiskCache::PathOf(const CacheKey& key) const {
  return absl::StrCat(config_.folder, "/", config_.prefix, config_.prefix.empty() ? "" : "__",
                      key.SignatureFingerprint(), "__", key.ClusterFingerprint(), kEntrySuffix);
}

absl::StatusOr<ExecutableProto> DiskCache::Load(const CacheKey& key) const {
  const std::string path = PathOf(key);
  if (access(path.c_str(), F_OK) != 0) return absl::NotFoundError("no entry");
  ABSL_RETURN_IF_ERROR(CheckNotWorldWritable(config_.folder));
  ABSL_RETURN_IF_ERROR(CheckNotWorldWritable(path));
  ABSL_ASSIGN_OR_RETURN(const XlaSerializedCacheEntry entry, ReadEntry(path));
  if (const KeyPart* part = FirstDifference(entry, key)) {
    return Unusable(path, absl::StrCat("is damaged, or was made for ", part->noun));
  }
  if (entry.key().cluster_fingerprint() != key.ClusterFingerprint() ||
      entry.key().signature_fingerprint() != key.SignatureFingerprint() ||
      entry.key().device_type() != kDeviceType) {
    return Unusable(path, "is damaged: its key does not match its name");
  }
  SealedExecutable sealed;
  const bool parsed = sealed.ParseFromString(entry.executable());
  if (parsed && sealed.format_version() != kFormatVersion) {
    return Unusable(path, absl::StrCat("has format version ", sealed.format_version(), ", not ",
                                       kFormatVersion));
  }
  ExecutableProto executable;
  if (!parsed || sealed.checksum() != Checksum(sealed.executable(), key) ||
      !executable.ParseFromString(sealed.executable())) {
    return Unusable(path, "is damaged: its checksum is wrong");
  }
  // The time of last use, for Trim().
  if (!config_.read_only) utimensat(AT_FDCWD, path.c_str(), nullptr, 0);
  return executable;
}

std::string DiskCache::ExplainMiss(const CacheKey& key) const {
  const std::string signature = absl::StrCat(key.SignatureFingerprint(), "__");
  const std::string cluster = absl::StrCat("__", key.ClusterFingerprint(), kEntrySuffix);
  const std::filesystem::path own_name = std::filesystem::path(PathOf(key)).filename();
  std::string reason = "the cache has no entry for this cluster";
  std::vector<std::filesystem::path> same_signature;
  for (const std::filesystem::path& path : List(config_.folder)) {
    const std::string name = path.filename();
    if (!name.ends_with(kEntrySuffix) || name == own_name) continue;
    if (name.ends_with(signature + cluster.substr(2))) {
      return "the cache has this entry only under another cache_prefix";
    }
    if (name.ends_with(cluster)) reason = "the cache has this cluster only for other signatures";
    if (absl::StrContains(name, signature) && same_signature.size() < kMostEntriesReadToExplain) {
      same_signature.push_back(path);
    }
  }
  for (const std::filesystem::path& path : same_signature) {
    const absl::StatusOr<XlaSerializedCacheEntry> entry = ReadEntry(path);
    const KeyPart* part = entry.ok() ? FirstDifference(*entry, key) : nullptr;
    if (part != nullptr && part->text != &CacheKey::cluster && part->text != &CacheKey::signature) {
      return absl::StrCat("the cache has this entry only for ", part->noun);
    }
  }
  return reason;
}

absl::Status DiskCache::Store(const CacheKey& key, const ExecutableProto& executable) {
  if (config_.read_only) return absl::OkStatus();
  SealedExecutable sealed;
  sealed.set_format_version(kFormatVersion);
  sealed.set_executable(executable.SerializeAsString());
  sealed.set_checksum(Checksum(sealed.executable(), key));

  XlaSerializedCacheEntry entry;
  entry.mutable_key()->set_signature_fingerprint(key.SignatureFingerprint());
  entry.mutable_key()->set_cluster_fingerprint(key.ClusterFingerprint());
  entry.mutable_key()->set_device_type(kDeviceType);
  entry.mutable_key()->set_prefix(config_.prefix);
  entry.mutable_hlo_module()->set_name(kModuleName);
  auto& attributes = *entry.mutable_hlo_module()->mutable_frontend_attributes()->mutable_map();
  for (const KeyPart& part : kKeyParts) attributes[part.attribute] = key.*part.text;
  entry.set_executable(sealed.SerializeAsString());
  const std::string bytes = entry.SerializeAsString();
  if (config_.max_bytes > 0 && std::ssize(bytes) > config_.max_bytes) {
    return absl::ResourceExhaustedError(
        absl::StrCat("an entry of ", bytes.size(), " bytes is larger than cache_max_bytes"));
  }

  ABSL_RETURN_IF_ERROR(MakeFolders(config_.folder, config_.is_private ? 0700 : 0755));
  ABSL_RETURN_IF_ERROR(CheckNotWorldWritable(config_.folder));
  ABSL_RETURN_IF_ERROR(WriteFileAtomically(PathOf(key), bytes));
  if (config_.max_bytes == 0) return absl::OkStatus();
  const std::scoped_lock lock(mutex_);
  room_ -= std::ssize(bytes);
  // Other processes write too, so the folder is measured well before it could be full.
  if (room_ < 0) room_ = std::min(config_.max_bytes - Trim(), config_.max_bytes / 16);
  return absl::OkStatus();
}

int64_t DiskCache::Trim() const {
  struct File {
    timespec used;
    int64_t bytes;
    std::string path;
  };
  std::vector<File> files;
  int64_t total = 0;
  for (const std::string path : List(config_.folder)) {
    struct stat info{};
    if (lstat(path.c_str(), &info) != 0 || !S_ISREG(info.st_mode)) continue;
    if (path.ends_with(kEntrySuffix)) {
      files.push_back({info.st_mtim, info.st_size, path});
      total += info.st_size;
    } else if (path.ends_with(kTemporarySuffix) &&
               std::time(nullptr) - info.st_mtime > kAbandonedAfterSeconds) {
      unlink(path.c_str());
    }
  }
  std::ranges::sort(
      files, {}, [](const File& file) { return std::pair(file.used.tv_sec, file.used.tv_nsec); });
  for (const File& file : files) {
    if (total <= config_.max_bytes) break;
    // TensorFlow names its entries as we do. They are neither deleted nor counted.
    const absl::StatusOr<XlaSerializedCacheEntry> entry = ReadEntry(file.path);
    if (!entry.ok() || entry->hlo_module().name() == kModuleName) unlink(file.path.c_str());
    total -= file.bytes;
  }
  return total;
}

}  // namespace clusterjit
