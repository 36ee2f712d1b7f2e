#include "frontend/ops/eager/bodies.h"

namespace clusterjit {
namespace {

const Graph* FindBody(const Node& node, std::string_view attribute) {
  for (const Body& body : node.bodies) {
    if (body.attribute == attribute) return body.graph.get();
  }
  return nullptr;
}

ValueType TypeAt(const Graph* graph, std::vector<ValueId> Graph::* list, int64_t position) {
  if (graph == nullptr || position < 0 || position >= std::ssize(graph->*list)) return {};
  return graph->values[(graph->*list)[position]].type;
}

}  // namespace

absl::StatusOr<std::vector<Datum>> RunBody(EagerContext& c, std::string_view attribute,
                                           std::vector<Datum> arguments, int64_t results) {
  const Graph* graph = FindBody(c.node(), attribute);
  CLUSTERJIT_REQUIRE(graph != nullptr, "'", attribute, "' is missing");
  const int64_t inputs = std::ssize(graph->inputs) - std::ssize(c.node().captures);
  CLUSTERJIT_REQUIRE(inputs == std::ssize(arguments) && std::ssize(graph->outputs) == results, "'",
                     attribute, "' must have ", arguments.size(), " inputs and ", results,
                     " outputs, but has ", inputs, " and ", graph->outputs.size());
  return c.RunBody(attribute, std::move(arguments));
}

ValueType BodyInputType(const Node& node, std::string_view attribute, int64_t position) {
  return TypeAt(FindBody(node, attribute), &Graph::inputs, position);
}

ValueType BodyOutputType(const Node& node, std::string_view attribute, int64_t position) {
  return TypeAt(FindBody(node, attribute), &Graph::outputs, position);
}

}  // namespace clusterjit
