// Reads a model for export, and converts its opset.

#include <algorithm>
#include <exception>
#include <set>

#include "absl/status/status_macros.h"
#include "absl/strings/str_replace.h"
#include "frontend/errors.h"
#include "frontend/export/exporter_proto.h"
#include "frontend/loading/importer.h"
#include "frontend/loading/model_files.h"
#include "frontend/loading/split_model.h"
#include "frontend/ops/op_context.h"
#include "ir/status.h"
#include "onnx/defs/schema.h"

// From onnx/version_converter/convert.h, which holds every adapter and is very slow to compile.
namespace onnx::version_conversion {
ModelProto ConvertVersion(const ModelProto& mp_in, int target_version);
}  // namespace onnx::version_conversion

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

absl::Status ReadGraph(const onnx::ModelProto& proto, const OpTable& table, TensorReader tensors,
                       ExportableModel& model) {
  Model imported;
  ABSL_RETURN_IF_ERROR(ImportGraph(proto, table, tensors, imported, ImportPurpose::kExport));
  model.graph = std::move(imported.graph);
  model.opsets = std::move(imported.opsets);
  return UnifyOpsets(model.graph, model.opsets);
}

bool OnlyEnlarges(const Tensor& scales) {
  for (int64_t i = 0; scales.dtype() == DType::kF32 && i < scales.size(); ++i) {
    if (!(scales.DoubleAt(i) >= 1)) return false;
  }
  return scales.dtype() == DType::kF32;
}

// Whether the converter would pass the node on with another meaning.
bool IsMisconverted(const Node& node, const Graph& graph, int opset) {
  if (!node.domain.empty()) return false;
  const NodeView view(node);
  const auto crosses = [&](int version) { return (node.opset < version) != (opset < version); };
  if (node.op == "PRelu") return crosses(7);
  if (node.op == "Scan") return crosses(9);
  if (node.op == "Hardmax") return crosses(13) && view.Int("axis", 0) != -1;
  // Runtimes round such a Resize's positions up along an axis that shrinks, and else down.
  return node.op == "Resize" && node.opset == 10 && view.String("mode", "nearest") == "nearest" &&
         !OnlyEnlarges(graph.values[node.inputs[1]].constant);
}

absl::Status CheckConvertible(const Graph& graph, int opset) {
  for (const Node& node : graph.nodes) {
    if (IsMisconverted(node, graph, opset)) {
      return absl::UnimplementedError(
          absl::StrCat("node '", node.name, "' (", node.op, ") would change its meaning"));
    }
    for (const Body& body : node.bodies) ABSL_RETURN_IF_ERROR(CheckConvertible(*body.graph, opset));
  }
  return absl::OkStatus();
}

// Resize got other defaults in opset 11, which the converter overlooks.
void KeepOldResizeModes(onnx::GraphProto& graph) {
  for (onnx::NodeProto& node : *graph.mutable_node()) {
    for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.has_g()) KeepOldResizeModes(*attribute.mutable_g());
    }
    if (node.op_type() != "Resize" || !node.domain().empty()) continue;
    for (const auto& [name, mode] : {std::pair("coordinate_transformation_mode", "asymmetric"),
                                     std::pair("nearest_mode", "floor")}) {
      onnx::AttributeProto& attribute = *node.add_attribute();
      attribute.set_name(name);
      attribute.set_type(onnx::AttributeProto::STRING);
      attribute.set_s(mode);
    }
  }
}

// Of a failed assertion in the converter, without its place in ONNX's sources.
std::string CauseOf(const std::exception& error) {
  const std::string_view text = error.what();
  constexpr std::string_view kMarker = "failed: ";
  const size_t found = text.find(kMarker);
  return absl::StrReplaceAll(
      found == std::string_view::npos ? text : text.substr(found + kMarker.size()), {{" $", " "}});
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
  ExportableModel model{.ir_version = proto.ir_version()};
  ABSL_RETURN_IF_ERROR(
      ReadGraph(proto, table,
                TensorReader(files, std::move(split.raw_data), loaded.source.model.owner), model));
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

absl::Status ConvertOpset(ExportableModel& model, int opset, const OpTable& table) {
  const int old_opset = model.opsets.at("");
  if (opset == old_opset) return absl::OkStatus();
  const std::string task = absl::StrCat("cannot convert from opset ", old_opset, " to ", opset);
  ABSL_RETURN_IF_ERROR(Within(CheckConvertible(model.graph, opset), task));
  // The converter copies the model several times over, so it gets no weights.
  std::map<std::string, SharedBytes> weights;
  const auto keep = [&](const SharedBytes& bytes, onnx::TensorProto& tensor) {
    const std::string location = absl::StrCat(weights.size());
    weights[location] = bytes;
    ReferToExternalData(location, 0, bytes.view.size(), tensor);
  };
  onnx::ModelProto proto;
  BuildModelProto(model, keep, proto);
  try {
    proto = onnx::version_conversion::ConvertVersion(proto, opset);
  } catch (const std::exception& error) {
    return absl::UnimplementedError(absl::StrCat(task, ": ", CauseOf(error)));
  }
  if (old_opset < 11 && opset >= 11) KeepOldResizeModes(*proto.mutable_graph());
  const size_t inputs = model.graph.inputs.size();
  ModelFiles files(std::move(weights));
  ABSL_RETURN_IF_ERROR(Within(ReadGraph(proto, table, TensorReader(files), model), task));
  if (model.graph.inputs.size() != inputs) {
    return absl::UnimplementedError(task + ": an input would have to become an attribute");
  }
  model.ir_version = std::max(model.ir_version, IrVersionFor(opset));
  return absl::OkStatus();
}

}  // namespace clusterjit
