#ifndef CLUSTERJIT_FRONTEND_SCHEMAS_H_
#define CLUSTERJIT_FRONTEND_SCHEMAS_H_

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "frontend/ops/op_table.h"
#include "ir/graph.h"

namespace onnx {
class AttributeProto;
class FunctionProto;
class TypeProto;
}  // namespace onnx

// What the ONNX standard says about ops and types.
namespace clusterjit {

using AttributeProtos = std::map<std::string, const onnx::AttributeProto*>;

// Null for a domain outside the standard.
std::optional<int> NewestKnownOpset(const std::string& domain);
// Whether libonnx defines it.
bool IsStandardOp(const std::string& domain, const std::string& op);

// Whether a built-in op gives way to a function or a host's op of its name.
bool MayBeRedefined(const OpDefinition& definition);

// The two below use the newest schema that the node's opset has: libonnx's, or a signature of
// `definition`, which may be null.

// Checks the node's inputs and outputs, and the names and types of `attributes`. An op with no
// schema in any opset passes.
absl::Status CheckAgainstSchema(const Node& node, const OpDefinition* definition,
                                const AttributeProtos& attributes);

// The types of the node's outputs, without shapes, as far as its schema settles them.
std::vector<ValueType> TypesFromSchema(const Node& node, const OpDefinition* definition,
                                       const std::vector<ValueType>& inputs);

// Sets `function` to the standard's definition of the node in terms of other ops, with the
// attributes' defaults. False if there is none, or it depends on a type that is unknown.
bool BuildStandardFunction(const Node& node, const AttributeProtos& attributes,
                           const std::vector<ValueType>& inputs, onnx::FunctionProto& function);

// What a model's writer must know of the schema that a node has.
struct SchemaSummary {
  const void* identity = nullptr;  // Equal in the opsets that share the schema.
  bool is_standard = false;        // If not, only ONNX Runtime admits the op in this opset.
  bool is_deprecated = false;
  // Each attribute, with its default if that is a known number or string.
  std::map<std::string, std::optional<Attribute>> attributes;
};
std::optional<SchemaSummary> SummarizeSchema(const Node& node, const OpDefinition* definition);

// Checks that ONNX defines the op in the node's opset, with its attributes, and for these types of
// inputs and outputs as far as they are known.
absl::Status CheckStandardNode(const Node& node, const OpDefinition* definition,
                               const std::vector<ValueType>& inputs,
                               const std::vector<ValueType>& outputs);

// What ValueType cannot express is unknown in the result.
ValueType TypeFromProto(const onnx::TypeProto& proto);

}  // namespace clusterjit

#endif  // CLUSTERJIT_FRONTEND_SCHEMAS_H_
