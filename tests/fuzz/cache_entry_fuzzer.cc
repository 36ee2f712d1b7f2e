// A file of the persistent cache, and its name. What parses must survive being written again.

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/log/check.h"
#include "proto/xla_compilation_cache.pb.h"
#include "runtime/cache/cache_entry.h"
#include "tests/fuzz/message_mutator.h"

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                                          unsigned seed) {
  clusterjit::XlaSerializedCacheEntry scratch;
  return clusterjit::MutateSerialized(scratch, data, size, max_size, seed);
}

namespace clusterjit {
namespace {

void Parse(std::string_view bytes) {
  PeekGraphFingerprint(bytes.substr(0, kCacheEntryHeadBytes));
  UnsealPlan("seed", bytes).IgnoreError();
  if (const auto name = EntryName::Parse(bytes)) CHECK(EntryName::Parse(name->ToString()));

  const absl::StatusOr<CacheEntry> entry = ParseCacheEntry(bytes);
  if (!entry.ok() || entry->format_version != kCacheFormatVersion) return;
  const absl::StatusOr<CacheEntry> again =
      ParseCacheEntry(SerializeCacheEntry(entry->key, entry->name.prefix, entry->executable));
  CHECK_OK(again);
  CHECK(again->key == entry->key);
}

}  // namespace
}  // namespace clusterjit

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  clusterjit::Parse({reinterpret_cast<const char*>(data), size});
  return 0;
}
