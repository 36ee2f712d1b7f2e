#ifndef CLUSTERJIT_RUNTIME_GRAPH_CLUSTER_RUNNER_H_
#define CLUSTERJIT_RUNTIME_GRAPH_CLUSTER_RUNNER_H_

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/graph/graph_runner.h"
#include "runtime/jit/compile_policy.h"
#include "runtime/jit/environment.h"

namespace clusterjit {

// Runs a cluster: as compiled code when its policy has some, and otherwise node by node.
class ClusterRunner final : public NodeRunner {
 public:
  struct Counters {
    std::atomic<int64_t> specialized_runs = 0;
    std::atomic<int64_t> symbolic_runs = 0;
    std::atomic<int64_t> evaluator_runs = 0;
    std::atomic<int64_t> nanoseconds = 0;
  };

  ClusterRunner(const NodeSite& site, Environment& environment);

  absl::Status Run(absl::Span<const Datum* const> inputs, absl::Span<Datum> outputs,
                   const RunControl& control) override;

  const std::string& name() const { return node_.name; }
  const Counters& counters() const { return counters_; }
  const std::vector<const Datum*>& constants() const { return constants_; }
  CompilePolicy& policy() { return policy_; }

 private:
  using Inputs = absl::Span<const Datum* const>;
  using Results = absl::StatusOr<std::vector<Datum>>;
  struct Race;

  Results Evaluate(Inputs inputs, const RunControl& control);
  // Ends early, and sets `route`, if the background compile gets there first.
  Results EvaluateUntilCompiled(Inputs inputs, Arguments arguments, std::shared_ptr<Route>& route);
  std::shared_ptr<Race> StartRace(Arguments arguments);
  absl::Status PlaceOutputs(const Route& route, Inputs inputs, absl::Span<Datum> outputs,
                            const RunControl& control) const;
  StepObserver Profiler(const Route& route, int64_t run);
  absl::Status CheckOutputs(Inputs inputs, absl::Span<const Datum> outputs);

  const Graph& graph_;
  const Node& node_;
  std::vector<const Datum*> constants_;
  std::vector<NodeSite::Use> uses_;
  Environment& environment_;
  CompilePolicy policy_;
  Counters counters_;

  std::once_flag planned_;
  absl::StatusOr<std::unique_ptr<GraphRunner>> graph_runner_;

  std::mutex race_mutex_;
  std::condition_variable race_changed_;
  std::atomic<int64_t> background_compiles_ = 0;  // Changed under `race_mutex_`.
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_GRAPH_CLUSTER_RUNNER_H_
