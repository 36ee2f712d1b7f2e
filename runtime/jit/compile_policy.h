#ifndef CLUSTERJIT_RUNTIME_JIT_COMPILE_POLICY_H_
#define CLUSTERJIT_RUNTIME_JIT_COMPILE_POLICY_H_

#include <sys/types.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ir/datum.h"
#include "runtime/jit/code_source.h"
#include "runtime/jit/compile_history.h"
#include "runtime/jit/environment.h"
#include "runtime/jit/memory_cache.h"
#include "runtime/jit/signature.h"

namespace clusterjit {

// Decides, by `compile_mode`, which executables a cluster gets and who waits for them.
// docs/shapes.md gives the rules. Thread-safe.
class CompilePolicy {
 public:
  // A signature that has run this often on other code is worth its own.
  static constexpr int64_t kHotRuns = 50;
  // After this many on general code, it is worth the time of idle cores.
  static constexpr int64_t kRepeatedRuns = 3;

  // `on_background_compile` is called after each compile that a run asked for and did not wait for.
  CompilePolicy(const Node& node, Signatures signatures, Environment& environment,
                std::function<void()> on_background_compile);

  // How to run `arguments`, after loading or compiling if need be. Null while the cluster waits
  // for a background compile. Callers that need the same executable share one compile.
  absl::StatusOr<std::shared_ptr<Route>> Choose(Arguments arguments);
  // The same without loading or compiling: null unless an executable in memory serves them.
  std::shared_ptr<Route> FindCompiled(Arguments arguments);

  // For `cache_only`, before any run: fails if it is already certain that a run would. `graph` has
  // the cluster's node.
  absl::Status CheckCached(const Graph& graph);

  // Exports the code that `event` was sent for, or without an export gets it as a run would.
  // `weights` is as NodeSite::constants.
  absl::Status Replay(const XlaJitCompilationActivity& event,
                      absl::Span<const Datum* const> weights);

  const Signatures& signatures() const { return signatures_; }
  CompileHistory::Totals totals() { return history_.totals(); }
  int64_t executables() { return memory_.executables(); }
  int64_t prepared_bytes() { return source_.prepared_bytes(); }

 private:
  // What to compile, since the disk does not have it.
  struct Wanted {
    std::optional<CodeRequest> symbolic;  // If set, it is tried first.
    CodeRequest specialized;
    bool looked_for_specialized = false;
  };

  absl::StatusOr<std::shared_ptr<Route>> Obtain(Arguments arguments);
  absl::StatusOr<std::shared_ptr<Code>> Search(Arguments arguments, Wanted& wanted, Outbox& outbox);
  CompileHistory::Cause ExplainSymbolic(Arguments arguments);
  absl::Status RefuseToCompile(const Wanted& wanted);
  // Null if the compiler fails.
  absl::StatusOr<std::shared_ptr<Code>> Compile(Wanted wanted, Outbox& outbox);
  bool CompileInBackground(Wanted wanted);
  // The request for `route`'s own code. Null if it cannot be made.
  std::optional<Wanted> Specialization(Arguments arguments, const Route& route, std::string why);
  void SpecializeIfAllowed(Arguments arguments, const std::shared_ptr<Route>& route, int64_t runs);
  absl::StatusOr<std::shared_ptr<Route>> SpecializeNow(Arguments arguments,
                                                       std::shared_ptr<Route> route);
  // Whether general code comes before specialised code, even for a cluster with fixed shapes.
  bool StartsGeneral();
  bool IsCheapToEvaluate(const CodeRequest& request) const;
  bool HasFailed(const CodeRequest& request);
  void RecordFailure(const CodeRequest& request, bool by_compiler);
  void Remark(RemarkKind kind, std::string message, Outbox& outbox);
  bool Adapts() const;

  const Node& node_;
  Environment& environment_;
  Options::CompileMode mode_;
  std::function<void()> on_background_compile_;
  Signatures signatures_;
  MemoryCache memory_;
  CompileHistory history_;
  CodeSource source_;

  std::atomic<int64_t> runs_ = 0;
  std::atomic<int64_t> hot_shapes_ = 0;
  // The process in which a run's compile is in the background, or 0. A fork's child starts anew.
  std::atomic<pid_t> compiling_in_ = 0;
  // Likewise for the thread whose turn it is to load or compile. A mutex would stay locked there.
  std::atomic<pid_t> obtaining_in_ = 0;
  std::atomic<pid_t> obtaining_thread_ = 0;
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_JIT_COMPILE_POLICY_H_
