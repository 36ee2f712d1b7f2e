// Reads a model for export.

#include <algorithm>
#include <set>

#include "absl/status/status_macros.h"
#include "frontend/errors.h"
#include "frontend/export/exporter_proto.h"
#include "frontend/loading/importer.h"
#include "frontend/loading/model_files.h"
#include "frontend/loading/split_model.h"
#include "ir/status.h"
#include "onnx/defs/schema.h"

namespace clusterjit {
namespace {

// The oldest that runtimes still load.
constexpr int kOldestCommonOpset = 7;

void CountReplacedNodes(const onnx::GraphProto& graph, const std::set<std::string>& functions,
                        ExportableModel& model) {
  for (const onnx::NodeProto& node : graph.node()) {
    const bool is_default_domain = node.domain().empty() || node.domain() == "ai.onnx";
    model.constant_nodes += is_default_domain && node.op_type() == "Constant" ? 1 : 0;
    model.function_calls += functions.contains(node.domain() + ":" + node.op_type()) ? 1 : 0;
    for (const auto& attribute : node.attribute()) {
      CountReplacedNodes(attribute.g(), functions, model);
    }
  }
}

// A function may import opsets of its own, but a graph has only the model's.
absl::Status UnifyOpsets(const Graph& graph, std::map<std::string, int>& opsets) {
  for (const Node& node : graph.nodes) {
    const int version = opsets.try_emplace(node.domain, std::max(node.opset, 1)).first->second;
    if (version != node.opset &&
        onnx::OpSchemaRegistry::Schema(node.op, version, node.domain) !=
            onnx::OpSchemaRegistry::Schema(node.op, node.opset, node.domain)) {
      return InvalidModel("node '", node.name, "' (", node.op, ") is in a function of opset ",
                          node.opset, ", and means something else in the model's opset ", version);
    }
    for (const Body& body : node.bodies) ABSL_RETURN_IF_ERROR(UnifyOpsets(*body.graph, opsets));
  }
  return absl::OkStatus();
}

}  // namespace

int64_t IrVersionFor(int opset) {
  constexpr int kFirstOpsets[] = {9,  10, 11, 12, 15, 19,
                                  21, 23, 24, 25, 28};  // Of versions 4, 5...
  return 3 + std::ranges::count_if(kFirstOpsets, [&](int first) { return first <= opset; });
}

absl::StatusOr<ExportableModel> ImportForExport(const Model& loaded, const OpTable& table) {
  ABSL_ASSIGN_OR_RETURN(SplitModel split, SplitOffRawData(loaded.source.model.view));
  onnx::ModelProto proto;
  if (!proto.ParseFromString(split.structure)) return InvalidModel("it has changed while in use");
  if (!proto.training_info().empty()) {
    return absl::UnimplementedError(
        "it has training information, which rewriting would invalidate");
  }
  ModelFiles files(loaded.source.external_data);
  TensorReader tensors(files, std::move(split.raw_data), loaded.source.model.owner);
  Model imported;
  ABSL_RETURN_IF_ERROR(ImportGraph(proto, table, tensors, imported, ImportPurpose::kExport));
  ExportableModel model{std::move(imported.graph), std::move(imported.opsets), proto.ir_version()};
  ABSL_RETURN_IF_ERROR(UnifyOpsets(model.graph, model.opsets));
  model.opsets.try_emplace("", kOldestCommonOpset);  // For the Identity that an output may need.

  std::set<std::string> functions;
  for (const auto& function : proto.functions()) {
    functions.insert(function.domain() + ":" + function.name());
  }
  CountReplacedNodes(proto.graph(), functions, model);
  proto.clear_functions();
  proto.clear_opset_import();
  onnx::GraphProto& graph = *proto.mutable_graph();
  graph.clear_node();
  graph.clear_initializer();
  graph.clear_sparse_initializer();
  graph.clear_value_info();
  if (graph.name().empty()) graph.set_name("main");
  model.envelope = proto.SerializeAsString();
  return model;
}

}  // namespace clusterjit
