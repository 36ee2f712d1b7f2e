#include "passes/waves.h"

#include <algorithm>
#include <limits>

namespace clusterjit::passes {

std::vector<int> AssignWaves(const std::vector<WaveVertex>& vertices) {
  // A vertex that is no candidate runs after the wave of its number.
  const auto gap = [&](const WaveEdge& edge, const WaveVertex& consumer) {
    const bool enters_wave = consumer.is_candidate && !vertices[edge.producer].is_candidate;
    return edge.is_barrier || enters_wave ? 1 : 0;
  };
  std::vector<int> waves(vertices.size());
  for (size_t i = vertices.size(); i-- > 0;) {
    for (const WaveEdge& edge : vertices[i].inputs) {
      waves[edge.producer] = std::max(waves[edge.producer], waves[i] + gap(edge, vertices[i]));
    }
  }

  // Each vertex is now as late as it can be. Where there is slack, some are better off earlier.
  for (size_t i = 0; i < vertices.size(); ++i) {
    const WaveVertex& vertex = vertices[i];
    int earliest = std::numeric_limits<int>::max();
    for (const WaveEdge& edge : vertex.inputs) {
      earliest = std::min(earliest, waves[edge.producer] - gap(edge, vertex));
    }
    const auto attracts = [&](const WaveEdge& edge) {
      return vertices[edge.producer].follows_producer && waves[edge.producer] == earliest;
    };
    if (!vertex.is_candidate ||
        (vertex.follows_producer && std::ranges::any_of(vertex.inputs, attracts))) {
      waves[i] = earliest;
    }
  }
  return waves;
}

}  // namespace clusterjit::passes
