#ifndef CLUSTERJIT_TOOLS_LOWER_TO_PRIM_H_
#define CLUSTERJIT_TOOLS_LOWER_TO_PRIM_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "ir/graph.h"
#include "ir/prim.h"

namespace clusterjit {

struct LoweredCluster {
  std::string name;
  prim::Program program;
};

// What the run that asks for the programs is like.
struct ExampleRun {
  int64_t extent = 0;         // Of every dynamic axis, each of which becomes a symbol.
  std::string weight_prefix;  // If not empty, values whose names start with it are weights.
};

// Lowers the outlined clusters of `graph` and of its bodies from their inputs' declared types.
absl::StatusOr<std::vector<LoweredCluster>> LowerToPrim(const Graph& graph, const ExampleRun& run);

}  // namespace clusterjit

#endif  // CLUSTERJIT_TOOLS_LOWER_TO_PRIM_H_
