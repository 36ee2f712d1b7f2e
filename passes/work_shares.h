#ifndef CLUSTERJIT_PASSES_WORK_SHARES_H_
#define CLUSTERJIT_PASSES_WORK_SHARES_H_

#include <map>
#include <string>

#include "frontend/ops/op_table.h"
#include "ir/graph.h"

namespace clusterjit {

// Each node's share of the graph's work, by name. A node's work is its FLOPs or, if they are more,
// the elements that it moves. An open extent counts as 1 if it leads an input's shape, as a batch
// does, and otherwise as 256. Empty if too few shapes are known for shares to mean anything.
std::map<std::string, double> EstimateWorkShares(const Graph& graph, const OpTable& table);

}  // namespace clusterjit

#endif  // CLUSTERJIT_PASSES_WORK_SHARES_H_
