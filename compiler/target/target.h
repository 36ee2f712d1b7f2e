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

enum class Architecture : uint8_t { kX86, kArm };

// What an instruction set can do. The compiler's steps ask this, and know no level by name.
struct Capabilities {
  // The elements that one instruction loads or stores under a mask.
  enum class MaskedMemory : uint8_t {
    kNone,
    kWide,  // Those of 32 bits or more, and stores may be slow.
    kAll,
  };
  enum class ByteProducts : uint8_t {
    kMixedPairs,   // Unsigned by signed, added in pairs to an int16 that saturates.
    kMixedQuads,   // Unsigned by signed, added in fours to an int32.
    kSignedWords,  // Signed by signed, each to an int16.
    kSignedQuads,  // Signed by signed, added in fours to an int32.
  };

  int register_bytes = 16;
  bool has_fma = false;
  bool converts_float16 = false;
  MaskedMemory masked_memory = MaskedMemory::kNone;
  ByteProducts byte_products = ByteProducts::kMixedPairs;
  bool multiplies_word_pairs = false;      // Of int16, added to an int32.
  bool multiplies_bfloat16_pairs = false;  // Added to a float32.
  bool multiplies_by_lane = false;         // A factor may be one lane of a register, at no cost.
  bool shifts_bytes = false;
  bool gains_from_prefetches = false;  // Even of memory that is read in order.
  // Dot products are spelled in plain arithmetic, so that any CPU can run them.
  bool emulates_products = false;

  bool HasMaskedMemory(int element_bytes) const {
    return masked_memory == MaskedMemory::kAll ||
           (masked_memory == MaskedMemory::kWide && element_bytes >= 4);
  }
  bool multiplies_signed_bytes() const {
    return byte_products == ByteProducts::kSignedWords ||
           byte_products == ByteProducts::kSignedQuads;
  }
};

struct Target {
  std::string name;                   // "native", or a level such as "x86-64-v3".
  std::string level;                  // The highest level that `features` cover.
  std::vector<std::string> features;  // LLVM's names for the extensions beyond `level`, sorted.
  CpuGeometry geometry;

  Architecture architecture() const;
  Capabilities capabilities() const;
  // All that a CPU must have to run the code, as ThisCpu names it.
  std::vector<std::string> RequiredFeatures() const;
  // Everything here that changes generated code, and nothing else: no CPU's name.
  std::string Description() const;
};

// A target in LLVM's terms.
struct LlvmTarget {
  std::string triple;
  std::string cpu;
  std::string features;
};
LlvmTarget ToLlvm(const Target& target);

// As `uname -m` has it.
std::string_view NameOf(Architecture architecture);

// The values of the `cpu` option.
std::vector<std::string> JitCpuNames();
// `name` is one of those or an Arm level, and "+EXTENSION" may follow. The level need not be one
// that this machine can run.
absl::StatusOr<Target> ResolveTarget(std::string_view name);
// Fails unless generated code has a use for the extension at the target's level.
absl::Status AddExtension(std::string_view name, Target& target);
bool CpuCanRun(const Target& target);
// The levels that this machine can run, highest first.
std::vector<Target> CpuLevels();
// A target on which this machine can run kernels that were tiled for `target`.
Target RunnableHere(const Target& target);

}  // namespace clusterjit

#endif  // CLUSTERJIT_COMPILER_TARGET_TARGET_H_
