#ifndef CLUSTERJIT_PASSES_WAVES_H_
#define CLUSTERJIT_PASSES_WAVES_H_

#include <vector>

namespace clusterjit::passes {

struct WaveEdge {
  int producer;
  bool is_barrier = false;  // Its ends may never share a cluster.
};

struct WaveVertex {
  bool is_candidate = false;
  // It gains from the cluster of a producer that is like it, more than from its consumers'.
  bool follows_producer = false;
  std::vector<WaveEdge> inputs;
};

// Merges the candidates among `vertices`, whose producers come first, into as few waves as have no
// cycle between them, in linear time. The result has each candidate's wave, counted back from the
// last.
//
// A vertex is contracted into its earliest consumer, unless a path to that one has a barrier or a
// vertex that is no candidate; it then goes one wave earlier. No edge leads to an earlier wave,
// and no path leaves a wave and returns, so the vertices of a wave can merge, joined or not.
std::vector<int> AssignWaves(const std::vector<WaveVertex>& vertices);

}  // namespace clusterjit::passes

#endif  // CLUSTERJIT_PASSES_WAVES_H_
