#ifndef CLUSTERJIT_RUNTIME_CACHE_CACHE_ENTRY_H_
#define CLUSTERJIT_RUNTIME_CACHE_CACHE_ENTRY_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "proto/executable.pb.h"
#include "runtime/cache/cache_key.h"

// The bytes of one file of the persistent cache. docs/cache.md gives the format.
namespace clusterjit {

struct CacheEntry {
  int format_version = 0;
  EntryName name;
  CacheKey key;
  ExecutableProto executable;  // Empty unless the format is kCacheFormatVersion.
};

std::string SerializeCacheEntry(const CacheKey& key, std::string_view prefix,
                                const ExecutableProto& executable);

// Parses any bytes, and checks them against their checksum and fingerprints. It links and runs
// nothing. An entry of another build, CPU or format is no error. Fails with InvalidArgument on
// another program's entry, such as TensorFlow's, and otherwise with DataLoss.
absl::StatusOr<CacheEntry> ParseCacheEntry(std::string_view bytes);

// An entry's key lies within this many bytes of its start.
inline constexpr size_t kCacheEntryHeadBytes = 256;

// CacheKey::GraphFingerprint(), unchecked, from the start of an entry. Only ours have one.
std::optional<uint64_t> PeekGraphFingerprint(std::string_view head);

// A timed plan's file is a line with a format version and a checksum, then `contents`. The checksum
// also covers the file's name.
std::string SealPlan(std::string_view file_name, std::string_view contents);
// Fails with FailedPrecondition on another format, and otherwise with DataLoss.
absl::StatusOr<std::string> UnsealPlan(std::string_view file_name, std::string_view bytes);

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_CACHE_CACHE_ENTRY_H_
