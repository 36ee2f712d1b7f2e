#include "runtime/export/graph_image.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "absl/status/status_macros.h"
#include "runtime/base/names.h"

namespace clusterjit {
namespace {

using standalone::ModelImage;

absl::Status CheckRank(const std::string& name, size_t rank) {
  if (rank <= ModelImage::kMaxRank) return absl::OkStatus();
  return absl::UnimplementedError(
      absl::StrCat("'", name, "' has over ", ModelImage::kMaxRank, " axes"));
}

struct GraphsInProgress {
  const Recorder& recorder;
  const std::map<const Node*, ExportedCluster>& clusters;
  LibraryParts& parts;
  std::vector<ModelImage::Graph> graphs;
};

class GraphWriter {
 public:
  GraphWriter(const Graph& graph, const std::vector<ValueId>& inputs, GraphsInProgress& all)
      : graph_(graph),
        inputs_(inputs),
        is_main_(&graph == &all.recorder.graph()),
        all_(all),
        image_(all.parts.image) {}

  // Returns the graph's position.
  absl::StatusOr<int32_t> Write() {
    ModelImage::Graph written{.inputs = Numbers(inputs_), .outputs = Numbers(graph_.outputs)};
    used_later_.insert(graph_.outputs.begin(), graph_.outputs.end());
    std::vector<ModelImage::Node> nodes;
    for (const Node& node : graph_.nodes | std::views::reverse) {
      ABSL_ASSIGN_OR_RETURN(nodes.emplace_back(), WriteNode(node));
    }
    std::ranges::reverse(nodes);
    written.nodes = image_.Add(nodes);
    std::vector<ModelImage::Graph::Constant> constants;
    for (const auto& [id, number] : numbers_) {
      if (!IsConstant(id)) continue;
      const Tensor& tensor = graph_.values[id].constant;
      ABSL_RETURN_IF_ERROR(CheckRank(graph_.values[id].name, tensor.rank()));
      if (tensor.dtype() == DType::kString)
        return absl::UnimplementedError(absl::StrCat("'", graph_.values[id].name, "' has strings"));
      constants.push_back({number, static_cast<int32_t>(tensor.dtype()), image_.Add(tensor.shape()),
                           all_.parts.weights.Add(tensor.data(), tensor.bytes()), tensor.bytes()});
    }
    written.constants = image_.Add(constants);
    written.values = static_cast<int32_t>(numbers_.size());
    all_.graphs.push_back(written);
    return static_cast<int32_t>(all_.graphs.size()) - 1;
  }

 private:
  bool IsConstant(ValueId id) const {
    return graph_.values[id].constant.present() && std::ranges::count(inputs_, id) == 0;
  }

  int32_t Number(ValueId id) {
    return id == kNoValue ? ModelImage::kNone
                          : numbers_.try_emplace(id, numbers_.size()).first->second;
  }
  core::List<int32_t> Numbers(const std::vector<ValueId>& ids) {
    std::vector<int32_t> numbers;
    for (const ValueId id : ids) numbers.push_back(Number(id));
    return image_.Add(numbers);
  }

  // The nodes come from last to first.
  absl::StatusOr<ModelImage::Node> WriteNode(const Node& node) {
    const Recording& recording = all_.recorder[node];
    const bool is_cluster = node.domain == kClusterDomain;
    ModelImage::Node written{.description = image_.AddText(Describe(node)),
                             .captures = static_cast<int32_t>(node.captures.size()),
                             .decides_shapes = !is_main_ || !is_cluster};
    std::vector<int32_t> dead;
    std::vector<ModelImage::Node::Output> outputs;
    for (const ValueId id : node.outputs) {
      const auto found = std::ranges::find(graph_.outputs, id);
      const bool is_output = is_main_ && found != graph_.outputs.end();
      outputs.push_back({Number(id), is_output
                                         ? static_cast<int32_t>(found - graph_.outputs.begin())
                                         : ModelImage::kNone});
      written.decides_shapes |= deciding_shapes_.contains(id);
      if (id != kNoValue && !used_later_.contains(id)) dead.push_back(Number(id));
    }
    std::vector<ModelImage::Node::Input> inputs;
    for (const auto* ids : {&node.inputs, &node.captures}) {
      for (const ValueId id : *ids) {
        const size_t i = inputs.size();
        if (id == kNoValue || (is_cluster && IsConstant(id))) {
          inputs.push_back({.value = ModelImage::kNone});
          continue;
        }
        using Use = ModelImage::Node::Use;
        const Use use = recording.uses[i] == NodeSite::Use::kLast          ? Use::kLast
                        : recording.uses[i] == NodeSite::Use::kOnlyOfInput ? Use::kOnlyOfInput
                                                                           : Use::kShared;
        inputs.push_back({Number(id), use, image_.AddText(graph_.values[id].name)});
        if (used_later_.insert(id).second) dead.push_back(Number(id));
        if (written.decides_shapes || recording.signatures->parameters()[i].is_read)
          deciding_shapes_.insert(id);
      }
    }
    written.inputs = image_.Add(inputs);
    written.outputs = image_.Add(outputs);
    written.dead = image_.Add(dead);
    if (is_cluster) {
      AddCluster(node, written);
    } else if (const absl::Status status = AddBodies(node, written); !status.ok()) {
      return WithContext(Describe(node), status);
    }
    return written;
  }

  void AddCluster(const Node& node, ModelImage::Node& written) {
    const auto& [number, checked_nodes] = all_.clusters.at(&node);
    const std::vector<Node>& nodes = node.bodies.front().graph->nodes;
    std::vector<standalone::Text> origins;
    for (const int origin : checked_nodes) {
      if (origin < 0 || origin >= std::ssize(nodes)) continue;
      origins.resize(origin, written.description);
      origins.push_back(image_.AddText(Describe(nodes[origin])));
    }
    written.kind = ModelImage::Node::Kind::kCluster;
    written.cluster = number;
    written.origins = image_.Add(origins);
  }

  // A run checks these only as it reaches the node, which none may have.
  absl::StatusOr<const Graph*> FindBody(const Node& node, std::string_view attribute, size_t inputs,
                                        size_t outputs) const {
    const auto body = std::ranges::find(node.bodies, attribute, &Body::attribute);
    CLUSTERJIT_REQUIRE(body != node.bodies.end() &&
                           body->graph->inputs.size() == inputs + node.captures.size() &&
                           body->graph->outputs.size() == outputs,
                       "'", attribute, "' must have ", inputs, " inputs and ", outputs, " outputs");
    return body->graph.get();
  }

  absl::Status AddBodies(const Node& node, ModelImage::Node& written) {
    const auto write = [&](const Graph& body) {
      return GraphWriter(body, body.inputs, all_).Write();
    };
    if (node.op == "If") {
      written.kind = ModelImage::Node::Kind::kIf;
      ABSL_ASSIGN_OR_RETURN(const Graph* then,
                            FindBody(node, "then_branch", 0, node.outputs.size()));
      ABSL_ASSIGN_OR_RETURN(const Graph* other,
                            FindBody(node, "else_branch", 0, node.outputs.size()));
      ABSL_ASSIGN_OR_RETURN(written.body, write(*then));
      ABSL_ASSIGN_OR_RETURN(written.else_body, write(*other));
      return absl::OkStatus();
    }
    written.kind = ModelImage::Node::Kind::kLoop;
    const size_t states = node.inputs.size() - 2;
    CLUSTERJIT_REQUIRE(states <= node.outputs.size() &&
                           std::count(node.inputs.begin() + 2, node.inputs.end(), kNoValue) == 0,
                       "each loop-carried value needs an input and an output");
    ABSL_ASSIGN_OR_RETURN(const Graph* body,
                          FindBody(node, "body", node.inputs.size(), 1 + node.outputs.size()));
    ABSL_ASSIGN_OR_RETURN(written.body, write(*body));
    for (const auto& [input, rank] :
         {std::pair(0, &written.trip_rank), {1, &written.condition_rank}}) {
      const auto& [name, type, constant] = body->values[body->inputs[input]];
      *rank = type.shape ? static_cast<int32_t>(type.shape->size()) : 0;
      ABSL_RETURN_IF_ERROR(CheckRank(name, *rank));
    }
    std::vector<ModelImage::Port> empty_scans;
    for (const ValueId id : body->outputs | std::views::drop(1 + states)) {
      ValueType type = body->values[id].type;
      if (!type.shape) type.shape.emplace();
      type.shape->emplace(type.shape->begin());
      for (DeclaredDim& dim : *type.shape) dim.extent = std::max<int64_t>(dim.extent, 0);
      ABSL_ASSIGN_OR_RETURN(empty_scans.emplace_back(),
                            WritePort(body->values[id].name, type, image_));
    }
    written.empty_scans = image_.Add(empty_scans);
    return absl::OkStatus();
  }

  const Graph& graph_;
  const std::vector<ValueId>& inputs_;
  const bool is_main_;
  GraphsInProgress& all_;
  ImageWriter& image_;
  std::map<ValueId, int32_t> numbers_;
  std::set<ValueId> used_later_, deciding_shapes_;
};

}  // namespace

absl::StatusOr<std::vector<ModelImage::Graph>> WriteGraphs(
    const Recorder& recorder, const std::vector<ValueId>& inputs,
    const std::map<const Node*, ExportedCluster>& clusters, LibraryParts& parts) {
  GraphsInProgress all{recorder, clusters, parts};
  ABSL_RETURN_IF_ERROR(GraphWriter(recorder.graph(), inputs, all).Write().status());
  return std::move(all.graphs);
}

absl::StatusOr<ModelImage::Port> WritePort(const std::string& name, const ValueType& type,
                                           ImageWriter& image) {
  Extents shape;
  std::vector<standalone::Text> names;
  for (const DeclaredDim& dim : type.shape.value_or(std::vector<DeclaredDim>())) {
    shape.push_back(std::max<int64_t>(dim.extent, ModelImage::kNone));
    names.push_back(image.AddText(dim.name));
  }
  ABSL_RETURN_IF_ERROR(CheckRank(name, shape.size()));
  return ModelImage::Port{image.AddText(name),
                          static_cast<int32_t>(type.dtype),
                          type.dtype == DType::kUnknown ? 0 : ByteSize(type.dtype),
                          type.shape ? static_cast<int32_t>(shape.size()) : ModelImage::kNone,
                          image.Add(shape),
                          image.Add(names)};
}

}  // namespace clusterjit
