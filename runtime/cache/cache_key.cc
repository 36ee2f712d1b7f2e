#include "runtime/cache/cache_key.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "runtime/cache/fingerprint.h"

namespace clusterjit {
namespace {

constexpr std::string_view kSeparator = "__";
constexpr std::string_view kExtension = ".pb";

// Takes a number, and the separator before it if there is one, off the end of `text`.
bool ConsumeLastNumber(std::string_view& text, uint64_t& number) {
  const size_t start = text.find_last_not_of("0123456789") + 1;
  if (!absl::SimpleAtoi(text.substr(start), &number)) return false;
  text = absl::StripSuffix(text.substr(0, start), kSeparator);
  return true;
}

}  // namespace

uint64_t CacheKey::ClusterFingerprint() const {
  uint64_t fingerprint = kCacheFormatVersion;
  for (const std::string* part : {&cluster, &compiler, &target, &options}) {
    fingerprint = Fingerprint(*part, fingerprint);
  }
  return fingerprint;
}

uint64_t CacheKey::SignatureFingerprint() const { return Fingerprint(signature); }

uint64_t CacheKey::GraphFingerprint() const { return Fingerprint(cluster); }

EntryName EntryName::Of(const CacheKey& key, std::string_view prefix) {
  return {std::string(prefix), key.SignatureFingerprint(), key.ClusterFingerprint()};
}

std::optional<EntryName> EntryName::Parse(std::string_view name) {
  std::string_view rest = name;
  EntryName parsed;
  if (!absl::ConsumeSuffix(&rest, absl::StrCat(kSeparator, kCacheDeviceType, kExtension)) ||
      !ConsumeLastNumber(rest, parsed.cluster) || !ConsumeLastNumber(rest, parsed.signature)) {
    return std::nullopt;
  }
  parsed.prefix = rest;
  if (parsed.ToString() != name) return std::nullopt;
  return parsed;
}

std::string EntryName::ToString() const {
  return absl::StrCat(prefix, prefix.empty() ? "" : kSeparator, signature, kSeparator, cluster,
                      kSeparator, kCacheDeviceType, kExtension);
}

}  // namespace clusterjit
