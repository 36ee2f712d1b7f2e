#ifndef CLUSTERJIT_RUNTIME_EXPORT_DATA_DEPENDENCE_H_
#define CLUSTERJIT_RUNTIME_EXPORT_DATA_DEPENDENCE_H_

#include <set>
#include <utility>
#include <vector>

#include "ir/graph.h"

namespace clusterjit {

// The inputs of nodes, by position, whose elements may depend on those of a graph's `inputs`, and
// not only on their shapes. For a Loop, position 1 stands for the body's condition too.
using DataInputs = std::set<std::pair<const Node*, int>>;
DataInputs FindDataInputs(const Graph& graph, const std::vector<ValueId>& inputs);

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_EXPORT_DATA_DEPENDENCE_H_
