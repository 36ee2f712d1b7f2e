#ifndef CLUSTERJIT_FRONTEND_LOWER_H_
#define CLUSTERJIT_FRONTEND_LOWER_H_

#include <functional>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "frontend/ops/op_context.h"
#include "frontend/ops/op_table.h"
#include "ir/builder.h"
#include "ir/graph.h"
#include "ir/prim.h"

namespace clusterjit {

struct LoweredNode {
  std::vector<Value> outputs;
  Dim flops;
  std::vector<NodeRemark> remarks;
};

// An attribute that keep-halves-wide adds. The node takes all 16-bit floats as float32, and rounds
// each output to the type with this number, or for 0 not at all.
inline constexpr char kRoundOutputsTo[] = "clusterjit.round_to";

// Runs the node's `lower` function. Errors name the node and its op.
absl::StatusOr<LoweredNode> LowerNode(const OpDefinition& definition, const Node& node,
                                      Builder& builder, std::vector<Value> inputs);

// For each input of `graph`, whether lowering reads its elements, because they reach an op's
// `constant_inputs`.
std::vector<bool> InputsReadByLowering(const Graph& graph, const OpTable& table);

// One input of a graph in the run that asks for a program.
struct LoweringInput {
  Tensor example;
  bool is_weight = false;
  // The axes whose extents become symbols. Empty means none.
  std::vector<bool> symbolic_axes;
  // For an integer input that lowering reads: bind symbols to its elements, not their values.
  bool symbolic_elements = false;
};

struct LoweredGraph {
  prim::Program program;  // Has a parameter for each input of the graph.
  std::vector<NodeRemark> remarks;
};

// Lowers a graph all of whose nodes have a `lower` function. Symbols that the guards prove equal
// to a constant or to an expression in other symbols are replaced by it throughout the program;
// they remain in `symbols` and in the guards. `cancelled`, if set, is asked before each node.
absl::StatusOr<LoweredGraph> LowerGraph(const Graph& graph, const OpTable& table,
                                        absl::Span<const LoweringInput> inputs,
                                        const std::function<bool()>& cancelled = nullptr);

}  // namespace clusterjit

#endif  // CLUSTERJIT_FRONTEND_LOWER_H_
