#ifndef CLUSTERJIT_RUNTIME_JIT_CODE_SOURCE_H_
#define CLUSTERJIT_RUNTIME_JIT_CODE_SOURCE_H_

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/target/codegen_options.h"
#include "frontend/lower.h"
#include "ir/graph.h"
#include "runtime/cache/cache_key.h"
#include "runtime/exec/prepared_weights.h"
#include "runtime/jit/compile_history.h"
#include "runtime/jit/environment.h"
#include "runtime/jit/memory_cache.h"
#include "runtime/jit/signature.h"

namespace clusterjit {

class CacheExport;
class FileLock;

// One executable that a cluster wants.
struct CodeRequest {
  // Symbolic executables of one signature. Shapes that none of them covers are specialised.
  static constexpr int kMaxVariants = 8;

  std::shared_ptr<const SavedArguments> saved;
  Form form = Form::kSpecialized;
  // A look-up that misses sets the lowest number that is free, or else kMaxVariants.
  int variant = 0;
  CompileHistory::Cause cause;
  bool in_background = false;
  // If set, a compile in the background gives way to other threads for as long as this is true.
  std::function<bool()> may_dawdle;
  std::string worst_target;  // If set, code for targets after this one is not loaded.
  // Why the entry on disk could not be used. Empty if there is none, or nobody has looked.
  std::string damage;

  Arguments arguments() const { return saved->arguments(); }
};

// Gets a cluster's executables from the persistent cache or the compiler, prepares them, adds them
// to the memory cache and reports them. It has no policy. Thread-safe.
class CodeSource {
 public:
  // `node` is the cluster's.
  CodeSource(const Node& node, const Signatures& signatures, MemoryCache& memory,
             CompileHistory& history, Environment& environment);

  // Whether the cluster's symbolic code is general code. The first call settles it.
  bool IsGeneral();

  // From the best target that has the code, or null. Neither lowers nor compiles. Fails only if
  // the prologue does. Sets `request.variant`, and may set `request.damage`.
  absl::StatusOr<std::shared_ptr<Code>> Load(CodeRequest& request, Outbox& outbox);
  // The same for one target.
  absl::StatusOr<std::shared_ptr<Code>> Load(CodeRequest& request, const Target& target,
                                             Outbox& outbox);
  std::string ExplainMiss(const CodeRequest& request);
  // Fails with the reason, unless the persistent cache has an entry for `request` or, if that is
  // null, for any signature.
  absl::Status CheckCached(CodeRequest* request);

  absl::StatusOr<LoweredGraph> Lower(const CodeRequest& request,
                                     const std::function<bool()>& cancelled = nullptr) const;
  // Waits for any other process or session that is compiling the same, and then loads its result.
  // If BlamesCompiler() holds for an error, the evaluator can still run the cluster.
  absl::StatusOr<std::shared_ptr<Code>> Compile(CodeRequest request, Outbox& outbox);
  // Sees that `to` has code for `wanted`, for each of its targets.
  absl::Status Export(const CodeRequest& wanted, CacheExport& to, Outbox& outbox);

  int64_t prepared_bytes() { return weights_.bytes(); }

 private:
  // Where an executable came from, for its event.
  struct Provenance {
    std::chrono::steady_clock::time_point start;
    CacheKey key;
    int64_t code_bytes = 0;
    std::string miss_reason;  // Empty if it came from disk.
  };

  // An executable from disk.
  struct Hit {
    std::unique_ptr<Executable> executable;
    Provenance provenance;
  };

  CodegenOptions CodegenFor(Form form, const Target& target);
  // Without a request, the signature is empty.
  CacheKey KeyFor(const CodeRequest* request, const Target& target);
  std::vector<CacheKey> KeysFor(const CodeRequest* request);
  std::optional<Hit> Find(CodeRequest& request, const Target& target, Outbox& outbox);
  void ReportDamage(const absl::Status& status, CodeRequest& request, Outbox& outbox);
  absl::Status WaitForOthers(const DiskCache& disk, CodeRequest request, const Target& target,
                             FileLock& lock);
  absl::StatusOr<ExecutableProto> Generate(const CodeRequest& request, const Target& target);
  absl::StatusOr<ExecutableProto> RunCompiler(const prim::Program& program,
                                              const CodeRequest& request, const Target& target);
  void ReportStart(const CodeRequest& request);
  // Whether the compile for `request` should stop. Meanwhile it tells a caller why it waits.
  bool ShouldStop(const CodeRequest& request);
  void Store(const CacheKey& key, const ExecutableProto& executable, Outbox& outbox);
  absl::StatusOr<std::shared_ptr<Code>> Install(std::unique_ptr<Executable> executable,
                                                const CodeRequest& request,
                                                const Provenance& provenance, Outbox& outbox);
  void ReportNotes(const ExecutableProto& executable, Outbox& outbox);

  const std::string& name_;
  const Graph& body_;
  const Signatures& signatures_;
  MemoryCache& memory_;
  CompileHistory& history_;
  Environment& environment_;
  PreparedWeights weights_;
  std::once_flag tier_chosen_;
  bool is_general_ = false;
  std::once_flag canonicalized_;
  std::string canonical_form_;
  std::atomic<int> dumps_ = 0;
  std::mutex mutex_;
  std::set<std::string> reported_damage_;
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_JIT_CODE_SOURCE_H_
