#ifndef CLUSTERJIT_RUNTIME_GRAPH_GRAPH_WATCHER_H_
#define CLUSTERJIT_RUNTIME_GRAPH_GRAPH_WATCHER_H_

#include <memory>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "passes/pipeline.h"
#include "runtime/graph/graph_runner.h"

namespace clusterjit {

struct Environment;

// Follows a session from within, in order to export it. The session then clusters every node that
// it can, and must run on one thread at a time.
class GraphWatcher {
 public:
  virtual ~GraphWatcher() = default;

  // The graph and the environment live as long as the session. An error keeps it from opening.
  virtual absl::Status Start(const Graph& graph, absl::Span<const UnclusteredNode> unclustered,
                             Environment& environment) = 0;
  // For each node, in bodies too, but not within clusters. Returns what is to run in its place.
  virtual std::unique_ptr<NodeRunner> Wrap(const NodeSite& site,
                                           std::unique_ptr<NodeRunner> runner) = 0;
  virtual void EndRun(bool succeeded) = 0;
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_GRAPH_GRAPH_WATCHER_H_
