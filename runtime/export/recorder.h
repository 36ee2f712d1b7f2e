#ifndef CLUSTERJIT_RUNTIME_EXPORT_RECORDER_H_
#define CLUSTERJIT_RUNTIME_EXPORT_RECORDER_H_

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "runtime/graph/graph_watcher.h"
#include "runtime/jit/signature.h"

namespace clusterjit {

// Arguments that a cluster had in a run that succeeded.
struct Example {
  std::shared_ptr<const SavedArguments> saved;
  bool is_named = false;  // The user has asked for these very shapes.
};

// What a session's runs have shown of a node.
struct Recording {
  std::vector<const Datum*> constants;  // As in its NodeSite.
  std::vector<NodeSite::Use> uses;
  const Signatures* signatures = nullptr;  // Null unless it is a cluster.
  std::vector<Example> examples;           // Each signature once, oldest first.
};

// Overrides control flow: 1 or 0 for an If's condition, and for a Loop the number of its trips.
using Steering = std::map<const Node*, int64_t>;

// Keeps examples of each cluster's arguments, and refuses a graph that a library could not run.
class Recorder final : public GraphWatcher {
 public:
  absl::Status Start(const Graph& graph, absl::Span<const UnclusteredNode> unclustered,
                     Environment& environment) override;
  std::unique_ptr<NodeRunner> Wrap(const NodeSite& site,
                                   std::unique_ptr<NodeRunner> runner) override;
  void EndRun(bool succeeded) override;

  const Graph& graph() const { return *graph_; }
  Environment& environment() const { return *environment_; }
  const Recording& operator[](const Node& node) const { return nodes_.at(&node).recording; }
  int64_t successful_runs() const { return successful_runs_; }

  // For the runs that follow.
  Steering steering;
  bool has_named_shapes = false;

 private:
  class Runner;
  struct Watched {
    Recording recording;
    std::map<std::string, size_t> positions;  // Of the examples, by their keys.
    std::vector<std::pair<std::string, std::shared_ptr<const SavedArguments>>> in_this_run;
  };

  const Graph* graph_ = nullptr;
  Environment* environment_ = nullptr;
  std::map<const Node*, Watched> nodes_;
  int64_t successful_runs_ = 0;
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_EXPORT_RECORDER_H_
