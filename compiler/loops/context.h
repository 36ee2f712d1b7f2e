#ifndef CLUSTERJIT_COMPILER_LOOPS_CONTEXT_H_
#define CLUSTERJIT_COMPILER_LOOPS_CONTEXT_H_

#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "compiler/loops/loop_ir.h"
#include "compiler/target/codegen_options.h"
#include "ir/prim.h"
#include "ir/remark.h"

namespace clusterjit::compiler {

// What the steps of one compile share.
class Context {
 public:
  Context(const prim::Program& program, CodegenOptions options,
          std::function<bool()> cancelled = nullptr);

  const CodegenOptions& options() const { return options_; }
  const Target& target() const { return options_.target; }
  const CpuGeometry& geometry() const { return target().geometry; }
  bool Enabled(Optimization optimization) const { return options_.Enabled(optimization); }
  // Once this is true it stays so. A step may then stop, and its result is not looked at.
  bool IsCancelled();

  // A plausible magnitude of `dim`, for choosing among correct programs.
  int64_t Estimate(const Dim& dim) const;
  double Estimate(const std::vector<Var>& vars) const;
  // `dim` with every symbol at 1, for choices that must leave small inputs work for all threads.
  static int64_t LowEstimate(const Dim& dim);
  // An extent within a tile, for the first tile, which is the largest.
  Dim InFirstTile(const Dim& extent) const;

  // The program's symbols come first, then a counted loop's iteration, then the compiler's own.
  int iteration_symbol() const { return static_cast<int>(typical_.size()); }
  int first_variable() const { return iteration_symbol() + 1; }
  Var NewVar(const Dim& extent) { return {next_symbol_++, extent}; }

  // One that is 0 but in the last tile, as estimates then assume.
  Dim NewShortfall();

  BufferId AddBuffer(Buffer buffer);
  Buffer& buffer(BufferId id) { return buffers_[id]; }
  const Buffer& buffer(BufferId id) const { return buffers_[id]; }
  int num_buffers() const { return static_cast<int>(buffers_.size()); }
  // In elements.
  Dim Offset(const Access& access) const;

  // Records why a fusion or fast path does not apply to the node at position `origin`. The listing
  // of the current step shows it. Returns null, for the function that gives up.
  std::nullopt_t Decline(int32_t origin, std::string reason);
  std::vector<NodeRemark> TakeDeclined() { return std::exchange(declined_, {}); }
  // What users should hear of too. A missed fast path is also declined.
  void AddRemark(NodeRemark remark);
  const std::vector<NodeRemark>& remarks() const { return remarks_; }

 private:
  CodegenOptions options_;
  std::function<bool()> cancelled_;
  bool is_cancelled_ = false;
  std::vector<int64_t> typical_;
  int next_symbol_;
  std::set<int> shortfalls_;
  std::deque<Buffer> buffers_;  // References stay valid as it grows.
  std::vector<NodeRemark> declined_;
  std::vector<NodeRemark> remarks_;
};

}  // namespace clusterjit::compiler

#endif  // CLUSTERJIT_COMPILER_LOOPS_CONTEXT_H_
