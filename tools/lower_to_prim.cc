#include "tools/lower_to_prim.h"

#include <algorithm>
#include <utility>

#include "absl/status/status_macros.h"
#include "frontend/lower.h"

namespace clusterjit {
namespace {

absl::StatusOr<LoweringInput> ExampleOf(const ValueInfo& value, bool is_read, int64_t extent) {
  if (value.constant.present()) return LoweringInput{.example = value.constant, .is_weight = true};
  CLUSTERJIT_REQUIRE(!is_read, "it needs the elements of '", value.name, "', which only a run has");
  CLUSTERJIT_REQUIRE(value.type.shape && value.type.dtype != DType::kUnknown, "the type of '",
                     value.name, "' is not known before a run");
  LoweringInput input;
  Extents shape;
  for (const DeclaredDim& dim : *value.type.shape) {
    shape.push_back(dim.extent < 0 ? extent : dim.extent);
    input.symbolic_axes.push_back(dim.extent < 0);
  }
  ABSL_RETURN_IF_ERROR(CountElements(shape).status());
  input.example = Tensor::Borrow(value.type.dtype, shape, nullptr);
  return input;
}

// False for a weight, even one that was read from text and so has no elements.
bool IsFedOrComputed(const Graph& graph, ValueId id) {
  const auto makes = [&](const Node& node) { return std::ranges::count(node.outputs, id) > 0; };
  return std::ranges::count(graph.inputs, id) > 0 || std::ranges::any_of(graph.nodes, makes);
}

absl::StatusOr<LoweredGraph> LowerCluster(const Graph& graph, const Node& cluster,
                                          const ExampleRun& run) {
  const Graph& body = *cluster.bodies[0].graph;
  const std::vector<bool> read = InputsReadByLowering(body, OpTable::Builtin());
  std::vector<LoweringInput> inputs;
  for (size_t i = 0; i < read.size(); ++i) {
    const ValueInfo& value = graph.values[cluster.inputs[i]];
    ABSL_ASSIGN_OR_RETURN(inputs.emplace_back(), ExampleOf(value, read[i], run.extent));
    inputs.back().is_weight |=
        !IsFedOrComputed(graph, cluster.inputs[i]) ||
        (!run.weight_prefix.empty() && value.name.starts_with(run.weight_prefix));
  }
  return LowerGraph(body, OpTable::Builtin(), inputs);
}

}  // namespace

absl::StatusOr<std::vector<LoweredCluster>> LowerToPrim(const Graph& graph, const ExampleRun& run) {
  std::vector<LoweredCluster> clusters;
  for (const Node& node : graph.nodes) {
    if (node.op == kClusterOp && node.domain == kClusterDomain && node.bodies.size() == 1) {
      absl::StatusOr<LoweredGraph> lowered = LowerCluster(graph, node, run);
      CLUSTERJIT_REQUIRE(lowered.ok(), "cannot lower ", node.name, ": ",
                         lowered.status().message());
      clusters.push_back({node.name, std::move(lowered->program)});
      continue;
    }
    for (const Body& body : node.bodies) {
      ABSL_ASSIGN_OR_RETURN(const auto inner, LowerToPrim(*body.graph, run));
      clusters.insert(clusters.end(), inner.begin(), inner.end());
    }
  }
  return clusters;
}

}  // namespace clusterjit
