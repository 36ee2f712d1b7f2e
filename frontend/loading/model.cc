#include "frontend/loading/model.h"

#include <algorithm>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_join.h"
#include "frontend/errors.h"
#include "frontend/loading/importer.h"
#include "frontend/loading/model_files.h"
#include "frontend/loading/model_fingerprint.h"
#include "frontend/loading/model_formats.h"
#include "frontend/loading/split_model.h"
#include "frontend/loading/tensor_reader.h"
#include "frontend/schemas.h"
#include "onnx/onnx_pb.h"

namespace clusterjit {
namespace {

constexpr size_t kMaxNodesListed = 5;

absl::StatusOr<Model> Load(const SharedBytes& content, const std::shared_ptr<ModelFiles>& files,
                           const OpTable& table, const std::vector<std::string>& functions) {
  ABSL_ASSIGN_OR_RETURN(const SharedBytes bytes, AsBinaryModel(content));
  ABSL_ASSIGN_OR_RETURN(SplitModel split, SplitOffRawData(bytes.view));
  google::protobuf::Arena arena;
  auto& proto = *google::protobuf::Arena::Create<onnx::ModelProto>(&arena);
  if (!proto.ParseFromString(split.structure)) return ExplainUnparsable(split.structure);
  if (!proto.has_graph())
    return InvalidModel("it has no graph: it is truncated, or not an ONNX model");
  for (const std::string& function : functions) {
    if (!proto.add_functions()->ParseFromString(function))
      return InvalidModel("a function is damaged");
  }

  Model model{.ir_version = proto.ir_version(),
              .model_version = proto.model_version(),
              .producer = proto.producer_name(),
              .domain = proto.domain(),
              .description = proto.doc_string(),
              .graph_description = proto.graph().doc_string(),
              .weights = files,
              .producer_version = proto.producer_version()};
  const auto keep_docs = [&](const auto& values) {
    for (const auto& value : values) {
      if (!value.doc_string().empty()) model.value_docs[value.name()] = value.doc_string();
    }
  };
  keep_docs(proto.graph().initializer());
  keep_docs(proto.graph().input());
  keep_docs(proto.graph().output());
  for (const auto& entry : proto.metadata_props()) model.metadata[entry.key()] = entry.value();
  TensorReader tensors(*files, std::move(split.raw_data), bytes.owner);
  const absl::Status imported = ImportGraph(proto, table, tensors, model);
  for (const auto& [domain, version] : model.opsets) {
    const int newest = NewestKnownOpset(domain).value_or(version);
    if (version <= newest) continue;
    model.warnings.push_back(absl::StrCat(
        "the model uses opset ", version, " of ", domain.empty() ? "ai.onnx" : domain,
        ", which is newer than ", newest,
        ", the newest that clusterjit knows; its ops are read as ", "in opset ", newest));
  }
  if (!imported.ok()) {
    if (model.warnings.empty()) return imported;
    return absl::Status(imported.code(),
                        absl::StrCat(imported.message(), " (", model.warnings.front(), ")"));
  }
  model.fingerprint = FingerprintModelGraph(model.graph);
  model.source = {bytes, files->external_data()};
  // The kernel maps pages of the weights along with the fields beside them.
  files->ReleaseAllPages();
  return model;
}

void FindUnsupported(const Graph& graph, const OpTable& table,
                     std::map<std::string, std::vector<std::string>>& nodes_by_op) {
  for (const Node& node : graph.nodes) {
    if (table.Find(node) == nullptr) {
      nodes_by_op[absl::StrCat(node.domain, node.domain.empty() ? "" : ".", node.op)].push_back(
          absl::StrCat("'", node.name, "'"));
    }
    for (const Body& body : node.bodies) FindUnsupported(*body.graph, table, nodes_by_op);
  }
}

}  // namespace

absl::StatusOr<Model> LoadModelFile(const std::string& path, const OpTable& table,
                                    const std::vector<std::string>& functions) {
  const auto files = std::make_shared<ModelFiles>();
  const absl::StatusOr<SharedBytes> bytes = files->MapModel(path);
  absl::StatusOr<Model> model = bytes.ok() ? Load(*bytes, files, table, functions) : bytes.status();
  ABSL_RETURN_IF_ERROR(Within(model.status(), "cannot load model '", path, "'"));
  return model;
}

absl::StatusOr<Model> LoadModelBytes(std::string bytes, const OpTable& table,
                                     const std::vector<std::string>& functions) {
  const auto owner = std::make_shared<const std::string>(std::move(bytes));
  return LoadModelSource({.model = {*owner, owner}}, table, functions);
}

absl::StatusOr<Model> LoadModelSource(const ModelSource& source, const OpTable& table,
                                      const std::vector<std::string>& functions) {
  absl::StatusOr<Model> model =
      Load(source.model, std::make_shared<ModelFiles>(source.external_data), table, functions);
  ABSL_RETURN_IF_ERROR(Within(model.status(), "cannot load the model from bytes"));
  return model;
}

absl::Status CheckOpsSupported(const Graph& graph, const OpTable& table) {
  std::map<std::string, std::vector<std::string>> nodes_by_op;
  FindUnsupported(graph, table, nodes_by_op);
  if (nodes_by_op.empty()) return absl::OkStatus();
  std::vector<std::string> entries;
  std::string_view advice;
  for (auto& [op, nodes] : nodes_by_op) {
    if (op.starts_with("com.microsoft.")) {
      advice =
          ". ONNX Runtime has more com.microsoft ops: run the model there, with clusterjit as its "
          "execution provider (clusterjit.ort)";
    }
    const size_t count = nodes.size();
    nodes.resize(std::min(count, kMaxNodesListed));
    entries.push_back(absl::StrCat(
        op, count == 1 ? " (node " : " (nodes ", absl::StrJoin(nodes, ", "),
        count > nodes.size() ? absl::StrCat(" and ", count - nodes.size(), " more") : "", ")"));
  }
  return absl::UnimplementedError(
      absl::StrCat("the model uses unsupported ops: ", absl::StrJoin(entries, "; "), advice));
}

}  // namespace clusterjit
