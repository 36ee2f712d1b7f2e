#include "frontend/einsum_model.h"

#include "frontend/model.h"
#include "frontend/ops/op_context.h"
#include "frontend/schemas.h"
#include "onnx/onnx_pb.h"

namespace clusterjit {
namespace {

int IrVersionOf(int opset) {
  constexpr int kFirstOpsets[] = {10, 11, 12, 15, 19, 21, 23, 24, 25};  // From version 5 on.
  return 4 +
         static_cast<int>(std::ranges::count_if(kFirstOpsets, [&](int n) { return n <= opset; }));
}

void Declare(const ValueInfo& value, onnx::ValueInfoProto& proto) {
  proto.set_name(value.name);
  auto& tensor = *proto.mutable_type()->mutable_tensor_type();
  tensor.set_elem_type(static_cast<int>(value.type.dtype));
  onnx::TensorShapeProto& shape = *tensor.mutable_shape();
  for (const DeclaredDim& dim : value.type.shape.value_or(std::vector<DeclaredDim>())) {
    auto& added = *shape.add_dim();
    if (dim.extent >= 0) added.set_dim_value(dim.extent);
  }
}

void Write(const Attribute& attribute, onnx::AttributeProto& proto) {
  if (const auto* number = std::get_if<int64_t>(&attribute)) {
    proto.set_type(onnx::AttributeProto::INT);
    proto.set_i(*number);
  } else if (const auto* text = std::get_if<std::string>(&attribute)) {
    proto.set_type(onnx::AttributeProto::STRING);
    proto.set_s(*text);
  } else {
    const auto& numbers = std::get<std::vector<int64_t>>(attribute);
    proto.set_type(onnx::AttributeProto::INTS);
    proto.mutable_ints()->Assign(numbers.begin(), numbers.end());
  }
}

}  // namespace

absl::StatusOr<std::string> SerializeEinsumGraph(const Graph& graph) {
  const int opset = graph.nodes.front().opset;
  const int newest = NewestKnownOpset("").value_or(0);
  CLUSTERJIT_REQUIRE(opset <= newest, "the newest opset is ", newest, ", not ", opset);
  onnx::ModelProto model;
  model.set_ir_version(IrVersionOf(opset));
  model.set_producer_name("clusterjit");
  model.add_opset_import()->set_version(opset);
  onnx::GraphProto& proto = *model.mutable_graph();
  proto.set_name(graph.name);
  for (const ValueId id : graph.inputs) Declare(graph.values[id], *proto.add_input());
  for (const ValueId id : graph.outputs) Declare(graph.values[id], *proto.add_output());
  for (const auto& [name, type, constant] : graph.values) {
    if (!constant.present()) continue;
    CLUSTERJIT_REQUIRE(
        proto.add_initializer()->ParseFromString(SerializeTensorProto(constant, name)),
        "the constant '", name, "' is too large");
  }
  for (const Node& node : graph.nodes) {
    onnx::NodeProto& added = *proto.add_node();
    added.set_op_type(node.op);
    added.set_name(node.name);
    for (const ValueId id : node.inputs)
      added.add_input(id == kNoValue ? "" : graph.values[id].name);
    added.add_output(graph.values[node.outputs[0]].name);
    for (const auto& [name, attribute] : node.attributes) {
      onnx::AttributeProto& written = *added.add_attribute();
      written.set_name(name);
      Write(attribute, written);
    }
  }
  return model.SerializeAsString();
}

}  // namespace clusterjit
