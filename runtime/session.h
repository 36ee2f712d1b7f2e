#ifndef CLUSTERJIT_RUNTIME_SESSION_H_
#define CLUSTERJIT_RUNTIME_SESSION_H_

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "frontend/model_source.h"
#include "ir/datum.h"
#include "ir/graph.h"
#include "runtime/host_op.h"
#include "runtime/host_thread_pool.h"
#include "runtime/listener.h"
#include "runtime/options.h"
#include "runtime/run_config.h"
#include "runtime/session_config.h"

namespace clusterjit {

struct AnalysisRequest;  // In runtime/analysis.h.

// Defined in proto/analysis.pb.h and proto/report.pb.h.
class Analysis;
class ClusteringReport;
class SessionStatistics;

struct ModelMetadata {
  std::string producer, graph_name, domain, description, graph_description;
  int64_t model_version = 0;
  int64_t ir_version = 0;
  uint64_t fingerprint = 0;
  std::map<std::string, int> opsets;
  std::map<std::string, std::string> custom;
};

// A node of the main graph, before simplification.
struct NodeSpec {
  std::string name;
  std::string op;
  std::vector<std::string> outputs;
};

// A model that is ready to run. Every method may be called from many threads at once.
//
// Inputs are read in place and not kept after a run. Outputs share no memory with inputs, weights
// or one another, may be written to, and stay valid after the session has closed. A RunConfig can
// put them in the caller's memory, and stop a run.
//
// Errors of the model, the options or the inputs are InvalidArgument, NotFound, OutOfRange or
// Unimplemented. A miss under `cache_only` and a failed `check_numerics` are FailedPrecondition.
class Session {
 public:
  static absl::StatusOr<std::unique_ptr<Session>> FromFile(const std::string& path,
                                                           SessionConfig config = {});
  static absl::StatusOr<std::unique_ptr<Session>> FromBytes(std::string bytes,
                                                            SessionConfig config = {});
  // Reads `source` in place, and keeps its owners.
  static absl::StatusOr<std::unique_ptr<Session>> FromSource(const ModelSource& source,
                                                             SessionConfig config = {});
  // Maps and checks a model's files, for a session elsewhere.
  static absl::StatusOr<ModelSource> ReadSource(const std::string& path);

  // Cancels background compiles, waits for them, and flushes the session's listeners. No run may
  // be in flight. A host with a global lock that listeners take must release it first.
  ~Session();

  // The inputs without a default.
  const std::vector<ValueSpec>& inputs() const;
  const std::vector<ValueSpec>& overridable_initializers() const;
  const std::vector<ValueSpec>& outputs() const;
  const ModelMetadata& metadata() const;
  const std::vector<NodeSpec>& nodes() const;  // Producers first.
  const Options& options() const;
  // The model as it was opened, even if its files have been replaced since.
  const ModelSource& source() const;
  // Fails, as a run would, if external data has been written to. source() must then not be read.
  absl::Status CheckFilesUnchanged() const;

  // A position in inputs() followed by overridable_initializers(). The error lists the names.
  absl::StatusOr<int> FindInput(std::string_view name) const;
  absl::StatusOr<int> FindOutput(std::string_view name) const;

  // Returns the named outputs, or all of them if none are named.
  absl::StatusOr<std::vector<Datum>> Run(const Feeds& feeds,
                                         absl::Span<const std::string> output_names = {},
                                         const RunConfig& config = {}) const;
  // The cheapest way to run. `inputs` is ordered as by FindInput(); one that is monostate or past
  // the end is not fed. Returns all outputs.
  absl::StatusOr<std::vector<Datum>> RunPositional(absl::Span<const Datum> inputs,
                                                   const RunConfig& config = {}) const;

  // `feeds`, with seeded random tensors for the inputs that it lacks: floats are standard normal,
  // and integers and bools 0 or 1. A dimension takes its extent from `dims`, else from a fed input
  // that names it too, else it is 1. Those without a name are "?0", "?1"... Fails on a name in
  // `dims` that no input has.
  absl::StatusOr<Feeds> CompleteFeeds(Feeds feeds, const DimValues& dims, uint64_t seed = 0) const;
  // The same, but it runs them. If the model rejects extents of 1, it tries those that
  // SuggestDims() gives, and a few more. Returns the first feeds that run, or an error that lists
  // what to give.
  absl::StatusOr<Feeds> FindRunnableFeeds(const Feeds& feeds, const DimValues& dims,
                                          uint64_t seed = 0, const RunConfig& config = {}) const;
  // `start`, with the `free` dimensions changed to what the model's guards ask for. Nothing is run.
  // Null if no such extents are found.
  absl::StatusOr<std::optional<DimValues>> SuggestDims(const DimValues& start,
                                                       const std::set<std::string>& free,
                                                       const RunConfig& config = {}) const;
  // Runs on random inputs and waits for compiles, so that later runs find code and weights ready:
  // runs of these shapes if `feeds` and `dims` fix every extent, and otherwise runs of any shape.
  absl::Status Warmup(Feeds feeds = {}, const DimValues& dims = {},
                      const RunConfig& config = {}) const;
  // Gets the code that a session of this model and clustering sent `event` for, without a run.
  // InvalidArgument if the event does not say enough, or is another cluster's.
  absl::Status Replay(const XlaJitCompilationActivity& event, const RunConfig& config = {}) const;
  // Waits until the session has no background compile queued or running.
  void WaitForCompiles() const;
  // The same, unless `config` stops the wait. The compiles then go on.
  absl::Status WaitForCompiles(const RunConfig& config) const;

  ListenerHandle AddListener(std::shared_ptr<XlaActivityListener> listener);

  const ClusteringReport& clustering_report() const;
  SessionStatistics Statistics() const;
  // As AnalyzeFile(), for this session's model and options.
  absl::StatusOr<Analysis> Analyze(const AnalysisRequest& request) const;

 private:
  class Impl;
  explicit Session(std::unique_ptr<Impl> impl);

  std::unique_ptr<Impl> impl_;
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_SESSION_H_
