#include "passes/open_extents.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "ir/graph_dialect/conversion.h"
#include "passes/queries.h"
#include "passes/survey.h"

namespace clusterjit {
namespace passes {
namespace {

constexpr int kMostSurveys = 64;
constexpr int64_t kLargestSuggestion = 1 << 16;

// The value for one symbol that reverses `guard`. A power of two is preferred, since it is likely
// to suit the later nodes too, and 1 is the last resort.
std::optional<int64_t> Reversing(const Guard& guard, std::vector<int64_t> values, int symbol) {
  const int64_t current = values[symbol];
  const auto reverses = [&](int64_t value) {
    values[symbol] = value;
    return value != current && !guard.Holds(values);
  };
  for (int64_t value = 2; value <= kLargestSuggestion; value *= 2) {
    if (value > current && reverses(value)) return value;
  }
  for (int64_t value = kLargestSuggestion; value >= 2; value /= 2) {
    if (value < current && reverses(value)) return value;
  }
  for (int64_t value = std::min(current, kLargestSuggestion); value < kLargestSuggestion;) {
    if (reverses(++value)) return value;
  }
  for (int64_t value = std::min(current, kLargestSuggestion); value > 1;) {
    if (reverses(--value)) return value;
  }
  return std::nullopt;
}

// The first node that other extents might mend, and those extents.
struct Obstacle {
  int position = 0;
  std::vector<NamedExtents> remedies;  // Empty if there is no such node.
};

Obstacle FindObstacle(const Graph& graph, mlir::MLIRContext& context, const NamedExtents& extents,
                      const std::set<std::string>& free) {
  const auto extent_of = [&](const std::string& name) -> int64_t {
    const auto found = extents.find(name);
    return found == extents.end() ? 1 : found->second;
  };
  const mlir::OwningOpRef<ModelOp> model = graph::ToDialect(graph, context);
  const Survey survey = TakeSurvey(*model, {extent_of, /*replace_symbols=*/false});
  std::vector<int64_t> values;
  for (const std::string& name : survey.symbols) values.push_back(extent_of(name));
  const auto is_input = [&](int symbol) { return extents.contains(survey.symbols[symbol]); };

  Obstacle obstacle;
  model.get().walk([&](NodeOp node) {
    ++obstacle.position;
    Survey::Finding finding = survey.nodes.lookup(node);
    if (finding.lowered && finding.elements->Evaluate(values) <= 0 &&
        std::ranges::all_of(finding.elements->Symbols(), is_input)) {
      finding.failed_under = {{-*finding.elements, Guard::Relation::kNonNegative}};
    }
    // The last question is the one whose answer ended the lowering.
    for (const Guard& guard : llvm::reverse(finding.failed_under)) {
      for (const int symbol : guard.expression.Symbols()) {
        const std::string& name = survey.symbols[symbol];
        if (!free.contains(name)) continue;
        if (const std::optional<int64_t> value = Reversing(guard, values, symbol)) {
          obstacle.remedies.emplace_back(extents)[name] = *value;
        }
      }
    }
    return obstacle.remedies.empty() ? mlir::WalkResult::advance() : mlir::WalkResult::interrupt();
  });
  return obstacle;
}

}  // namespace
}  // namespace passes

void NameOpenExtents(const std::vector<ValueType*>& inputs) {
  std::set<std::string> taken;
  std::vector<DeclaredDim*> unnamed;
  for (ValueType* type : inputs) {
    if (!type->shape) continue;
    for (DeclaredDim& dim : *type->shape) {
      taken.insert(dim.name);
      if (dim.extent < 0 && dim.name.empty()) unnamed.push_back(&dim);
    }
  }
  int number = 0;
  for (DeclaredDim* dim : unnamed) {
    while (taken.contains(dim->name)) dim->name = absl::StrCat("?", number++);
  }
}

Graph WithNamedExtents(Graph graph) {
  std::vector<ValueType*> inputs;
  for (const ValueId id : graph.inputs) inputs.push_back(&graph.values[id].type);
  NameOpenExtents(inputs);
  return graph;
}

std::optional<NamedExtents> SuggestExtents(const Graph& graph, const OpTable& table,
                                           const NamedExtents& start,
                                           const std::set<std::string>& free,
                                           const std::function<bool()>& stop) {
  const Graph named = WithNamedExtents(graph);
  mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
  passes::UseOpTable(context, table);
  // By how far into the graph the extents that they come from got, and then in the order found.
  std::multimap<int, NamedExtents, std::greater<>> candidates = {{0, start}};
  std::set<NamedExtents> seen = {start};
  for (int survey = 0; survey < passes::kMostSurveys && !candidates.empty() && !stop(); ++survey) {
    NamedExtents extents = std::move(candidates.extract(candidates.begin()).mapped());
    passes::Obstacle obstacle = passes::FindObstacle(named, context, extents, free);
    if (obstacle.remedies.empty()) return extents;
    for (NamedExtents& remedy : obstacle.remedies) {
      if (seen.insert(remedy).second) candidates.emplace(obstacle.position, std::move(remedy));
    }
  }
  return std::nullopt;
}

}  // namespace clusterjit
