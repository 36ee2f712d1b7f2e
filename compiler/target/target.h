#ifndef CLUSTERJIT_COMPILER_TARGET_TARGET_H_
#define CLUSTERJIT_COMPILER_TARGET_TARGET_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace clusterjit {

// What tiling needs to know of a CPU. It is apart from the instruction set, so that any tiling can
// be tested on any machine.
struct CpuGeometry {
  int vector_bytes = 16;
  int vector_registers = 16;
  int64_t l1_bytes = int64_t{32} << 10;
  int64_t l2_bytes = int64_t{256} << 10;

  bool has_many_registers() const { return vector_registers >= 32; }
};

inline constexpr std::string_view kEmulatedVnni = "emulated-vnni";

struct Target {
  std::string name;                   // "native", or a level such as "x86-64-v3".
  std::string level;                  // The highest level that `features` cover.
  std::vector<std::string> features;  // LLVM's names for the extensions beyond `level`, sorted.
  CpuGeometry geometry;

  bool has_fma() const { return level != "x86-64-v2"; }
  bool has_avx512() const { return level == "x86-64-v4"; }
  bool has_vnni() const { return Has(has_avx512() ? "avx512vnni" : "avxvnni") || emulates_vnni(); }
  // VNNI's code, with each of its instructions spelled in plain arithmetic. Any CPU can test it.
  bool emulates_vnni() const { return Has(kEmulatedVnni); }
  bool has_bf16() const { return Has("avx512bf16"); }
  bool Has(std::string_view feature) const;
  // Everything here that changes generated code, and nothing else: no CPU's name.
  std::string Description() const;
};

// `name` is a value of the `cpu` option. The level need not be one that this machine can run.
absl::StatusOr<Target> ResolveTarget(std::string_view name);
// Fails unless generated code has a use for the extension at the target's level.
absl::Status AddExtension(std::string_view name, Target& target);
bool CpuCanRun(const Target& target);
// The levels that this machine can run, highest first.
std::vector<Target> CpuLevels();

}  // namespace clusterjit

#endif  // CLUSTERJIT_COMPILER_TARGET_TARGET_H_
