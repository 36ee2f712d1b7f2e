#ifndef CLUSTERJIT_FRONTEND_LOADING_SCOPE_H_
#define CLUSTERJIT_FRONTEND_LOADING_SCOPE_H_

#include <map>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "ir/graph_utilities/open_graph.h"

namespace onnx {
class AttributeProto;
}  // namespace onnx

namespace clusterjit {

struct Scope;

// An attribute, and the scope that it was written in.
struct BoundAttribute {
  const onnx::AttributeProto* proto;
  const Scope* scope;
};
using BoundAttributes = std::map<std::string, BoundAttribute>;

// The meaning of names within a graph, or within one call of a function.
struct Scope {
  OpenGraph& target;             // Receives the nodes.
  const Scope* outer = nullptr;  // Supplies the names that are not defined here.
  const std::map<std::string, int>& opsets;
  const BoundAttributes& arguments;  // What attribute references refer to.
  std::string prefix;                // Of the names of nodes and values.
  absl::flat_hash_map<std::string_view, ValueId> values;
  absl::flat_hash_map<std::string_view, ValueType> declared_types;

  // The empty name stands for an omitted value.
  absl::Status Define(std::string_view name, ValueId id);
  absl::StatusOr<ValueId> Find(std::string_view name) const;
  // Adds a value to `target`, with the type declared for it.
  ValueId AddValue(std::string_view name);
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_FRONTEND_LOADING_SCOPE_H_
