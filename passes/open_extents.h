#ifndef CLUSTERJIT_PASSES_OPEN_EXTENTS_H_
#define CLUSTERJIT_PASSES_OPEN_EXTENTS_H_

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "frontend/ops/op_table.h"
#include "ir/graph.h"

// The extents that a model's inputs leave open.
namespace clusterjit {

using NamedExtents = std::map<std::string, int64_t, std::less<>>;

// Gives those without a name the names that inference would: "?0", "?1"...
void NameOpenExtents(const std::vector<ValueType*>& inputs);
Graph WithNamedExtents(Graph graph);

// `start`, with the `free` extents changed until inference finds that no node fails on them or has
// an empty result. Each step reverses a guard under which a node failed. It is only a suggestion:
// inference does not see all that a run does. Null if the search gives up, or `stop` says so.
std::optional<NamedExtents> SuggestExtents(const Graph& graph, const OpTable& table,
                                           const NamedExtents& start,
                                           const std::set<std::string>& free,
                                           const std::function<bool()>& stop);

}  // namespace clusterjit

#endif  // CLUSTERJIT_PASSES_OPEN_EXTENTS_H_
