#include "hosts/ort/graph_reader.h"

#include <algorithm>
#include <map>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "frontend/ops/op_table.h"
#include "frontend/schemas.h"
#include "ir/graph_utilities/value_types.h"

namespace clusterjit::ort {
namespace {

// kUnknown unless both sides store the type alike. After the 8-bit floats come those that ONNX
// Runtime packs several to a byte, and from there on its numbers are not ONNX's.
DType SharedElementType(ONNXTensorElementDataType number) {
  if (number > ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT8E5M2FNUZ ||
      number == ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING) {
    return DType::kUnknown;
  }
  return DTypeFromOnnx(number).value_or(DType::kUnknown);
}

// Of unknown kind unless it is a tensor that both sides store alike.
ValueType ReadType(Ort::ConstValueInfo value) {
  const OrtTypeInfo* found = nullptr;
  if (!Ort::Status(Ort::GetApi().GetValueInfoTypeInfo(value, &found)).IsOK()) return {};
  const Ort::ConstTypeInfo info(found);
  if (found == nullptr || info.GetONNXType() != ONNX_TYPE_TENSOR) return {};
  const Ort::ConstTensorTypeAndShapeInfo tensor = info.GetTensorTypeAndShapeInfo();
  ValueType type{.kind = ValueType::Kind::kTensor,
                 .dtype = SharedElementType(tensor.GetElementType())};
  if (type.dtype == DType::kUnknown) return {};
  if (!tensor.HasShape()) return type;
  const std::vector<int64_t> extents = tensor.GetShape();
  const std::vector<const char*> names = tensor.GetSymbolicDimensions();
  type.shape.emplace();
  for (size_t axis = 0; axis < extents.size(); ++axis) {
    const bool is_named = extents[axis] < 0 && names[axis] != nullptr;
    type.shape->push_back({std::max<int64_t>(extents[axis], -1), is_named ? names[axis] : ""});
  }
  return type;
}

template <typename T>
std::optional<Attribute> ReadOne(Ort::ConstOpAttr attribute) {
  T value;
  if (!attribute.GetValue(value).IsOK()) return std::nullopt;
  return value;
}

template <typename T>
std::optional<Attribute> ReadList(Ort::ConstOpAttr attribute) {
  std::vector<T> values;
  if (!attribute.GetValueArray(values).IsOK()) return std::nullopt;
  return values;
}

std::optional<Attribute> ReadTensor(Ort::ConstOpAttr attribute) {
  Ort::Value value;
  if (!attribute.GetTensorAttributeAsOrtValue(value).IsOK()) return std::nullopt;
  const Tensor borrowed = BorrowTensor(value.GetConst());
  if (!borrowed.present()) return std::nullopt;
  absl::StatusOr<Tensor> copy = borrowed.Clone();
  return copy.ok() ? std::optional<Attribute>(*std::move(copy)) : std::nullopt;
}

std::optional<Attribute> ReadAttribute(Ort::ConstOpAttr attribute) {
  OrtOpAttrType type = ORT_OP_ATTR_UNDEFINED;
  if (!Ort::Status(Ort::GetApi().OpAttr_GetType(attribute, &type)).IsOK()) return std::nullopt;
  switch (type) {
    case ORT_OP_ATTR_INT:
      return ReadOne<int64_t>(attribute);
    case ORT_OP_ATTR_FLOAT:
      return ReadOne<float>(attribute);
    case ORT_OP_ATTR_STRING:
      return ReadOne<std::string>(attribute);
    case ORT_OP_ATTR_INTS:
      return ReadList<int64_t>(attribute);
    case ORT_OP_ATTR_FLOATS:
      return ReadList<float>(attribute);
    case ORT_OP_ATTR_STRINGS:
      return ReadList<std::string>(attribute);
    case ORT_OP_ATTR_TENSOR:
      return ReadTensor(attribute);
    default:
      return std::nullopt;
  }
}

// The ops of ONNX Runtime's quantisers that are faster here, or that join those that are, and on
// which the two agree.
bool IsFasterHere(const Node& node) {
  constexpr std::string_view kOps[] = {"DequantizeLinear",
                                       "DynamicQuantizeMatMul",
                                       "GatherBlockQuantized",
                                       "MatMulNBits",
                                       "QGemm",
                                       "QLinearAdd",
                                       "QLinearAveragePool",
                                       "QLinearConcat",
                                       "QLinearGlobalAveragePool",
                                       "QLinearLeakyRelu",
                                       "QLinearMul",
                                       "QLinearSigmoid",
                                       "QuantizeLinear"};
  const bool has_groups =
      node.op == "MatMulNBits" && node.inputs.size() > 4 && node.inputs[4] != kNoValue;
  return node.domain == kMicrosoftDomain && std::ranges::count(kOps, node.op) > 0 && !has_groups;
}

class Reader {
 public:
  explicit Reader(Ort::ConstGraph source) : source_(source) {
    graph_.name = source.GetName();
    for (const auto& [domain, version] : source.GetOperatorSets()) {
      opsets_[domain == "ai.onnx" ? "" : domain] = static_cast<int>(version);
    }
  }

  void AddInput(Ort::ConstValueInfo value) { graph_.inputs.push_back(Define(value)); }

  OfferedGraph Finish(const std::vector<Ort::ConstValueInfo>& outputs) {
    for (const Ort::ConstNode& node : source_.GetNodes()) AddNode(node);
    for (const Ort::ConstValueInfo& output : outputs) graph_.outputs.push_back(Use(output));
    return std::move(offered_);
  }

 private:
  ValueId Define(Ort::ConstValueInfo value) {
    if (value == nullptr) return kNoValue;
    graph_.values.push_back({value.GetName(), ReadType(value)});
    return ids_[graph_.values.back().name] = static_cast<ValueId>(graph_.values.size()) - 1;
  }

  ValueId Use(Ort::ConstValueInfo value) {
    if (value == nullptr) return kNoValue;
    if (const auto found = ids_.find(value.GetName()); found != ids_.end()) return found->second;
    const ValueId id = Define(value);
    ValueInfo& info = graph_.values[id];
    if (Ort::ConstValue elements; value.IsConstantInitializer() &&
                                  value.GetInitializer(elements).IsOK() && elements != nullptr) {
      info.constant = BorrowTensor(elements);
    }
    if (info.constant.present()) {
      info.type = ValueTypeOf(info.constant);
    } else {
      graph_.inputs.push_back(id);
    }
    return id;
  }

  void AddNode(Ort::ConstNode source) {
    Node node{
        .op = source.GetOperatorType(), .domain = source.GetDomain(), .name = source.GetName()};
    if (node.domain == "ai.onnx") node.domain.clear();
    if (node.name.empty()) node.name = absl::StrCat(node.op, "_", source.GetId());
    node.opset = std::max(opsets_[node.domain], source.GetSinceVersion());
    for (const auto& input : source.GetInputs()) node.inputs.push_back(Use(input));
    for (const auto& input : source.GetImplicitInputs()) node.inputs.push_back(Use(input));
    for (const auto& output : source.GetOutputs()) node.outputs.push_back(Define(output));
    const OpDefinition* definition = OpTable::Builtin().Find(node);
    offered_.obstacles.push_back(definition != nullptr ? Complete(source, *definition, node) : "");
    offered_.sources.push_back(source);
    graph_.nodes.push_back(std::move(node));
  }

  // Reads the attributes of a node whose op is known, and returns its obstacle.
  std::string Complete(Ort::ConstNode source, const OpDefinition& definition, Node& node) const {
    // Its kernel defines such an op, is tuned for it, and may even be a custom op's.
    if (MayBeRedefined(definition) && !IsFasterHere(node))
      return "ONNX Runtime's own kernel defines the op";
    if (!source.GetSubgraphs().empty()) {
      return "control flow runs on the host; its bodies are clustered by themselves";
    }
    const int version = source.GetSinceVersion();
    if (version >
        (node.domain == kMicrosoftDomain ? 1 : NewestKnownOpset(node.domain).value_or(0))) {
      return absl::StrCat("version ", version, " of the op is newer than clusterjit knows");
    }
    for (const auto* ids : {&node.inputs, &node.outputs}) {
      for (const ValueId id : *ids) {
        if (id != kNoValue && graph_.values[id].type.kind != ValueType::Kind::kTensor) {
          return absl::StrCat("'", graph_.values[id].name,
                              "' is not a tensor of booleans, or of numbers of 8 bits or more");
        }
      }
    }
    for (const Ort::ConstOpAttr& attribute : source.GetAttributes()) {
      std::optional<Attribute> value = ReadAttribute(attribute);
      if (!value) return absl::StrCat("attribute '", attribute.GetName(), "' cannot be read");
      node.attributes.emplace(attribute.GetName(), *std::move(value));
    }
    return "";
  }

  Ort::ConstGraph source_;
  OfferedGraph offered_;
  Graph& graph_ = offered_.graph;
  std::map<std::string, int> opsets_;
  absl::flat_hash_map<std::string, ValueId> ids_;
};

}  // namespace

OfferedGraph ReadGraph(Ort::ConstGraph source) {
  return Reader(source).Finish(source.GetOutputs());
}

OfferedGraph ReadFusedGraph(Ort::ConstGraph source, Ort::ConstNode fused) {
  Reader reader(source);
  for (const Ort::ConstValueInfo& input : fused.GetInputs()) reader.AddInput(input);
  return reader.Finish(fused.GetOutputs());
}

Tensor BorrowTensor(Ort::ConstValue value) {
  if (!value.IsTensor()) return {};
  const Ort::TensorTypeAndShapeInfo info = value.GetTensorTypeAndShapeInfo();
  const DType type = SharedElementType(info.GetElementType());
  if (type == DType::kUnknown) return {};
  return Tensor::Borrow(type, info.GetShape(), value.GetTensorRawData());
}

}  // namespace clusterjit::ort
