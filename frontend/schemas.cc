#include "frontend/schemas.h"

#include <algorithm>
#include <exception>
#include <limits>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "frontend/errors.h"
#include "frontend/signatures.h"
#include "frontend/unread_fields.h"
#include "onnx/defs/schema.h"

namespace clusterjit {
namespace {

using Kind = ValueType::Kind;
using Formals = std::vector<onnx::OpSchema::FormalParameter>;

const onnx::OpSchema* FindSchema(const Node& node, const OpDefinition* definition) {
  const onnx::OpSchema* standard = onnx::OpSchemaRegistry::Schema(node.op, node.opset, node.domain);
  if (definition == nullptr) return standard;
  const OpSignature* newest = nullptr;
  int since = standard == nullptr ? 0 : standard->since_version();
  for (const OpSignature& signature : definition->signatures) {
    if (signature.since <= since || signature.since > node.opset) continue;
    newest = &signature;
    since = signature.since;
  }
  return newest == nullptr ? standard : &SchemaOf(*newest);
}

// The last formal parameter stands for all later ones.
const onnx::OpSchema::FormalParameter& FormalAt(const Formals& formals, size_t i) {
  return formals[std::min(i, formals.size() - 1)];
}

absl::Status CheckValues(std::string_view role, const std::vector<ValueId>& values,
                         const Formals& formals, int fewest, int most) {
  const int count = static_cast<int>(values.size());
  if (count < fewest || count > most) {
    return InvalidModel("it has ", count, " ", role, count == 1 ? "" : "s", ", but needs ",
                        fewest == most   ? ""
                        : count < fewest ? "at least "
                                         : "at most ",
                        count < fewest ? fewest : most);
  }
  for (int i = 0; i < count; ++i) {
    const auto option = FormalAt(formals, i).GetOption();
    const bool may_omit = option == onnx::OpSchema::Optional ||
                          (option == onnx::OpSchema::Variadic && role == "output");
    if (values[i] == kNoValue && !may_omit) {
      return InvalidModel("its ", role, " '", FormalAt(formals, i).GetName(), "' is required");
    }
  }
  return absl::OkStatus();
}

std::string AttributeTypeName(onnx::AttributeProto::AttributeType type) {
  return absl::AsciiStrToLower(onnx::AttributeProto::AttributeType_Name(type));
}

onnx::TypeProto TypeToProto(const ValueType& type) {
  onnx::TypeProto proto;
  if (type.dtype == DType::kUnknown || type.key_dtype != DType::kUnknown) return proto;
  onnx::TypeProto* inner = &proto;
  if (type.is_optional) inner = inner->mutable_optional_type()->mutable_elem_type();
  if (type.kind == Kind::kSequence) inner = inner->mutable_sequence_type()->mutable_elem_type();
  inner->mutable_tensor_type()->set_elem_type(static_cast<int>(type.dtype));
  if (!type.shape) return proto;
  onnx::TensorShapeProto* shape = inner->mutable_tensor_type()->mutable_shape();
  for (const DeclaredDim& dim : *type.shape) {
    auto* added = shape->add_dim();
    if (dim.extent >= 0) added->set_dim_value(dim.extent);
  }
  return proto;
}

DType ElementType(int64_t number) { return DTypeFromOnnx(number).value_or(DType::kUnknown); }

ValueType OutputType(const Node& node, const onnx::OpSchema& schema,
                     const onnx::OpSchema::FormalParameter& output,
                     const std::vector<ValueType>& inputs) {
  if (!output.GetIsHomogeneous()) return {};
  for (size_t i = 0; i < inputs.size() && !schema.inputs().empty(); ++i) {
    const auto& input = FormalAt(schema.inputs(), i);
    if (input.GetIsHomogeneous() && input.GetTypeStr() == output.GetTypeStr() &&
        inputs[i].dtype != DType::kUnknown) {
      return {inputs[i].kind, inputs[i].is_optional, inputs[i].dtype, inputs[i].key_dtype};
    }
  }
  const onnx::DataTypeSet& allowed = output.GetTypes();
  if (allowed.size() == 1) {
    // libonnx does not export its own parser of these names, such as "tensor(int64)".
    for (int number = 1; number <= onnx::TensorProto::DataType_MAX; ++number) {
      const std::string name = absl::AsciiStrToLower(onnx::TensorProto::DataType_Name(number));
      if (**allowed.begin() == "tensor(" + name + ")") {
        return {.kind = Kind::kTensor, .dtype = ElementType(number)};
      }
    }
    return {};
  }
  if (!std::ranges::all_of(allowed, [](auto name) { return name->starts_with("tensor"); })) {
    return {};
  }
  // The standard's names for an attribute that chooses the output's type.
  for (const char* name : {"to", "dtype", "output_dtype", "output_datatype"}) {
    const auto found = node.attributes.find(name);
    if (found == node.attributes.end()) continue;
    if (const auto* number = std::get_if<int64_t>(&found->second)) {
      return {.kind = Kind::kTensor, .dtype = ElementType(*number)};
    }
  }
  return {.kind = Kind::kTensor};
}

onnx::NodeProto CallOf(const Node& node, const AttributeProtos& attributes) {
  onnx::NodeProto call;
  for (const ValueId id : node.inputs) call.add_input(id == kNoValue ? "" : "input");
  for (const ValueId id : node.outputs) call.add_output(id == kNoValue ? "" : "output");
  for (const auto& [name, attribute] : attributes) {
    onnx::AttributeProto& copy = *call.add_attribute() = *attribute;
    copy.set_name(name);
  }
  return call;
}

// As libonnx spells it, such as "seq(tensor(float))". Empty if unknown, or a map's.
std::string SchemaTypeName(const ValueType& type) {
  if (type.dtype == DType::kUnknown || type.key_dtype != DType::kUnknown) return "";
  const int number = static_cast<int>(type.dtype);
  std::string name = absl::StrCat("tensor(",
                                  onnx::TensorProto::DataType_IsValid(number)
                                      ? onnx::TensorProto::DataType_Name(number)
                                      : DTypeName(type.dtype),
                                  ")");
  if (type.kind == Kind::kSequence) name = "seq(" + name + ")";
  return absl::AsciiStrToLower(type.is_optional ? "optional(" + name + ")" : name);
}

// `chosen` holds the type that each of the schema's type variables has so far.
absl::Status CheckTypes(const Formals& formals, const std::vector<ValueType>& types,
                        std::map<std::string, std::string>& chosen) {
  for (size_t i = 0; i < types.size(); ++i) {
    const std::string name = SchemaTypeName(types[i]);
    if (name.empty()) continue;
    const auto& formal = FormalAt(formals, i);
    if (std::ranges::none_of(formal.GetTypes(), [&](auto allowed) { return *allowed == name; }) ||
        (formal.GetIsHomogeneous() &&
         chosen.try_emplace(formal.GetTypeStr(), name).first->second != name)) {
      return InvalidModel("its '", formal.GetName(), "' cannot be a ", name);
    }
  }
  return absl::OkStatus();
}

}  // namespace

std::optional<int> NewestKnownOpset(const std::string& domain) {
  if (domain.empty()) return kNewestOpset;
  const auto& ranges = onnx::OpSchemaRegistry::DomainToVersionRange::Instance().Map();
  const auto found = ranges.find(domain);
  return found == ranges.end() ? std::nullopt : std::optional(found->second.second);
}

bool IsStandardOp(const std::string& domain, const std::string& op) {
  return onnx::OpSchemaRegistry::Schema(op, std::numeric_limits<int>::max(), domain) != nullptr;
}

bool MayBeRedefined(const OpDefinition& definition) {
  return !definition.signatures.empty() && !IsStandardOp(definition.domain, definition.name);
}

absl::Status CheckAgainstSchema(const Node& node, const OpDefinition* definition,
                                const AttributeProtos& attributes) {
  const onnx::OpSchema* schema = FindSchema(node, definition);
  if (schema == nullptr) {
    const bool has_signature = definition != nullptr && !definition->signatures.empty();
    if (!has_signature && !IsStandardOp(node.domain, node.op)) return absl::OkStatus();
    if (node.opset <= 0) return InvalidModel("the model imports no opset for the op's domain");
    return InvalidModel("the op does not exist yet in opset ", node.opset);
  }
  ABSL_RETURN_IF_ERROR(CheckValues("input", node.inputs, schema->inputs(), schema->min_input(),
                                   schema->max_input()));
  ABSL_RETURN_IF_ERROR(CheckValues("output", node.outputs, schema->outputs(), schema->min_output(),
                                   schema->max_output()));
  for (const auto& [name, attribute] : attributes) {
    const auto formal = schema->attributes().find(name);
    if (formal == schema->attributes().end()) {
      return InvalidModel("the op has no attribute '", name, "' in opset ", node.opset);
    }
    if (attribute->type() != formal->second.type) {
      return InvalidModel("attribute '", name, "' has type ", AttributeTypeName(attribute->type()),
                          ", but needs ", AttributeTypeName(formal->second.type));
    }
  }
  for (const auto& [name, formal] : schema->attributes()) {
    if (formal.required && !attributes.contains(name)) {
      return InvalidModel("attribute '", name, "' is required");
    }
  }
  return absl::OkStatus();
}

std::vector<ValueType> TypesFromSchema(const Node& node, const OpDefinition* definition,
                                       const std::vector<ValueType>& inputs) {
  std::vector<ValueType> types(node.outputs.size());
  const onnx::OpSchema* schema = FindSchema(node, definition);
  for (size_t i = 0; schema != nullptr && i < types.size(); ++i) {
    types[i] = OutputType(node, *schema, FormalAt(schema->outputs(), i), inputs);
  }
  return types;
}

bool BuildStandardFunction(const Node& node, const AttributeProtos& attributes,
                           const std::vector<ValueType>& inputs, onnx::FunctionProto& function) {
  const onnx::OpSchema* schema = FindSchema(node, /*definition=*/nullptr);
  if (schema == nullptr) return false;
  // A body may be written for a later opset than the op; it then carries that opset itself.
  const auto version = [&](const std::vector<int>& versions) {
    return std::max(node.opset, versions.front());
  };
  try {
    if (schema->HasContextDependentFunction()) {
      std::vector<onnx::TypeProto> types(inputs.size());
      std::ranges::transform(inputs, types.begin(), TypeToProto);
      const onnx::NodeProto call = CallOf(node, attributes);
      if (!schema->BuildContextDependentFunction(
              onnx::FunctionBodyBuildContextImpl(call, types), function,
              version(schema->context_dependent_function_opset_versions()))) {
        return false;
      }
    } else {
      if (!schema->HasFunction()) return false;
      const auto* body = schema->GetFunction(version(schema->function_opset_versions()));
      if (body == nullptr) return false;
      function = *body;
    }
  } catch (const std::exception&) {
    return false;
  }
  for (const auto& [name, formal] : schema->attributes()) {
    if (formal.default_value.has_type()) *function.add_attribute_proto() = formal.default_value;
  }
  return true;
}

std::optional<SchemaSummary> SummarizeSchema(const Node& node, const OpDefinition* definition) {
  const onnx::OpSchema* schema = FindSchema(node, definition);
  if (schema == nullptr) return std::nullopt;
  const onnx::OpSchema* standard = onnx::OpSchemaRegistry::Schema(node.op, node.opset, node.domain);
  const auto& opsets = onnx::OpSchemaRegistry::DomainToVersionRange::Instance().Map();
  const auto is_newer_than_libonnx = [&](const OpSignature& signature) {
    return node.domain.empty() && signature.since > opsets.at("").second &&
           signature.since <= node.opset;
  };
  SchemaSummary summary{
      .identity = schema,
      .is_standard =
          standard != nullptr || std::ranges::any_of(definition->signatures, is_newer_than_libonnx),
      .is_deprecated = schema->Deprecated()};
  for (const auto& [name, formal] : schema->attributes()) {
    std::optional<Attribute>& fallback = summary.attributes[name];
    if (standard == nullptr || !standard->attributes().contains(name)) continue;
    const onnx::AttributeProto& value = standard->attributes().at(name).default_value;
    if (value.has_i()) fallback = value.i();
    if (value.has_f()) fallback = value.f();
    if (value.has_s()) fallback = value.s();
  }
  return summary;
}

absl::Status CheckStandardNode(const Node& node, const OpDefinition* definition,
                               const std::vector<ValueType>& inputs,
                               const std::vector<ValueType>& outputs) {
  const std::optional<SchemaSummary> summary = SummarizeSchema(node, definition);
  if (!summary || !summary->is_standard || summary->is_deprecated) {
    return InvalidModel("opset ", node.opset, " has no ", node.op);
  }
  const onnx::OpSchema& schema = *FindSchema(node, definition);
  ABSL_RETURN_IF_ERROR(
      CheckValues("input", node.inputs, schema.inputs(), schema.min_input(), schema.max_input()));
  ABSL_RETURN_IF_ERROR(CheckValues("output", node.outputs, schema.outputs(), schema.min_output(),
                                   schema.max_output()));
  using Proto = onnx::AttributeProto;
  constexpr Proto::AttributeType kTypes[std::variant_size_v<Attribute>] = {
      Proto::INT,  Proto::FLOAT,  Proto::STRING,  Proto::TENSOR,
      Proto::INTS, Proto::FLOATS, Proto::STRINGS, Proto::TYPE_PROTO};
  for (const auto& [name, value] : node.attributes) {
    if (name == kUnreadFields) continue;
    const auto formal = schema.attributes().find(name);
    if (formal == schema.attributes().end() || formal->second.type != kTypes[value.index()]) {
      return InvalidModel("opset ", node.opset, " has no such attribute as its '", name, "'");
    }
  }
  for (const auto& [name, formal] : schema.attributes()) {
    if (formal.required && formal.type != Proto::GRAPH && !node.attributes.contains(name)) {
      return InvalidModel("attribute '", name, "' is required");
    }
  }
  // A signature leaves types to the op.
  if (&schema != onnx::OpSchemaRegistry::Schema(node.op, node.opset, node.domain)) {
    return absl::OkStatus();
  }
  std::map<std::string, std::string> chosen;
  ABSL_RETURN_IF_ERROR(CheckTypes(schema.inputs(), inputs, chosen));
  return CheckTypes(schema.outputs(), outputs, chosen);
}

ValueType TypeFromProto(const onnx::TypeProto& proto) {
  ValueType type;
  const onnx::TypeProto* inner = &proto;
  if (inner->has_optional_type()) {
    type.is_optional = true;
    inner = &inner->optional_type().elem_type();
  }
  if (inner->has_sequence_type()) {
    type.kind = Kind::kSequence;
    inner = &inner->sequence_type().elem_type();
  }
  if (inner->has_map_type()) {
    if (type.kind == Kind::kUnknown) type.kind = Kind::kMap;
    type.key_dtype = ElementType(inner->map_type().key_type());
    inner = &inner->map_type().value_type();
  }
  if (!inner->has_tensor_type()) return type;
  if (type.kind == Kind::kUnknown) type.kind = Kind::kTensor;
  type.dtype = ElementType(inner->tensor_type().elem_type());
  if (!inner->tensor_type().has_shape()) return type;
  type.shape.emplace();
  for (const auto& dim : inner->tensor_type().shape().dim()) {
    const bool fixed = dim.has_dim_value() && dim.dim_value() >= 0;
    type.shape->push_back({fixed ? dim.dim_value() : -1, dim.dim_param()});
  }
  return type;
}

}  // namespace clusterjit
