#include "frontend/loading/importer.h"

#include <algorithm>
#include <limits>
#include <tuple>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/status_macros.h"
#include "frontend/errors.h"
#include "frontend/loading/limits.h"
#include "frontend/loading/node_order.h"
#include "frontend/loading/scope.h"
#include "frontend/schemas.h"
#include "frontend/unread_fields.h"
#include "ir/graph_utilities/value_types.h"
#include "onnx/onnx_pb.h"

namespace clusterjit {
namespace {

using onnx::AttributeProto;

constexpr int64_t kFirstIrWithOpsets = 3;
constexpr int64_t kFirstIrWithDefaults = 4;

std::string CanonicalDomain(const std::string& domain) { return domain == "ai.onnx" ? "" : domain; }

template <typename Proto>
void ReadOpsets(const Proto& proto, std::map<std::string, int>& opsets) {
  for (const auto& opset : proto.opset_import()) {
    opsets[CanonicalDomain(opset.domain())] =
        static_cast<int>(std::clamp<int64_t>(opset.version(), 0, std::numeric_limits<int>::max()));
  }
}

int64_t CountNodes(const onnx::GraphProto& graph) {
  int64_t count = graph.node_size();
  for (const onnx::NodeProto& node : graph.node()) {
    for (const AttributeProto& attribute : node.attribute()) count += CountNodes(attribute.g());
  }
  return count;
}

using Names = absl::flat_hash_set<std::string_view>;

void AddUsedNames(const onnx::GraphProto& graph, Names& names) {
  for (const auto* values : {&graph.input(), &graph.output()}) {
    for (const onnx::ValueInfoProto& value : *values) names.insert(value.name());
  }
  for (const onnx::NodeProto& node : graph.node()) {
    names.insert(node.input().begin(), node.input().end());
    for (const AttributeProto& attribute : node.attribute()) AddUsedNames(attribute.g(), names);
  }
}

// Resolves references to the attributes of the enclosing function.
absl::StatusOr<BoundAttributes> BindAttributes(const onnx::NodeProto& node, const Scope& scope) {
  BoundAttributes attributes;
  for (const AttributeProto& attribute : node.attribute()) {
    if (attribute.name().starts_with("__")) continue;  // Private to the tool that wrote the model.
    BoundAttribute bound{&attribute, &scope};
    if (!attribute.ref_attr_name().empty()) {
      const auto argument = scope.arguments.find(attribute.ref_attr_name());
      if (argument == scope.arguments.end()) continue;
      bound = argument->second;
    }
    if (!attributes.emplace(attribute.name(), bound).second) {
      return InvalidModel("attribute '", attribute.name(), "' is given more than once");
    }
  }
  return attributes;
}

std::vector<ValueType> InputTypes(const Node& node, const Graph& graph) {
  std::vector<ValueType> types;
  types.reserve(node.inputs.size());
  for (const ValueId id : node.inputs) {
    types.push_back(id == kNoValue ? ValueType() : graph.values[id].type);
  }
  return types;
}

// The value of a Constant node, whichever attribute holds it.
struct AsTensor {
  Tensor operator()(const Tensor& tensor) const { return tensor; }
  Tensor operator()(const ValueType&) const { return {}; }
  template <typename T>
  Tensor operator()(const std::vector<T>& list) const {
    return Tensor::Of({static_cast<int64_t>(list.size())}, list);
  }
  template <typename T>
  Tensor operator()(const T& scalar) const {
    return Tensor::Of<T>({}, {scalar});
  }
};

// Whether the attribute can be copied to another model as it is.
bool IsSelfContained(const AttributeProto& attribute) {
  const auto is_inline = [](const onnx::TensorProto& t) { return t.external_data().empty(); };
  const auto has_inline_parts = [&](const onnx::SparseTensorProto& t) {
    return is_inline(t.values()) && is_inline(t.indices());
  };
  return attribute.graphs().empty() && is_inline(attribute.t()) &&
         has_inline_parts(attribute.sparse_tensor()) &&
         std::ranges::all_of(attribute.tensors(), is_inline) &&
         std::ranges::all_of(attribute.sparse_tensors(), has_inline_parts);
}

absl::Status KeepUnreadFields(const onnx::NodeProto& proto, const AttributeProtos& attributes,
                              Node& node) {
  onnx::NodeProto unread;
  if (!proto.doc_string().empty()) unread.set_doc_string(proto.doc_string());
  if (!proto.overload().empty()) unread.set_overload(proto.overload());
  *unread.mutable_metadata_props() = proto.metadata_props();
  for (const auto& [name, attribute] : attributes) {
    const AttributeProto::AttributeType type = attribute->type();
    if (type == AttributeProto::SPARSE_TENSOR) node.attributes.erase(name);
    if (type == AttributeProto::GRAPH ||
        (type != AttributeProto::TYPE_PROTO && node.attributes.contains(name))) {
      continue;
    }
    if (!IsSelfContained(*attribute)) {
      return absl::UnimplementedError(absl::StrCat("attribute '", name, "' cannot be exported"));
    }
    (*unread.add_attribute() = *attribute).set_name(name);
  }
  if (unread.ByteSizeLong() > 0) node.attributes[kUnreadFields] = unread.SerializeAsString();
  return absl::OkStatus();
}

class Importer {
 public:
  Importer(const onnx::ModelProto& model, const OpTable& table, TensorReader& tensors,
           std::vector<SourceNode>& source_nodes, std::vector<FileNode>& file_nodes,
           ImportPurpose purpose)
      : model_(model),
        table_(table),
        tensors_(tensors),
        source_nodes_(source_nodes),
        file_nodes_(file_nodes),
        for_export_(purpose == ImportPurpose::kExport) {
    for (int i = 0; i < model.graph().node_size(); ++i) positions_[&model.graph().node(i)] = i;
    for (const onnx::FunctionProto& function : model.functions()) {
      functions_[{CanonicalDomain(function.domain()), function.name(), function.overload()}] =
          &function;
    }
  }

  absl::Status AddGraph(const onnx::GraphProto& proto, Scope& scope) {
    Graph& graph = scope.target.graph;
    graph.name = proto.name();
    for (const auto* infos : {&proto.input(), &proto.output(), &proto.value_info()}) {
      for (const auto& info : *infos) {
        const int rank = info.type().tensor_type().shape().dim_size();
        ABSL_RETURN_IF_ERROR(Within(limits::kRank.Check(rank), "value '", info.name(), "'"));
        scope.declared_types.try_emplace(info.name(), TypeFromProto(info.type()));
      }
    }
    ABSL_RETURN_IF_ERROR(AddInitializers(proto, scope));
    for (const auto& input : proto.input()) ABSL_RETURN_IF_ERROR(AddInput(input, scope));
    ABSL_RETURN_IF_ERROR(AddNodes(proto.node(), scope));
    for (const auto& output : proto.output()) {
      const absl::StatusOr<ValueId> id = scope.Find(output.name());
      ABSL_RETURN_IF_ERROR(Within(id.status(), "the graph's output"));
      if (*id == kNoValue) return InvalidModel("the graph's output '", output.name(), "' is empty");
      graph.outputs.push_back(*id);
    }
    return absl::OkStatus();
  }

 private:
  // As in ONNX Runtime, the last of one name counts, and one that nothing uses may be unreadable.
  absl::Status AddInitializers(const onnx::GraphProto& graph, Scope& scope) {
    const auto add = [&](const std::string& name, absl::StatusOr<Tensor> tensor) -> absl::Status {
      ABSL_RETURN_IF_ERROR(Within(tensor.status(), "initializer '", name, "'"));
      return scope.Define(name, scope.target.AddConstant(scope.prefix + name, *std::move(tensor)));
    };
    std::optional<Names> used;
    absl::flat_hash_map<std::string_view, const onnx::TensorProto*> last;
    for (const auto& proto : graph.initializer()) last[proto.name()] = &proto;
    for (const auto& proto : graph.initializer()) {
      if (last[proto.name()] != &proto) continue;
      absl::StatusOr<Tensor> tensor = tensors_.Read(proto);
      if (!tensor.ok() && !used) AddUsedNames(graph, used.emplace());
      if (tensor.ok() || used->contains(proto.name()))
        ABSL_RETURN_IF_ERROR(add(proto.name(), std::move(tensor)));
    }
    for (const auto& sparse : graph.sparse_initializer()) {
      ABSL_RETURN_IF_ERROR(add(sparse.values().name(), tensors_.Read(sparse)));
    }
    return absl::OkStatus();
  }

  absl::Status AddInput(const onnx::ValueInfoProto& input, Scope& scope) {
    const std::string& name = input.name();
    OpenGraph& target = scope.target;
    if (name.empty()) return InvalidModel("an input of the graph has no name");
    const ValueType& type = scope.declared_types[name];
    if (target.outer == nullptr &&
        (input.type().has_sparse_tensor_type() ||
         (type.dtype == DType::kUnknown && input.type().tensor_type().elem_type() != 0))) {
      return InvalidModel("input '", name, "' has a type that is not supported");
    }
    const auto initializer = scope.values.find(name);
    if (initializer == scope.values.end() || !target.constants.contains(initializer->second)) {
      target.graph.inputs.push_back(scope.AddValue(name));
      return scope.Define(name, target.graph.inputs.back());
    }
    if (model_.ir_version() < kFirstIrWithDefaults) return absl::OkStatus();
    target.constants.erase(initializer->second);
    target.graph.inputs.push_back(initializer->second);
    ValueInfo& value = target.graph.values[initializer->second];
    if (!Fits(value.constant, type)) {
      return InvalidModel("the default of input '", name, "', ", value.constant.TypeString(),
                          ", does not have the input's type and shape");
    }
    value.type = type;
    FillIn(value.type, {.kind = ValueType::Kind::kTensor, .dtype = value.constant.dtype()});
    if (target.outer != nullptr) value.constant = {};  // A body is always given its inputs.
    return absl::OkStatus();
  }

  static bool Fits(const Tensor& tensor, const ValueType& type) {
    if (type.dtype != DType::kUnknown && type.dtype != tensor.dtype()) return false;
    return !type.shape ||
           std::ranges::equal(*type.shape, tensor.shape(), [](const DeclaredDim& dim, int64_t n) {
             return dim.extent < 0 || dim.extent == n;
           });
  }

  absl::Status AddNodes(const NodeProtos& nodes, Scope& scope) {
    ABSL_RETURN_IF_ERROR(limits::kNesting.Check(++nesting_));
    ABSL_ASSIGN_OR_RETURN(const std::vector<const onnx::NodeProto*> order, SortNodes(nodes));
    for (const onnx::NodeProto* proto : order) {
      ABSL_RETURN_IF_ERROR(limits::kNodes.Check(nodes_seen_ + 1));
      if (!calls_.empty()) {
        expanded_bytes_ += proto->ByteSizeLong() + scope.prefix.size() * (proto->output_size() + 1);
        ABSL_RETURN_IF_ERROR(limits::kExpandedBytes.Check(expanded_bytes_));
      }
      const std::string name =
          proto->name().empty() ? absl::StrCat(proto->op_type(), "_", nodes_seen_) : proto->name();
      ++nodes_seen_;
      source_nodes_.push_back({scope.prefix + name, proto->op_type(),
                               CanonicalDomain(proto->domain()), proto->doc_string()});
      const size_t first = scope.target.graph.nodes.size();
      ABSL_RETURN_IF_ERROR(
          Within(AddNode(*proto, name, scope), "node '", name, "' (", proto->op_type(), ")"));
      if (nesting_ == 1) ABSL_RETURN_IF_ERROR(RecordFileNode(*proto, name, first, scope));
    }
    --nesting_;
    return absl::OkStatus();
  }

  // `proto` has become the main graph's nodes from `first` on.
  absl::Status RecordFileNode(const onnx::NodeProto& proto, const std::string& name, size_t first,
                              Scope& scope) {
    const std::vector<Node>& nodes = scope.target.graph.nodes;
    FileNode& recorded =
        file_nodes_.emplace_back(positions_.at(&proto), static_cast<int>(nodes.size() - first));
    if (recorded.node_count == 1 && nodes.back().name == name) return absl::OkStatus();
    Node node{.op = proto.op_type(), .domain = CanonicalDomain(proto.domain()), .name = name};
    for (const std::string& input : proto.input()) {
      ABSL_ASSIGN_OR_RETURN(node.inputs.emplace_back(), scope.Find(input));
    }
    for (const std::string& output : proto.output()) {
      ABSL_ASSIGN_OR_RETURN(node.outputs.emplace_back(), scope.Find(output));
    }
    recorded.replaced = std::move(node);
    return absl::OkStatus();
  }

  absl::Status AddNode(const onnx::NodeProto& proto, const std::string& name, Scope& scope) {
    if (proto.op_type().empty()) return InvalidModel("it has no op type");
    Node node{.op = proto.op_type(),
              .domain = CanonicalDomain(proto.domain()),
              .name = scope.prefix + name};
    if (const auto opset = scope.opsets.find(node.domain); opset != scope.opsets.end()) {
      node.opset = opset->second;
    } else {
      // Exporters forget the import, and ONNX Runtime then takes the newest.
      node.opset = node.domain == kMicrosoftDomain ? 1 : NewestKnownOpset(node.domain).value_or(0);
    }
    for (const std::string& input : proto.input()) {
      ABSL_ASSIGN_OR_RETURN(node.inputs.emplace_back(), scope.Find(input));
    }
    // Until the node is known to stay, only whether an output is present matters.
    for (const std::string& output : proto.output()) {
      node.outputs.push_back(output.empty() ? kNoValue : 0);
    }
    ABSL_ASSIGN_OR_RETURN(BoundAttributes attributes, BindAttributes(proto, scope));

    const OpDefinition* definition = table_.Find(node);
    const bool in_table =
        definition != nullptr && (!for_export_ || IsStandardOp(node.domain, node.op));
    const auto local = functions_.find({node.domain, node.op, proto.overload()});
    if (local != functions_.end() && (!in_table || MayBeRedefined(*definition))) {
      ABSL_RETURN_IF_ERROR(limits::kNodes.Check(nodes_seen_ + CountExpanded(*local->second, 0)));
      return Inline(*local->second, proto, node, std::move(attributes), nullptr, scope);
    }
    AttributeProtos protos;
    for (const auto& [key, attribute] : attributes) protos[key] = attribute.proto;
    ABSL_RETURN_IF_ERROR(CheckAgainstSchema(node, definition, protos));
    if (node.op == "Constant" && node.domain.empty()) {
      source_nodes_.back().fate = SourceNode::Fate::kConstant;
      source_nodes_.back().constant = scope.prefix + proto.output(0);
      return AddConstant(proto.output(0), protos, scope);
    }
    const std::vector<ValueType> input_types = InputTypes(node, scope.target.graph);
    if (onnx::FunctionProto function;
        !in_table && !for_export_ && BuildStandardFunction(node, protos, input_types, function)) {
      // The body may hold a copy of a graph attribute, which uses the caller's names.
      return Inline(function, proto, node, std::move(attributes), &scope, scope);
    }

    ABSL_RETURN_IF_ERROR(AddAttributes(attributes, scope.target, node));
    if (for_export_) ABSL_RETURN_IF_ERROR(KeepUnreadFields(proto, protos, node));
    const std::vector<ValueType> output_types = TypesFromSchema(node, definition, input_types);
    for (int i = 0; i < proto.output_size(); ++i) {
      const ValueId id = node.outputs[i] = scope.AddValue(proto.output(i));
      if (id != kNoValue) FillIn(scope.target.graph.values[id].type, output_types[i]);
      ABSL_RETURN_IF_ERROR(scope.Define(proto.output(i), id));
    }
    scope.target.graph.nodes.push_back(std::move(node));
    return absl::OkStatus();
  }

  // A lower bound, so that a refusal need not wait for the expansion.
  int64_t CountExpanded(const onnx::FunctionProto& function, int depth) {
    if (depth > limits::kNesting.most) return 0;
    const auto [known, is_new] = expanded_nodes_.try_emplace(&function, 0);
    if (!is_new) return known->second;
    int64_t count = function.node_size();
    for (const onnx::NodeProto& node : function.node()) {
      const std::string domain = CanonicalDomain(node.domain());
      const auto callee = functions_.find({domain, node.op_type(), node.overload()});
      if (callee != functions_.end()) count += CountExpanded(*callee->second, depth + 1);
    }
    return expanded_nodes_[&function] = std::min(count, limits::kNodes.most + 1);
  }

  absl::Status AddConstant(const std::string& name, const AttributeProtos& protos, Scope& scope) {
    if (protos.size() != 1) return InvalidModel("it needs exactly one attribute");
    ABSL_ASSIGN_OR_RETURN(const Attribute value, ReadAttribute(*protos.begin()->second));
    return scope.Define(
        name, scope.target.AddConstant(scope.prefix + name, std::visit(AsTensor(), value)));
  }

  absl::Status AddAttributes(const BoundAttributes& attributes, OpenGraph& target, Node& node) {
    std::map<std::string, OpenGraph> bodies;
    for (const auto& [name, attribute] : attributes) {
      if (attribute.proto->type() == AttributeProto::GRAPH) {
        const Scope& outer = *attribute.scope;
        Scope scope{bodies[name] = {&target}, &outer, outer.opsets, outer.arguments, outer.prefix};
        ABSL_RETURN_IF_ERROR(limits::kSubgraphDepth.Check(++subgraph_depth_));
        ABSL_RETURN_IF_ERROR(Within(AddGraph(attribute.proto->g(), scope), name));
        --subgraph_depth_;
        continue;
      }
      absl::StatusOr<Attribute> value = ReadAttribute(*attribute.proto);
      // The attributes of an unknown op may be of any type, and the op is refused as a whole.
      if (!value.ok() && table_.Find(node) == nullptr) continue;
      ABSL_RETURN_IF_ERROR(Within(value.status(), "attribute '", name, "'"));
      node.attributes.emplace(name, *std::move(value));
    }
    CloseBodies(bodies, node);
    return absl::OkStatus();
  }

  absl::StatusOr<Attribute> ReadAttribute(const AttributeProto& proto) {
    switch (proto.type()) {
      case AttributeProto::INT:
        return Attribute(proto.i());
      case AttributeProto::FLOAT:
        return Attribute(proto.f());
      case AttributeProto::STRING:
        return Attribute(proto.s());
      case AttributeProto::INTS:
        return Attribute(std::vector<int64_t>(proto.ints().begin(), proto.ints().end()));
      case AttributeProto::FLOATS:
        return Attribute(std::vector<float>(proto.floats().begin(), proto.floats().end()));
      case AttributeProto::STRINGS:
        return Attribute(std::vector<std::string>(proto.strings().begin(), proto.strings().end()));
      case AttributeProto::TYPE_PROTO:
        return Attribute(TypeFromProto(proto.tp()));
      case AttributeProto::TENSOR:
      case AttributeProto::SPARSE_TENSOR: {
        ABSL_ASSIGN_OR_RETURN(Tensor tensor, proto.type() == AttributeProto::TENSOR
                                                 ? tensors_.Read(proto.t())
                                                 : tensors_.Read(proto.sparse_tensor()));
        return Attribute(std::move(tensor));
      }
      default:
        return InvalidModel("its type is not supported");
    }
  }

  absl::Status Inline(const onnx::FunctionProto& function, const onnx::NodeProto& proto,
                      const Node& call, BoundAttributes arguments, const Scope* outer,
                      Scope& caller) {
    if (std::ranges::count(calls_, &function) > 0) {
      return InvalidModel("function '", function.name(), "' calls itself");
    }
    if (proto.input_size() > function.input_size() ||
        proto.output_size() > function.output_size()) {
      return InvalidModel("it has more inputs or outputs than function '", function.name(), "'");
    }
    source_nodes_.back().fate = SourceNode::Fate::kInlined;
    std::map<std::string, int> opsets = caller.opsets;
    ReadOpsets(function, opsets);
    Scope scope{caller.target, outer, opsets, arguments, call.name + "/"};
    for (const AttributeProto& fallback : function.attribute_proto()) {
      arguments.try_emplace(fallback.name(), BoundAttribute{&fallback, &scope});
    }
    for (const auto& info : function.value_info()) {
      scope.declared_types.try_emplace(info.name(), TypeFromProto(info.type()));
    }
    for (int i = 0; i < function.input_size(); ++i) {
      const ValueId id = i < proto.input_size() ? call.inputs[i] : kNoValue;
      ABSL_RETURN_IF_ERROR(scope.Define(function.input(i), id));
    }
    Graph& graph = caller.target.graph;
    const ValueId first_inner = static_cast<ValueId>(graph.values.size());
    calls_.push_back(&function);
    ABSL_RETURN_IF_ERROR(AddNodes(function.node(), scope));
    calls_.pop_back();

    absl::flat_hash_set<ValueId> renamed;
    for (int i = 0; i < proto.output_size(); ++i) {
      const std::string& name = proto.output(i);
      if (name.empty()) continue;
      ABSL_ASSIGN_OR_RETURN(ValueId id, scope.Find(function.output(i)));
      if (id == kNoValue) return InvalidModel("its output '", name, "' is an omitted input");
      if (id < first_inner || !renamed.insert(id).second) {
        // The value has another name already.
        const ValueId copy = caller.target.Add({.type = graph.values[id].type});
        graph.nodes.push_back({.op = "Identity",
                               .opset = std::max(opsets[""], 1),
                               .name = scope.prefix + name,
                               .inputs = {id},
                               .outputs = {copy}});
        id = copy;
      }
      graph.values[id].name = caller.prefix + name;
      if (const auto type = caller.declared_types.find(name); type != caller.declared_types.end()) {
        FillIn(graph.values[id].type, type->second);
      }
      ABSL_RETURN_IF_ERROR(caller.Define(name, id));
    }
    return absl::OkStatus();
  }

  const onnx::ModelProto& model_;
  const OpTable& table_;
  TensorReader& tensors_;
  std::vector<SourceNode>& source_nodes_;  // The last is the node being added.
  std::vector<FileNode>& file_nodes_;
  const bool for_export_;
  absl::flat_hash_map<const onnx::NodeProto*, int> positions_;  // In the main graph.
  // By domain, name and overload.
  std::map<std::tuple<std::string, std::string, std::string>, const onnx::FunctionProto*>
      functions_;
  std::vector<const onnx::FunctionProto*> calls_;
  int nesting_ = 0;
  int64_t nodes_seen_ = 0;
  int subgraph_depth_ = 0;
  int64_t expanded_bytes_ = 0;
  absl::flat_hash_map<const onnx::FunctionProto*, int64_t> expanded_nodes_;
};

}  // namespace

absl::Status ImportGraph(const onnx::ModelProto& proto, const OpTable& table, TensorReader& tensors,
                         Model& model, ImportPurpose purpose) {
  ReadOpsets(proto, model.opsets);
  if (model.opsets.empty()) {
    // The opsets follow the graph in a file, so one that was cut between them looks like this.
    if (proto.ir_version() >= kFirstIrWithOpsets) {
      return InvalidModel("it imports no opset; the file may be truncated");
    }
    model.opsets[""] = 1;
  }
  model.file_node_count = CountNodes(proto.graph());
  ABSL_RETURN_IF_ERROR(limits::kNodes.Check(model.file_node_count));
  OpenGraph top;
  const BoundAttributes no_arguments;
  Scope scope{top, nullptr, model.opsets, no_arguments};
  ABSL_RETURN_IF_ERROR(
      Importer(proto, table, tensors, model.source_nodes, model.file_nodes, purpose)
          .AddGraph(proto.graph(), scope));
  model.graph = std::move(top.graph);
  return absl::OkStatus();
}

}  // namespace clusterjit
