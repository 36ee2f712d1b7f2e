#ifndef CLUSTERJIT_RUNTIME_GRAPH_GRAPH_RUNNER_H_
#define CLUSTERJIT_RUNTIME_GRAPH_GRAPH_RUNNER_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ir/datum.h"
#include "ir/graph.h"

namespace clusterjit {

class OutputPlacement;

struct RunControl {
  // If set, it is asked before each node, and true ends the run with a Cancelled error.
  std::function<bool()> abandon;
  // The run only stands in for compiled code: it is not counted, and sends no remarks.
  bool stand_in = false;
  bool check_numerics = false;
  // The run's number if it is profiled, else 0.
  int64_t profiled_run = 0;
  // Set if the caller has memory for the outputs.
  OutputPlacement* placement = nullptr;
};

// Runs one node. Many threads may call it at once.
class NodeRunner {
 public:
  virtual ~NodeRunner() = default;
  // `inputs` are the node's inputs, then its captures; an omitted one is monostate. Errors name the
  // node.
  virtual absl::Status Run(absl::Span<const Datum* const> inputs, absl::Span<Datum> outputs,
                           const RunControl& control) = 0;
};

// A node, and the constants that it is given.
struct NodeSite {
  const Graph& graph;
  const Node& node;
  // For each input, the address that a run passes if it is a constant, or a default that the run
  // does not override. Otherwise null.
  std::vector<const Datum*> constants;

  enum class Use : uint8_t {
    kShared,
    kLast,         // The run owns the value, and no later node needs it.
    kOnlyOfInput,  // No other node reads the elements of this input of the graph.
  };
  std::vector<Use> uses;  // Of each input.
};

// Runs a graph's nodes in order, and frees each value after its last use. Thread-safe.
class GraphRunner {
 public:
  using RunnerFactory = std::function<absl::StatusOr<std::unique_ptr<NodeRunner>>(NodeSite)>;

  // `graph` must outlive the runner. Its first `owned_inputs` inputs are given up to each run.
  static absl::StatusOr<std::unique_ptr<GraphRunner>> Create(const Graph& graph,
                                                             const RunnerFactory& make_runner,
                                                             int owned_inputs = 0);

  const Graph& graph() const { return graph_; }

  // One of `inputs` is null to use its default. The outputs may share elements with anything.
  absl::StatusOr<std::vector<Datum>> Run(absl::Span<const Datum* const> inputs,
                                         const RunControl& control) const;

 private:
  struct Step {
    const Node* node;
    std::unique_ptr<NodeRunner> runner;
    std::vector<int> inputs;  // Positions in the table of values.
    int first_slot;           // Its outputs take consecutive slots.
    std::vector<int> dead_slots;
  };

  explicit GraphRunner(const Graph& graph) : graph_(graph) {}
  absl::Status AddConstants();
  void FindLastUses(const std::vector<int>& slot_of);

  const Graph& graph_;
  std::vector<Datum> constants_;       // By value, then one for omitted inputs.
  std::vector<const Datum*> initial_;  // Points to each of `constants_`.
  std::vector<Step> steps_;
  int slots_ = 0;
  std::vector<int> output_slots_;  // The slot that each output can be moved out of, or -1.
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_GRAPH_GRAPH_RUNNER_H_
