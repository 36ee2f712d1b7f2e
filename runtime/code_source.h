#ifndef CLUSTERJIT_RUNTIME_CODE_SOURCE_H_
#define CLUSTERJIT_RUNTIME_CODE_SOURCE_H_

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>

#include "absl/status/statusor.h"
#include "frontend/lower.h"
#include "ir/graph.h"
#include "runtime/compile_history.h"
#include "runtime/environment.h"
#include "runtime/memory_cache.h"
#include "runtime/prepared_weights.h"
#include "runtime/signature.h"

namespace clusterjit {

// One executable that a cluster wants.
struct CodeRequest {
  std::shared_ptr<const SavedArguments> saved;
  Form form = Form::kSpecialized;
  int variant = 0;
  CompileHistory::Cause cause;
  bool in_background = false;
  // Why the entry on disk could not be used. Empty if there is none, or nobody has looked.
  std::string damage;

  Arguments arguments() const { return saved->arguments(); }
};

// Gets a cluster's executables from the persistent cache or the compiler, prepares them, adds them
// to the memory cache and reports them. It has no policy. Thread-safe.
class CodeSource {
 public:
  struct Lookup {
    std::shared_ptr<Code> code;  // Null on a miss.
    bool occupied = false;       // This session's target has a sound entry, whose guards fail.
  };

  // `node` is the cluster's.
  CodeSource(const Node& node, const Signatures& signatures, MemoryCache& memory,
             CompileHistory& history, Environment& environment);

  // Neither lowers nor compiles. Fails only if the prologue does. May set `request.damage`.
  absl::StatusOr<Lookup> Load(CodeRequest& request, Outbox& outbox);
  std::string ExplainMiss(const CodeRequest& request);

  absl::StatusOr<LoweredGraph> Lower(const CodeRequest& request) const;
  // InvalidArgument and OutOfRange blame the model or its inputs, and other errors the compiler.
  absl::StatusOr<std::shared_ptr<Code>> Compile(const CodeRequest& request, Outbox& outbox);

  int64_t prepared_bytes() { return weights_.bytes(); }

 private:
  // Where an executable came from, for its event.
  struct Provenance {
    std::chrono::steady_clock::time_point start;
    CacheKey key;
    int64_t code_bytes = 0;
    std::string miss_reason;  // Empty if it came from disk.
  };

  CacheKey KeyFor(const CodeRequest& request, const Target& target);
  absl::StatusOr<ExecutableProto> Generate(const LoweredGraph& lowered, const CodeRequest& request);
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
  std::once_flag canonicalized_;
  std::string canonical_form_;
  std::atomic<int> dumps_ = 0;
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_CODE_SOURCE_H_
