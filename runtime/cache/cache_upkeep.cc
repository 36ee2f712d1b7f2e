#include "runtime/cache/cache_upkeep.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "compiler/target/target.h"
#include "runtime/cache/cache_entry.h"
#include "runtime/cache/disk_cache.h"
#include "runtime/cache/fingerprint.h"
#include "runtime/library.h"

namespace clusterjit {
namespace {

using State = CacheItem::State;

struct Verdict {
  State state = State::kUsable;
  std::string detail;
};

absl::StatusOr<CacheFolder> FolderOf(const Options& options) {
  if (options.cache_dir.empty()) {
    return absl::FailedPreconditionError("the persistent cache is off, since cache_dir is empty");
  }
  ABSL_ASSIGN_OR_RETURN(CacheFolder folder, DiskCache(DiskCache::Config::From(options)).Folder());
  if (access(folder.path().c_str(), R_OK) == 0 || errno == ENOENT) return folder;
  const int error = errno;
  return absl::ErrnoToStatus(error, absl::StrCat("cannot list '", folder.path(), "'"));
}

bool CpuLoads(const std::string& target) {
  std::vector<Target> targets = CpuLevels();
  if (const absl::StatusOr<Target> native = ResolveTarget("native"); native.ok()) {
    targets.push_back(*native);
  }
  return std::ranges::count(targets, target, &Target::Description) > 0;
}

Verdict JudgeEntry(const CacheEntry& entry, const EntryName& name) {
  if (entry.name.cluster != name.cluster || entry.name.signature != name.signature) {
    return {State::kDamaged, "it holds another entry than its name says"};
  }
  if (entry.format_version != kCacheFormatVersion) {
    return {State::kOtherFormat, absl::StrCat("it has format version ", entry.format_version,
                                              ", not ", kCacheFormatVersion)};
  }
  if (entry.key.compiler != CompilerIdentity()) {
    return {State::kOtherBuild,
            absl::StrCat("compiler ", entry.key.compiler, " built it, not ", CompilerIdentity())};
  }
  if (!CpuLoads(entry.key.target)) return {State::kOtherCpu, "it is for another CPU"};
  return {};
}

Verdict JudgePlan(std::string_view bytes, CacheItem& item) {
  const absl::StatusOr<std::string> plan = UnsealPlan(item.file.name, bytes);
  if (!plan.ok()) {
    return {absl::IsDataLoss(plan.status()) ? State::kDamaged : State::kOtherFormat,
            std::string(plan.status().message())};
  }
  item.summary = plan->substr(0, plan->find('\n'));
  return {};
}

// Null if the file has gone.
std::optional<Verdict> Judge(const CacheFolder& folder, CacheItem& item) {
  if (item.file.IsAbandoned()) return Verdict{State::kAbandoned, "it is over a minute old"};
  if (!item.file.holds_data()) return Verdict{State::kInUse};
  const absl::StatusOr<std::string> bytes = folder.Read(item.file.name);
  if (absl::IsNotFound(bytes.status())) return std::nullopt;
  if (!bytes.ok()) {
    const bool is_readable = access(folder.PathOf(item.file.name).c_str(), R_OK) == 0;
    return Verdict{is_readable && absl::IsPermissionDenied(bytes.status()) ? State::kUntrusted
                                                                           : State::kUnreadable,
                   std::string(bytes.status().message())};
  }
  const std::optional<EntryName> name = EntryName::Parse(item.file.name);
  if (!name) return JudgePlan(*bytes, item);
  item.prefix = name->prefix;
  const absl::StatusOr<CacheEntry> entry = ParseCacheEntry(*bytes);
  if (!entry.ok()) return Verdict{State::kDamaged, std::string(entry.status().message())};
  item.format_version = entry->format_version;
  item.key = entry->key;
  item.summary = SummarizeCanonicalForm(item.key.cluster);
  item.key.cluster = std::string();
  return JudgeEntry(*entry, *name);
}

std::vector<CacheItem> Inspect(const CacheFolder& folder) {
  std::vector<CacheItem> items;
  for (CacheFile& file : folder.Files()) {
    CacheItem item{.file = std::move(file)};
    std::optional<Verdict> verdict = Judge(folder, item);
    if (!verdict) continue;
    item.state = verdict->state;
    item.detail = std::move(verdict->detail);
    items.push_back(std::move(item));
  }
  return items;
}

std::vector<CacheItem> Deletable(const CacheFolder& folder) {
  std::vector<CacheItem> items = Inspect(folder);
  std::erase_if(items, [](const CacheItem& item) {
    return item.state == State::kInUse || item.state == State::kUnreadable;
  });
  return items;
}

bool IsUnwanted(const CacheItem& item, const PruneRules& rules) {
  switch (item.state) {
    case State::kDamaged:
    case State::kUntrusted:
    case State::kAbandoned:
      return true;
    case State::kOtherBuild:
    case State::kOtherFormat:
      if (!rules.keep_other_builds) return true;
      [[fallthrough]];
    default:
      return rules.unused_for && absl::Now() - item.file.last_used > *rules.unused_for;
  }
}

absl::StatusOr<CacheListing> Remove(const CacheFolder& folder, std::vector<CacheItem> items,
                                    const Options& options, bool dry_run) {
  CacheListing removed{folder.path()};
  if (options.cache_read_only && !dry_run) {
    return absl::FailedPreconditionError("cache_read_only is set, so nothing is deleted");
  }
  absl::Status status;
  for (CacheItem& item : items) {
    if (!dry_run) status.Update(folder.Remove(item.file));
    removed.items.push_back(std::move(item));
  }
  ABSL_RETURN_IF_ERROR(status);
  return removed;
}

}  // namespace

absl::StatusOr<CacheListing> ListCache(const Options& options) {
  ABSL_ASSIGN_OR_RETURN(const CacheFolder folder, FolderOf(options));
  return CacheListing{folder.path(), Inspect(folder)};
}

absl::StatusOr<CacheListing> PruneCache(const Options& options, const PruneRules& rules) {
  ABSL_ASSIGN_OR_RETURN(const CacheFolder folder, FolderOf(options));
  std::vector<CacheItem> unwanted, wanted;
  int64_t bytes = 0;
  for (CacheItem& item : Deletable(folder)) {
    if (IsUnwanted(item, rules)) {
      unwanted.push_back(std::move(item));
    } else {
      bytes += item.file.bytes;
      wanted.push_back(std::move(item));
    }
  }
  for (CacheItem& item : wanted) {
    if (options.cache_max_bytes == 0 || bytes <= options.cache_max_bytes) break;
    bytes -= item.file.bytes;
    unwanted.push_back(std::move(item));
  }
  return Remove(folder, std::move(unwanted), options, rules.dry_run);
}

absl::StatusOr<CacheListing> ClearCache(const Options& options, bool dry_run) {
  ABSL_ASSIGN_OR_RETURN(const CacheFolder folder, FolderOf(options));
  return Remove(folder, Deletable(folder), options, dry_run);
}

}  // namespace clusterjit
