#ifndef CLUSTERJIT_PASSES_WAVES_H_
#define CLUSTERJIT_PASSES_WAVES_H_

#include <vector>

namespace clusterjit::passes {

struct StageEdge {
  int producer;
  bool is_barrier = false;  // Its ends may never share a cluster.
};

struct StageVertex {
  bool is_candidate = false;
  // It gains from the cluster of a producer that is like it, more than from its consumers'.
  bool follows_producer = false;
  std::vector<StageEdge> inputs;
};

// Merges the candidates among `vertices`, whose producers come first, into as few stages as have no
// cycle between them, in linear time. The result has each candidate's stage, counted back from the
// last.
//
// A vertex is contracted into its earliest consumer, unless a path to that one has a barrier or a
// vertex that is no candidate; it then goes one stage earlier. No edge leads to an earlier stage,
// and no path leaves a stage and returns, so the vertices of a stage can merge, joined or not.
std::vector<int> AssignStages(const std::vector<StageVertex>& vertices);

}  // namespace clusterjit::passes

#endif  // CLUSTERJIT_PASSES_WAVES_H_
