#include "ir/graph_utilities/open_graph.h"

#include <memory>
#include <set>
#include <utility>

#include "ir/graph_utilities/value_types.h"

namespace clusterjit {

ValueId OpenGraph::Add(ValueInfo value) {
  graph.values.push_back(std::move(value));
  return static_cast<ValueId>(graph.values.size() - 1);
}

ValueId OpenGraph::AddConstant(std::string name, Tensor elements) {
  ValueType type = ValueTypeOf(elements);
  const ValueId id = Add({std::move(name), std::move(type), std::move(elements)});
  constants.insert(id);
  return id;
}

ValueId OpenGraph::Take(OpenGraph& owner, ValueId id) {
  if (&owner == this || id == kNoValue) return id;
  const ValueId outer_id = outer->Take(owner, id);
  const auto [entry, is_new] = taken.try_emplace(outer_id);
  if (is_new) {
    const ValueInfo& value = outer->graph.values[outer_id];
    entry->second = outer->constants.contains(outer_id) ? AddConstant(value.name, value.constant)
                                                        : Add({value.name, value.type});
    graph.values[entry->second].type = value.type;  // A constant's elements may be absent.
  }
  return entry->second;
}

void CloseBodies(std::map<std::string, OpenGraph>& bodies, Node& node) {
  std::set<ValueId> captures;
  for (const auto& [attribute, body] : bodies) {
    for (const auto& [outer_id, id] : body.taken) {
      if (!body.constants.contains(id)) captures.insert(outer_id);
    }
  }
  node.captures.assign(captures.begin(), captures.end());
  for (auto& [attribute, body] : bodies) {
    for (const ValueId id : captures) body.graph.inputs.push_back(body.Take(*body.outer, id));
    node.bodies.push_back({attribute, std::make_shared<const Graph>(std::move(body.graph))});
  }
}

}  // namespace clusterjit
