#include "runtime/cache/cache_entry.h"

#include <array>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "google/protobuf/io/coded_stream.h"
#include "proto/unchecked_cache_entry.pb.h"
#include "proto/xla_compilation_cache.pb.h"
#include "runtime/cache/fingerprint.h"

namespace clusterjit {
namespace {

constexpr std::string_view kModuleName = "clusterjit";
constexpr std::string_view kPlanMagic = "clusterjit-plan ";
constexpr int kPlanFormatVersion = 1;
constexpr uint32_t kKeyTag = XlaSerializedCacheEntry::kKeyFieldNumber << 3 | 2;

constexpr std::array<std::pair<std::string_view, std::string CacheKey::*>, 5> kAttributes = {{
    {"cluster", &CacheKey::cluster},
    {"signature", &CacheKey::signature},
    {"compiler", &CacheKey::compiler},
    {"target", &CacheKey::target},
    {"options", &CacheKey::options},
}};

uint64_t Checksum(std::string_view executable, const EntryName& name) {
  return Fingerprint(executable, name.cluster ^ name.signature);
}

bool IsAnotherPrograms(const UncheckedCacheEntry& entry) {
  const std::string& name = entry.hlo_module().name();
  return name != kModuleName && !entry.key().has_graph_fingerprint() &&
         (!name.empty() || !entry.executable().empty());
}

CacheKey ReadKey(const UncheckedCacheEntry& entry) {
  CacheKey key;
  for (const auto& attribute : entry.hlo_module().frontend_attributes().map()) {
    for (const auto& [name, part] : kAttributes) {
      if (attribute.key() == name) key.*part = attribute.value();
    }
  }
  return key;
}

}  // namespace

std::string SerializeCacheEntry(const CacheKey& key, std::string_view prefix,
                                const ExecutableProto& executable) {
  const EntryName name = EntryName::Of(key, prefix);
  SealedExecutable sealed;
  sealed.set_format_version(kCacheFormatVersion);
  sealed.set_executable(executable.SerializeAsString());
  sealed.set_checksum(Checksum(sealed.executable(), name));

  XlaSerializedCacheEntry entry;
  entry.mutable_key()->set_signature_fingerprint(name.signature);
  entry.mutable_key()->set_cluster_fingerprint(name.cluster);
  entry.mutable_key()->set_device_type(kCacheDeviceType);
  entry.mutable_key()->set_prefix(prefix);
  entry.mutable_key()->set_graph_fingerprint(key.GraphFingerprint());
  entry.mutable_hlo_module()->set_name(kModuleName);
  auto& attributes = *entry.mutable_hlo_module()->mutable_frontend_attributes()->mutable_map();
  for (const auto& [attribute, part] : kAttributes) attributes[attribute] = key.*part;
  entry.set_executable(sealed.SerializeAsString());
  return entry.SerializeAsString();
}

absl::StatusOr<CacheEntry> ParseCacheEntry(std::string_view bytes) {
  if (bytes.empty()) return absl::DataLossError("it is empty");
  UncheckedCacheEntry file;
  const bool parsed = file.ParseFromString(bytes);
  if (parsed && IsAnotherPrograms(file)) {
    return absl::InvalidArgumentError("another program wrote it");
  }
  if (!parsed || file.executable().empty()) {
    return absl::DataLossError("it is cut short or does not parse");
  }

  CacheEntry entry{.name = {file.key().prefix(), file.key().signature_fingerprint(),
                            file.key().cluster_fingerprint()},
                   .key = ReadKey(file)};
  SealedExecutable sealed;
  if (!sealed.ParseFromString(file.executable()) || sealed.format_version() < 1 ||
      sealed.checksum() != Checksum(sealed.executable(), entry.name)) {
    return absl::DataLossError("its checksum is wrong");
  }
  entry.format_version = sealed.format_version();
  if (entry.format_version != kCacheFormatVersion) return entry;

  if (entry.name.cluster != entry.key.ClusterFingerprint() ||
      entry.name.signature != entry.key.SignatureFingerprint() ||
      file.key().graph_fingerprint() != entry.key.GraphFingerprint() ||
      file.key().device_type() != kCacheDeviceType || file.hlo_module().name() != kModuleName) {
    return absl::DataLossError("its key does not match its fingerprints");
  }
  if (!entry.executable.ParseFromString(sealed.executable())) {
    return absl::DataLossError("its executable does not parse");
  }
  return entry;
}

std::optional<uint64_t> PeekGraphFingerprint(std::string_view head) {
  head = head.substr(0, kCacheEntryHeadBytes);
  google::protobuf::io::CodedInputStream input(reinterpret_cast<const uint8_t*>(head.data()),
                                               static_cast<int>(head.size()));
  uint32_t length = 0;
  UncheckedCacheEntry::Key key;
  if (input.ReadTag() != kKeyTag || !input.ReadVarint32(&length) ||
      !key.ParseFromString(head.substr(input.CurrentPosition(), length)) ||
      !key.has_graph_fingerprint()) {
    return std::nullopt;
  }
  return key.graph_fingerprint();
}

std::string SealPlan(std::string_view file_name, std::string_view contents) {
  return absl::StrCat(kPlanMagic, kPlanFormatVersion, " ",
                      absl::Hex(Fingerprint(contents, Fingerprint(file_name)), absl::kZeroPad16),
                      "\n", contents);
}

absl::StatusOr<std::string> UnsealPlan(std::string_view file_name, std::string_view bytes) {
  const std::string_view contents = bytes.substr(bytes.find('\n') + 1);
  if (SealPlan(file_name, contents) == bytes) return std::string(contents);
  int version = 0;
  if (absl::ConsumePrefix(&bytes, kPlanMagic) &&
      absl::SimpleAtoi(bytes.substr(0, bytes.find(' ')), &version) &&
      version > kPlanFormatVersion) {
    return absl::FailedPreconditionError(
        absl::StrCat("it has format version ", version, ", not ", kPlanFormatVersion));
  }
  return absl::DataLossError("its checksum is wrong");
}

}  // namespace clusterjit
