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

// Lowers the outlined clusters of `graph` and of its bodies from their inputs' declared types, as
// a run would whose dynamic extents were all `example_extent`. Each of those becomes a symbol.
absl::StatusOr<std::vector<LoweredCluster>> LowerToPrim(const Graph& graph, int64_t example_extent);

}  // namespace clusterjit

#endif  // CLUSTERJIT_TOOLS_LOWER_TO_PRIM_H_
