#ifndef CLUSTERJIT_COMPILER_TARGET_CODEGEN_OPTIONS_H_
#define CLUSTERJIT_COMPILER_TARGET_CODEGEN_OPTIONS_H_

#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "compiler/target/target.h"

namespace clusterjit {

// A fusion or fast path that can be switched off, for bisecting.
enum class Optimization : uint8_t {
  kRowReciprocal,
  kWinograd,
  kInlining,
  kEpilogues,
  kMicroKernels,
  kRepacking,
  kKernelFusion,
  kLoopFusion,
  kVectors,
  kUnrollAndJam,
  kSplitSums,
  kPackedWeights,
  kIntegerProducts,
  kTiledAttention,
  kInPlace,
};

// As the `disable` option spells them.
inline constexpr std::pair<Optimization, std::string_view> kOptimizationNames[] = {
    {Optimization::kRowReciprocal, "row_reciprocal"},
    {Optimization::kWinograd, "winograd"},
    {Optimization::kInlining, "inlining"},
    {Optimization::kEpilogues, "epilogues"},
    {Optimization::kMicroKernels, "micro_kernels"},
    {Optimization::kRepacking, "repacking"},
    {Optimization::kKernelFusion, "kernel_fusion"},
    {Optimization::kLoopFusion, "loop_fusion"},
    {Optimization::kVectors, "vectors"},
    {Optimization::kUnrollAndJam, "unroll_and_jam"},
    {Optimization::kSplitSums, "split_sums"},
    {Optimization::kPackedWeights, "packed_weights"},
    {Optimization::kIntegerProducts, "integer_products"},
    {Optimization::kTiledAttention, "tiled_attention"},
    {Optimization::kInPlace, "in_place"},
};

// All that the compiler's steps know besides the program, and so all that decides the code.
struct CodegenOptions {
  Target target;
  std::set<std::string, std::less<>> disabled;  // From kOptimizationNames.
  // Round the operands of float32 contractions to bfloat16, where that is faster.
  bool bfloat16 = false;
  // Make kernels of shared routines, which takes a fraction of the time to compile.
  bool general = false;
  // Quantise the operands of large float32 products with weights.
  bool int8 = false;

  bool Enabled(Optimization optimization) const;

  // Every field as text, for the keys of caches.
  struct Key {
    std::string target;
    std::string options;
    std::string tier;  // It follows the signature, since one session has code of both tiers.
  };
  Key ToKey() const;
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_COMPILER_TARGET_CODEGEN_OPTIONS_H_
