#include "compiler/target/target.h"

#include <algorithm>
#include <bit>
#include <fstream>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "compiler/target/this_cpu.h"
#include "ir/status.h"

namespace clusterjit {
namespace {

using ByteProducts = Capabilities::ByteProducts;
using MaskedMemory = Capabilities::MaskedMemory;

constexpr std::string_view kEmulatedVnni = "emulated-vnni";
constexpr std::string_view kEmulatedSdot = "emulated-sdot";

struct Level {
  std::string_view name;
  Architecture architecture;
  std::vector<std::string_view> adds;        // To the architecture's level before it.
  std::vector<std::string_view> extensions;  // That its code has a use for, sorted.
  CpuGeometry geometry;
  Capabilities capabilities;
};

const std::vector<Level>& Levels() {
  const auto x86 = [](int register_bytes, MaskedMemory masked) -> Capabilities {
    return {.register_bytes = register_bytes,
            .has_fma = register_bytes > 16,
            .converts_float16 = register_bytes > 16,
            .masked_memory = masked,
            .multiplies_word_pairs = true,
            .gains_from_prefetches = true};
  };
  const auto neon = [](ByteProducts products) -> Capabilities {
    return {.has_fma = true,
            .converts_float16 = true,
            .byte_products = products,
            .multiplies_by_lane = true,
            .shifts_bytes = true};
  };
  static const auto* const levels = new std::vector<Level>{
      {"x86-64-v2",
       Architecture::kX86,
       {"cx16", "popcnt", "sahf", "sse3", "sse4.1", "sse4.2", "ssse3"},
       {},
       {16, 16, 32 << 10, 256 << 10},
       x86(16, MaskedMemory::kNone)},
      {"x86-64-v3",
       Architecture::kX86,
       {"avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave"},
       {"avxvnni"},
       {32, 16, 32 << 10, 512 << 10},
       x86(32, MaskedMemory::kWide)},
      {"x86-64-v4",
       Architecture::kX86,
       {"avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl"},
       {"avx512bf16", "avx512vbmi", "avx512vnni", "avxvnni"},
       {64, 32, 32 << 10, 1 << 20},
       x86(64, MaskedMemory::kAll)},
      {"armv8-a",
       Architecture::kArm,
       {"neon"},
       {},
       {16, 32, 32 << 10, 512 << 10},
       neon(ByteProducts::kSignedWords)},
      {"armv8.2-a",
       Architecture::kArm,
       {"crc", "dotprod", "lse", "rdm"},
       {},
       {16, 32, 64 << 10, 512 << 10},
       neon(ByteProducts::kSignedQuads)},
  };
  return *levels;
}

const Level& LevelOf(const Target& target) {
  return *std::ranges::find(Levels(), target.level, &Level::name);
}

bool Has(const Target& target, std::string_view feature) {
  return std::ranges::count(target.features, feature) > 0;
}

bool CpuHas(std::string_view feature) {
  static const ThisCpu cpu;
  return cpu.Has(feature);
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

Architecture Target::architecture() const { return LevelOf(*this).architecture; }

Capabilities Target::capabilities() const {
  Capabilities can = LevelOf(*this).capabilities;
  if (Has(*this, can.register_bytes == 64 ? "avx512vnni" : "avxvnni") || Has(*this, kEmulatedVnni))
    can.byte_products = ByteProducts::kMixedQuads;
  if (Has(*this, kEmulatedSdot)) can.byte_products = ByteProducts::kSignedQuads;
  can.emulates_products = Has(*this, kEmulatedVnni) || Has(*this, kEmulatedSdot);
  can.multiplies_bfloat16_pairs = Has(*this, "avx512bf16");
  return can;
}

std::vector<std::string> Target::RequiredFeatures() const {
  std::vector<std::string> required = features;
  std::erase(required, kEmulatedVnni);
  std::erase(required, kEmulatedSdot);
  for (const Level& lower : Levels()) {
    if (lower.architecture == architecture())
      required.insert(required.end(), lower.adds.begin(), lower.adds.end());
    if (lower.name == level) break;
  }
  return required;
}

std::string Target::Description() const {
  // These stop compiling when a field is added, until the description has it too.
  const auto& [only_for_people, base, extensions, sizes] = *this;
  const auto& [vector_bytes, vector_registers, l1_bytes, l2_bytes] = sizes;
  return absl::StrCat(base, extensions.empty() ? "" : "+", absl::StrJoin(extensions, "+"),
                      " vector=", vector_bytes, "x", vector_registers, " l1=", l1_bytes,
                      " l2=", l2_bytes);
}

LlvmTarget ToLlvm(const Target& target) {
  return {absl::StrCat(NameOf(target.architecture()), "-unknown-linux-gnu"),
          target.architecture() == Architecture::kX86 ? target.level : "generic",
          "+" + absl::StrJoin(target.RequiredFeatures(), ",+")};
}

std::string_view NameOf(Architecture architecture) {
  return architecture == Architecture::kX86 ? "x86_64" : "aarch64";
}

std::vector<std::string> JitCpuNames() {
  std::vector<std::string> names = {"native"};
  for (const Level& level : Levels()) {
    if (level.architecture == Architecture::kX86) names.emplace_back(level.name);
  }
  names.emplace_back(kEmulatedVnni);
  return names;
}

std::vector<Target> CpuLevels() {
  std::vector<Target> targets;
  for (const Level& level : Levels()) {
    if (CpuCanRun(TargetOf(level))) targets.insert(targets.begin(), TargetOf(level));
  }
  return targets;
}

absl::Status AddExtension(std::string_view name, Target& target) {
  const std::vector<std::string_view>& known = LevelOf(target).extensions;
  CLUSTERJIT_REQUIRE(std::ranges::count(known, name) > 0, target.level, " code has no use for '",
                     name, "'", known.empty() ? "" : "; the extensions are ",
                     absl::StrJoin(known, ", "));
  if (!Has(target, name)) target.features.emplace_back(name);
  std::ranges::sort(target.features);
  return absl::OkStatus();
}

bool CpuCanRun(const Target& target) {
  return std::ranges::all_of(target.RequiredFeatures(), CpuHas);
}

Target RunnableHere(const Target& target) {
  if (CpuCanRun(target)) return target;
  Target here = CpuLevels().at(0);
  here.geometry = target.geometry;
  here.features.emplace_back(target.capabilities().multiplies_signed_bytes() ? kEmulatedSdot
                                                                             : kEmulatedVnni);
  return here;
}

absl::StatusOr<Target> ResolveTarget(std::string_view name) {
  if (const size_t plus = name.rfind('+'); plus != std::string_view::npos) {
    ABSL_ASSIGN_OR_RETURN(Target target, ResolveTarget(name.substr(0, plus)));
    ABSL_RETURN_IF_ERROR(OptionError("cpu", AddExtension(name.substr(plus + 1), target)));
    target.name = name;
    return target;
  }
  std::string known = "native";
  for (const Level& level : Levels()) {
    if (level.name == name) return TargetOf(level);
    absl::StrAppend(&known, &level == &Levels().back() ? " and " : ", ", level.name);
  }
  if (name != "native" && name != kEmulatedVnni) {
    return OptionError(
        "cpu", absl::InvalidArgumentError(absl::StrCat("'", name, "' is not one of ", known)));
  }
  const std::vector<Target> levels = CpuLevels();
  if (levels.empty())
    return absl::FailedPreconditionError("clusterjit needs an x86-64-v2 CPU or later");
  Target target = levels.front();
  target.name = name;
  for (std::string_view feature : LevelOf(target).extensions) {
    if (CpuHas(feature)) target.features.emplace_back(feature);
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
