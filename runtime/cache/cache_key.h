#ifndef CLUSTERJIT_RUNTIME_CACHE_CACHE_KEY_H_
#define CLUSTERJIT_RUNTIME_CACHE_CACHE_KEY_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace clusterjit {

inline constexpr int kCacheFormatVersion = 1;
inline constexpr std::string_view kCacheDeviceType = "XLA_CPU_JIT";

// Everything that decides an executable's bytes, as text.
struct CacheKey {
  std::string cluster;
  std::string compiler;
  std::string target;
  std::string options;
  std::string signature;

  // Of all but `signature`, and of the format's version.
  uint64_t ClusterFingerprint() const;
  uint64_t SignatureFingerprint() const;
  // Of `cluster` alone.
  uint64_t GraphFingerprint() const;

  bool operator==(const CacheKey&) const = default;
};

// The name of an entry's file, which is as TensorFlow would have it.
struct EntryName {
  std::string prefix;
  uint64_t signature = 0;
  uint64_t cluster = 0;

  static EntryName Of(const CacheKey& key, std::string_view prefix);
  static std::optional<EntryName> Parse(std::string_view name);
  std::string ToString() const;
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_CACHE_CACHE_KEY_H_
