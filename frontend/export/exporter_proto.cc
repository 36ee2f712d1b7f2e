#include "frontend/export/exporter_proto.h"

#include <algorithm>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "frontend/unread_fields.h"

namespace clusterjit {
namespace {

using onnx::AttributeProto;
using Kind = ValueType::Kind;

// Smaller tensors always stay in the model, where shape inference can read them.
constexpr int64_t kLargeTensorBytes = 1024;
// From this version on, an initializer need not be an input.
constexpr int64_t kFirstIrWithConstants = 4;

bool IsLarge(const Tensor& tensor) { return tensor.bytes() >= kLargeTensorBytes; }

// Leaves `proto` empty if the type is not known in full, apart from its shape.
void WriteType(const ValueType& type, onnx::ValueInfoProto& proto) {
  if (type.kind == Kind::kUnknown || type.dtype == DType::kUnknown) return;
  onnx::TypeProto* inner = proto.mutable_type();
  if (type.is_optional) inner = inner->mutable_optional_type()->mutable_elem_type();
  if (type.kind == Kind::kSequence) inner = inner->mutable_sequence_type()->mutable_elem_type();
  if (type.key_dtype != DType::kUnknown) {
    inner->mutable_map_type()->set_key_type(static_cast<int>(type.key_dtype));
    inner = inner->mutable_map_type()->mutable_value_type();
  }
  inner->mutable_tensor_type()->set_elem_type(static_cast<int>(type.dtype));
  if (!type.shape) return;
  onnx::TensorShapeProto& shape = *inner->mutable_tensor_type()->mutable_shape();
  for (const DeclaredDim& dim : *type.shape) {
    auto& added = *shape.add_dim();
    if (dim.extent >= 0) {
      added.set_dim_value(dim.extent);
    } else if (!dim.name.empty()) {
      added.set_dim_param(dim.name);
    }
  }
}

class UniqueNames {
 public:
  void Reserve(const std::string& name) { next_suffix_.try_emplace(name, 1); }

  std::string Take(const std::string& wanted) {
    const std::string stem = wanted.empty() ? "unnamed" : wanted;
    std::string name = stem;
    while (!next_suffix_.try_emplace(name, 1).second) {
      name = absl::StrCat(stem, "_", next_suffix_[stem]++);
    }
    return name;
  }

 private:
  absl::flat_hash_map<std::string, int64_t> next_suffix_;
};

// Names are unique in the whole model, so no body hides a value of the graphs around it.
class ProtoBuilder {
 public:
  ProtoBuilder(TensorSink sink, onnx::GraphProto& main) : sink_(sink), main_(main) {}

  // `main` has the inputs and outputs of the original file.
  ExportSize Run(const Graph& graph) {
    Scope scope{graph, main_, std::vector<std::string>(graph.values.size())};
    absl::flat_hash_set<std::string> inputs;
    for (const ValueId id : graph.inputs) {
      const ValueInfo& input = graph.values[id];
      inputs.insert(scope.names[id] = input.name);
      value_names_.Reserve(input.name);
      if (input.constant.present()) AddInitializer(input.name, input.constant, main_);
    }
    // Old models list their constants among the inputs.
    auto& listed = *main_.mutable_input();
    listed.erase(std::remove_if(listed.begin(), listed.end(),
                                [&](const auto& input) { return !inputs.contains(input.name()); }),
                 listed.end());

    std::vector<std::string> outputs;
    for (const auto& output : main_.output()) {
      outputs.push_back(output.name());
      value_names_.Reserve(output.name());
    }
    AddNodes(scope, outputs, std::move(inputs));
    return size_;
  }

 private:
  struct Scope {
    const Graph& graph;
    onnx::GraphProto& proto;
    std::vector<std::string> names;  // By value, once it has one.
  };

  void AddBody(const Graph& graph, const std::vector<std::string>& captures,
               onnx::GraphProto& proto) {
    proto.set_name(graph.name.empty() ? "body" : graph.name);
    Scope scope{graph, proto, std::vector<std::string>(graph.values.size())};
    const size_t declared = graph.inputs.size() - captures.size();
    for (size_t i = 0; i < graph.inputs.size(); ++i) {
      const ValueId id = graph.inputs[i];
      scope.names[id] =
          i < declared ? value_names_.Take(graph.values[id].name) : captures[i - declared];
      if (i < declared) Declare(scope.names[id], graph.values[id].type, *proto.add_input());
    }
    std::vector<std::string> outputs;
    for (const ValueId id : graph.outputs) {
      outputs.push_back(value_names_.Take(graph.values[id].name));
      Declare(outputs.back(), graph.values[id].type, *proto.add_output());
    }
    AddNodes(scope, outputs, {});
  }

  // `defined` holds the names of `outputs` that need no node.
  void AddNodes(Scope& scope, const std::vector<std::string>& outputs,
                absl::flat_hash_set<std::string> defined) {
    const Graph& graph = scope.graph;
    CHECK(outputs.size() == graph.outputs.size());
    for (size_t i = 0; i < outputs.size(); ++i) {
      const ValueId id = graph.outputs[i];
      const bool is_free = scope.names[id].empty() && !graph.values[id].constant.present();
      if (is_free && defined.insert(outputs[i]).second) scope.names[id] = outputs[i];
    }
    for (const Node& node : graph.nodes) AddNode(scope, node);
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!defined.insert(outputs[i]).second) continue;
      const std::string source = NameOf(scope, graph.outputs[i]);
      onnx::NodeProto& identity = *scope.proto.add_node();
      identity.set_op_type("Identity");
      identity.set_name(node_names_.Take(outputs[i] + "/Identity"));
      identity.add_input(source);
      identity.add_output(outputs[i]);
      ++size_.nodes;
      ++size_.identities;
    }
  }

  void AddNode(Scope& scope, const Node& node) {
    onnx::NodeProto& proto = *scope.proto.add_node();
    ++size_.nodes;
    if (const auto unread = node.attributes.find(kUnreadFields); unread != node.attributes.end()) {
      CHECK(proto.ParseFromString(std::get<std::string>(unread->second)));
    }
    proto.set_op_type(node.op);
    if (!node.domain.empty()) proto.set_domain(node.domain);
    proto.set_name(node_names_.Take(node.name));
    for (const ValueId id : node.inputs) proto.add_input(NameOf(scope, id));
    for (const ValueId id : node.outputs) {
      if (id != kNoValue && scope.names[id].empty()) {
        const ValueInfo& value = scope.graph.values[id];
        scope.names[id] = value_names_.Take(value.name);
        // An element type alone is worth declaring only where no schema gives it.
        if (value.type.dtype != DType::kUnknown && (value.type.shape || !node.domain.empty())) {
          Declare(scope.names[id], value.type, *scope.proto.add_value_info());
        }
      }
      proto.add_output(NameOf(scope, id));
    }
    for (const auto& [name, value] : node.attributes) {
      // A type is among the unread fields, in full.
      if (name == kUnreadFields || std::holds_alternative<ValueType>(value)) continue;
      AttributeProto& attribute = *proto.add_attribute();
      attribute.set_name(name);
      std::visit([&](const auto& x) { Set(x, attribute); }, value);
    }
    std::vector<std::string> captures;
    for (const ValueId id : node.captures) captures.push_back(NameOf(scope, id));
    for (const Body& body : node.bodies) {
      AttributeProto& attribute = *proto.add_attribute();
      attribute.set_name(body.attribute);
      attribute.set_type(AttributeProto::GRAPH);
      AddBody(*body.graph, captures, *attribute.mutable_g());
    }
  }

  // A constant becomes an initializer at its first use: a small one in each graph that uses it,
  // and a large one once, in the main graph.
  std::string NameOf(Scope& scope, ValueId id) {
    if (id == kNoValue) return "";
    std::string& name = scope.names[id];
    if (!name.empty()) return name;
    const ValueInfo& value = scope.graph.values[id];
    const Tensor& tensor = value.constant;
    CHECK(tensor.present()) << "nothing produces '" << value.name << "'";
    if (!IsLarge(tensor)) {
      AddInitializer(name = value_names_.Take(value.name), tensor, scope.proto);
      return name;
    }
    std::string& shared = weights_[{tensor.data(), tensor.dtype(), tensor.shape()}];
    if (shared.empty()) AddInitializer(shared = value_names_.Take(value.name), tensor, main_);
    return name = shared;
  }

  static void Declare(const std::string& name, const ValueType& type, onnx::ValueInfoProto& proto) {
    proto.set_name(name);
    WriteType(type, proto);
  }

  void AddInitializer(const std::string& name, const Tensor& tensor, onnx::GraphProto& graph) {
    onnx::TensorProto& proto = *graph.add_initializer();
    WriteTensor(tensor, proto);
    proto.set_name(name);
  }

  void WriteTensor(const Tensor& tensor, onnx::TensorProto& proto) {
    if (IsLarge(tensor) && !IsPacked(tensor.dtype())) {
      proto.set_data_type(static_cast<int>(tensor.dtype()));
      proto.mutable_dims()->Assign(tensor.shape().begin(), tensor.shape().end());
      sink_({{tensor.data<char>(), static_cast<size_t>(tensor.bytes())}, tensor.owner()}, proto);
      return;
    }
    CHECK(proto.ParseFromString(SerializeTensorProto(tensor, "")));
    if (std::ssize(proto.raw_data()) < kLargeTensorBytes) return;
    const std::shared_ptr<const std::string> packed(proto.release_raw_data());
    sink_({*packed, packed}, proto);
  }

  static void Set(int64_t value, AttributeProto& proto) {
    proto.set_type(AttributeProto::INT);
    proto.set_i(value);
  }
  static void Set(float value, AttributeProto& proto) {
    proto.set_type(AttributeProto::FLOAT);
    proto.set_f(value);
  }
  static void Set(const std::string& value, AttributeProto& proto) {
    proto.set_type(AttributeProto::STRING);
    proto.set_s(value);
  }
  static void Set(const std::vector<int64_t>& values, AttributeProto& proto) {
    proto.set_type(AttributeProto::INTS);
    proto.mutable_ints()->Assign(values.begin(), values.end());
  }
  static void Set(const std::vector<float>& values, AttributeProto& proto) {
    proto.set_type(AttributeProto::FLOATS);
    proto.mutable_floats()->Assign(values.begin(), values.end());
  }
  static void Set(const std::vector<std::string>& values, AttributeProto& proto) {
    proto.set_type(AttributeProto::STRINGS);
    proto.mutable_strings()->Assign(values.begin(), values.end());
  }
  static void Set(const ValueType&, AttributeProto&) {}
  void Set(const Tensor& value, AttributeProto& proto) {
    proto.set_type(AttributeProto::TENSOR);
    WriteTensor(value, *proto.mutable_t());
  }

  TensorSink sink_;
  onnx::GraphProto& main_;
  UniqueNames value_names_;
  UniqueNames node_names_;
  absl::flat_hash_map<std::tuple<const void*, DType, Extents>, std::string> weights_;
  ExportSize size_;
};

// Annotations name tensors, and those may be gone.
void DropStaleAnnotations(onnx::GraphProto& graph) {
  if (graph.quantization_annotation().empty()) return;
  absl::flat_hash_set<std::string_view> names;
  for (const auto& input : graph.input()) names.insert(input.name());
  for (const auto& tensor : graph.initializer()) names.insert(tensor.name());
  for (const auto& node : graph.node()) names.insert(node.output().begin(), node.output().end());
  const auto is_stale = [&](const onnx::TensorAnnotation& annotation) {
    return !names.contains(annotation.tensor_name()) ||
           std::ranges::any_of(annotation.quant_parameter_tensor_names(),
                               [&](const auto& entry) { return !names.contains(entry.value()); });
  };
  auto& annotations = *graph.mutable_quantization_annotation();
  annotations.erase(std::remove_if(annotations.begin(), annotations.end(), is_stale),
                    annotations.end());
}

}  // namespace

ExportSize BuildModelProto(const ExportableModel& model, TensorSink sink, onnx::ModelProto& proto) {
  CHECK(proto.ParseFromString(model.envelope));
  proto.set_ir_version(std::max(model.ir_version, kFirstIrWithConstants));
  const ExportSize size = ProtoBuilder(sink, *proto.mutable_graph()).Run(model.graph);
  DropStaleAnnotations(*proto.mutable_graph());
  for (const auto& [domain, version] : model.opsets) {
    onnx::OperatorSetIdProto& opset = *proto.add_opset_import();
    opset.set_domain(domain);
    opset.set_version(version);
  }
  return size;
}

void ReferToExternalData(const std::string& location, int64_t offset, size_t length,
                         onnx::TensorProto& proto) {
  proto.set_data_location(onnx::TensorProto::EXTERNAL);
  const auto add = [&](const char* key, const std::string& value) {
    onnx::StringStringEntryProto& entry = *proto.add_external_data();
    entry.set_key(key);
    entry.set_value(value);
  };
  add("location", location);
  add("offset", absl::StrCat(offset));
  add("length", absl::StrCat(length));
}

}  // namespace clusterjit
