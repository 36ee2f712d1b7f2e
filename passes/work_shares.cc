#include "passes/work_shares.h"

#include <algorithm>
#include <set>
#include <variant>
#include <vector>

#include "ir/graph_dialect/conversion.h"
#include "passes/open_extents.h"
#include "passes/queries.h"
#include "passes/survey.h"

namespace clusterjit {
namespace {

constexpr int64_t kTypicalExtent = 256;

std::set<std::string> BatchDimensions(const Graph& graph) {
  std::set<std::string> names;
  for (const ValueId id : graph.inputs) {
    const auto& shape = graph.values[id].type.shape;
    if (shape && shape->size() > 1) names.insert(shape->front().name);
  }
  return names;
}

// An op that is not lowered may have its weights there, as a forest has its trees.
int64_t ElementsInAttributes(const Node& node) {
  int64_t elements = 0;
  const auto add = [&](const auto& value) {
    if constexpr (requires { value.size(); }) elements += static_cast<int64_t>(value.size());
  };
  for (const auto& [name, attribute] : node.attributes) std::visit(add, attribute);
  return elements;
}

}  // namespace

std::map<std::string, double> EstimateWorkShares(const Graph& graph, const OpTable& table) {
  const Graph named = WithNamedExtents(graph);
  mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
  passes::UseOpTable(context, table);
  const mlir::OwningOpRef<graph::ModelOp> model = graph::ToDialect(named, context);
  const passes::Survey survey = passes::TakeSurvey(*model, {});
  const std::set<std::string> batches = BatchDimensions(named);
  std::vector<int64_t> values;
  for (const std::string& name : survey.symbols) {
    values.push_back(batches.contains(name) ? 1 : kTypicalExtent);
  }

  std::map<std::string, double> shares;
  double total = 0;
  size_t unknown = 0;
  model.get().walk([&](graph::NodeOp node) {
    const passes::Survey::Finding finding = survey.nodes.lookup(node);
    if (!finding.elements) {
      ++unknown;
      return;
    }
    auto work = static_cast<double>(
        std::max<int64_t>({0, finding.flops.Evaluate(values), finding.elements->Evaluate(values)}));
    if (!finding.lowered)
      work += static_cast<double>(ElementsInAttributes(graph::DetachedNode(node)));
    shares[node.getNodeName().str()] += work;
    total += work;
  });
  if (total == 0 || unknown > shares.size()) return {};
  for (auto& [name, share] : shares) share /= total;
  return shares;
}

}  // namespace clusterjit
