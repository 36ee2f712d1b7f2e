#include "compiler/target/target.h"

#include <algorithm>
#include <bit>
#include <fstream>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "ir/status.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/TargetParser/Host.h"

namespace clusterjit {
namespace {

struct Level {
  std::string_view name;
  std::vector<std::string_view> adds;  // To the level before it.
  CpuGeometry geometry;
};

const std::vector<Level>& Levels() {
  static const auto* const levels = new std::vector<Level>{
      {"x86-64-v2",
       {"cx16", "popcnt", "sahf", "sse3", "sse4.1", "sse4.2", "ssse3"},
       {16, 16, 32 << 10, 256 << 10}},
      {"x86-64-v3",
       {"avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave"},
       {32, 16, 32 << 10, 512 << 10}},
      {"x86-64-v4",
       {"avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl"},
       {64, 32, 32 << 10, 1 << 20}},
  };
  return *levels;
}

// The extensions beyond the levels that generated code has a use for, sorted.
constexpr std::string_view kUsefulExtensions[] = {"avx512bf16", "avx512vbmi", "avx512vnni",
                                                  "avxvnni"};

bool IsUseful(std::string_view extension, const Target& target) {
  const bool has_base = extension.starts_with("avx512") ? target.has_avx512() : target.has_fma();
  return has_base && std::ranges::count(kUsefulExtensions, extension) > 0;
}

bool CpuHas(std::string_view feature) {
  static const auto* const features = new llvm::StringMap<bool>(llvm::sys::getHostCPUFeatures());
  return feature == kEmulatedVnni || features->lookup(feature);
}

// Of the first CPU, since those of a hybrid processor differ. It is rounded down to its two highest
// bits, so that similar machines share cache entries.
int64_t CacheBytes(int index, int64_t fallback) {
  int64_t kibibytes = 0;
  std::ifstream(absl::StrCat("/sys/devices/system/cpu/cpu0/cache/index", index, "/size")) >>
      kibibytes;
  const int64_t bytes = kibibytes << 10;
  if (bytes < (16 << 10)) return fallback;
  const auto highest = static_cast<int64_t>(std::bit_floor<uint64_t>(bytes));
  return bytes & (highest + highest / 2);
}

Target TargetOf(const Level& level) {
  return {.name = std::string(level.name),
          .level = std::string(level.name),
          .geometry = level.geometry};
}

}  // namespace

bool Target::Has(std::string_view feature) const {
  return std::ranges::find(features, feature) != features.end();
}

std::string Target::Description() const {
  // These stop compiling when a field is added, until the description has it too.
  const auto& [only_for_people, base, extensions, sizes] = *this;
  const auto& [vector_bytes, vector_registers, l1_bytes, l2_bytes] = sizes;
  return absl::StrCat(base, extensions.empty() ? "" : "+", absl::StrJoin(extensions, "+"),
                      " vector=", vector_bytes, "x", vector_registers, " l1=", l1_bytes,
                      " l2=", l2_bytes);
}

std::vector<Target> CpuLevels() {
  std::vector<Target> targets;
  for (const Level& level : Levels()) {
    if (!std::ranges::all_of(level.adds, CpuHas)) break;
    targets.insert(targets.begin(), TargetOf(level));
  }
  return targets;
}

absl::Status AddExtension(std::string_view name, Target& target) {
  CLUSTERJIT_REQUIRE(IsUseful(name, target), target.level, " code has no use for '", name,
                     "'; the extensions are ", absl::StrJoin(kUsefulExtensions, ", "));
  if (!target.Has(name)) target.features.emplace_back(name);
  std::ranges::sort(target.features);
  return absl::OkStatus();
}

bool CpuCanRun(const Target& target) {
  return std::ranges::any_of(CpuLevels(),
                             [&](const Target& t) { return t.level == target.level; }) &&
         std::ranges::all_of(target.features, CpuHas);
}

absl::StatusOr<Target> ResolveTarget(std::string_view name) {
  for (const Level& level : Levels()) {
    if (level.name == name) return TargetOf(level);
  }
  if (name != "native" && name != kEmulatedVnni) {
    return OptionError(
        "cpu", absl::InvalidArgumentError(absl::StrCat(
                   "'", name, "' is not one of native, x86-64-v2, x86-64-v3 and x86-64-v4")));
  }
  const std::vector<Target> levels = CpuLevels();
  if (levels.empty())
    return absl::FailedPreconditionError("clusterjit needs an x86-64-v2 CPU or later");
  Target target = levels.front();
  target.name = name;
  for (std::string_view feature : kUsefulExtensions) {
    if (IsUseful(feature, target) && CpuHas(feature)) target.features.emplace_back(feature);
  }
  if (name == kEmulatedVnni) target.features = {std::string(kEmulatedVnni)};
  // Cache 1 is for instructions.
  static const int64_t l1_bytes = CacheBytes(0, target.geometry.l1_bytes);
  static const int64_t l2_bytes = CacheBytes(2, target.geometry.l2_bytes);
  target.geometry.l1_bytes = l1_bytes;
  target.geometry.l2_bytes = l2_bytes;
  return target;
}

}  // namespace clusterjit
