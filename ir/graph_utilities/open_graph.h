#ifndef CLUSTERJIT_IR_GRAPH_UTILITIES_OPEN_GRAPH_H_
#define CLUSTERJIT_IR_GRAPH_UTILITIES_OPEN_GRAPH_H_

#include <map>
#include <string>

#include "absl/container/flat_hash_set.h"
#include "ir/graph.h"

namespace clusterjit {

// A graph under construction, which may still take values from the graphs around it.
struct OpenGraph {
  OpenGraph* outer = nullptr;
  Graph graph;
  absl::flat_hash_set<ValueId> constants;  // Not counting inputs with a default.
  std::map<ValueId, ValueId> taken;        // By their ids in `outer`.

  ValueId Add(ValueInfo value);
  ValueId AddConstant(std::string name, Tensor elements);
  // The id here of a value of `owner`, which is this graph or one around it.
  ValueId Take(OpenGraph& owner, ValueId id);
};

// Gives `node` the `bodies`, by attribute name, and as its captures all that any of them took.
void CloseBodies(std::map<std::string, OpenGraph>& bodies, Node& node);

}  // namespace clusterjit

#endif  // CLUSTERJIT_IR_GRAPH_UTILITIES_OPEN_GRAPH_H_
