#include "frontend/export/einsum_model.h"

#include "frontend/export/exporter.h"
#include "frontend/schemas.h"
#include "ir/status.h"
#include "onnx/onnx_pb.h"

namespace clusterjit {
namespace {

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

}  // namespace

absl::StatusOr<std::string> SerializeEinsumGraph(const Graph& graph) {
  const int opset = graph.nodes.front().opset;
  const int newest = NewestKnownOpset("").value_or(0);
  CLUSTERJIT_REQUIRE(opset <= newest, "the newest opset is ", newest, ", not ", opset);
  onnx::ModelProto model;
  model.set_producer_name("clusterjit");
  onnx::GraphProto& proto = *model.mutable_graph();
  proto.set_name(graph.name);
  for (const ValueId id : graph.inputs) Declare(graph.values[id], *proto.add_input());
  for (const ValueId id : graph.outputs) Declare(graph.values[id], *proto.add_output());
  ABSL_ASSIGN_OR_RETURN(
      const ExportedModel exported,
      ExportModel({graph, {{"", opset}}, IrVersionFor(opset), model.SerializeAsString()},
                  std::nullopt));
  return exported.JoinProto();
}

}  // namespace clusterjit
