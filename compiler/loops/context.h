#ifndef CLUSTERJIT_COMPILER_LOOPS_CONTEXT_H_
#define CLUSTERJIT_COMPILER_LOOPS_CONTEXT_H_

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/loops/loop_ir.h"
#include "compiler/target/target.h"
#include "ir/prim.h"

namespace clusterjit::compiler {

// What can be switched off, in the order of kOptimizationNames.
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
};
inline constexpr std::string_view kOptimizationNames[] = {
    "row_reciprocal", "winograd",    "inlining", "epilogues",      "micro_kernels", "repacking",
    "kernel_fusion",  "loop_fusion", "vectors",  "unroll_and_jam", "split_sums"};

// Something that could not be done well for the node at position `origin`.
struct Note {
  enum class Kind : uint8_t { kMissedFastPath, kSlow, kInaccurate };  // As in executable.proto.
  Kind kind = Kind::kMissedFastPath;
  int32_t origin = -1;
  std::string message;
};

// What the steps of one compile share.
class Context {
 public:
  Context(const prim::Program& program, Target target, std::vector<std::string> disabled,
          bool bfloat16);

  const Target& target() const { return target_; }
  const CpuGeometry& geometry() const { return target_.geometry; }
  bool Enabled(Optimization optimization) const;
  bool allows_bfloat16() const { return bfloat16_; }

  // A plausible magnitude of `dim`, for choosing among correct programs.
  int64_t Estimate(const Dim& dim) const;
  double Estimate(const std::vector<Var>& vars) const;
  // `dim` with every symbol at 1, for choices that must leave small inputs work for all threads.
  static int64_t LowEstimate(const Dim& dim);

  // The program's symbols come first, then a counted loop's iteration, then the compiler's own.
  int iteration_symbol() const { return static_cast<int>(typical_.size()); }
  int first_variable() const { return iteration_symbol() + 1; }
  Var NewVar(const Dim& extent) { return {next_symbol_++, extent}; }

  BufferId AddBuffer(Buffer buffer);
  Buffer& buffer(BufferId id) { return buffers_[id]; }
  const Buffer& buffer(BufferId id) const { return buffers_[id]; }
  int num_buffers() const { return static_cast<int>(buffers_.size()); }
  // In elements.
  Dim Offset(const Access& access) const;

  void AddNote(Note note);
  void AddNote(Note::Kind kind, const Stage& stage, std::string message);
  const std::vector<Note>& notes() const { return notes_; }

 private:
  Target target_;
  std::vector<std::string> disabled_;
  bool bfloat16_;
  std::vector<int64_t> typical_;
  int next_symbol_;
  std::deque<Buffer> buffers_;  // References stay valid as it grows.
  std::vector<Note> notes_;
};

}  // namespace clusterjit::compiler

#endif  // CLUSTERJIT_COMPILER_LOOPS_CONTEXT_H_
