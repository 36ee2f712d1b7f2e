#ifndef CLUSTERJIT_RUNTIME_GRAPH_EAGER_RUNNER_H_
#define CLUSTERJIT_RUNTIME_GRAPH_EAGER_RUNNER_H_

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "frontend/ops/op_table.h"
#include "runtime/graph/graph_runner.h"

namespace clusterjit {

class ThreadPool;

// Runs a node's eager kernel, and for it the node's bodies.
class EagerRunner final : public NodeRunner {
 public:
  static absl::StatusOr<std::unique_ptr<EagerRunner>> Create(
      const NodeSite& site, const OpDefinition& definition, ThreadPool& pool,
      const GraphRunner::RunnerFactory& make_runner);

  absl::Status Run(absl::Span<const Datum* const> inputs, absl::Span<Datum> outputs,
                   const RunControl& control) override;

 private:
  class Context;

  EagerRunner(const NodeSite& site, const OpDefinition& definition, ThreadPool& pool)
      : node_(site.node), uses_(site.uses), definition_(definition), pool_(pool) {}

  const Node& node_;
  const std::vector<NodeSite::Use> uses_;
  const OpDefinition& definition_;
  ThreadPool& pool_;
  std::map<std::string, std::unique_ptr<GraphRunner>, std::less<>> bodies_;
  std::mutex state_mutex_;
  std::shared_ptr<void> state_;
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_GRAPH_EAGER_RUNNER_H_
