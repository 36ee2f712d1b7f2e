#include "passes/waves.h"

#include <algorithm>
#include <limits>

namespace clusterjit::passes {

std::vector<int> AssignStages(const std::vector<StageVertex>& vertices) {
  // A vertex that is no candidate runs after the stage of its number.
  const auto gap = [&](const StageEdge& edge, const StageVertex& consumer) {
    const bool enters_stage = consumer.is_candidate && !vertices[edge.producer].is_candidate;
    return edge.is_barrier || enters_stage ? 1 : 0;
  };
  std::vector<int> stages(vertices.size());
  for (size_t i = vertices.size(); i-- > 0;) {
    for (const StageEdge& edge : vertices[i].inputs) {
      stages[edge.producer] = std::max(stages[edge.producer], stages[i] + gap(edge, vertices[i]));
    }
  }

  // Each vertex is now as late as it can be. Where there is slack, some are better off earlier.
  for (size_t i = 0; i < vertices.size(); ++i) {
    const StageVertex& vertex = vertices[i];
    int earliest = std::numeric_limits<int>::max();
    for (const StageEdge& edge : vertex.inputs) {
      earliest = std::min(earliest, stages[edge.producer] - gap(edge, vertex));
    }
    const auto attracts = [&](const StageEdge& edge) {
      return vertices[edge.producer].follows_producer && stages[edge.producer] == earliest;
    };
    if (!vertex.is_candidate ||
        (vertex.follows_producer && std::ranges::any_of(vertex.inputs, attracts))) {
      stages[i] = earliest;
    }
  }
  return stages;
}

}  // namespace clusterjit::passes
