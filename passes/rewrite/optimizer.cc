#include "passes/rewrite/optimizer.h"

#include <algorithm>
#include <utility>

#include "absl/time/clock.h"
#include "passes/rewrite/patterns/patterns.h"

namespace clusterjit {
namespace rewrite {
namespace {

// Real models settle within a dozen. The graph is valid after any round.
constexpr int64_t kMaxRounds = 100;

Patterns AllPatterns() {
  Patterns patterns;
  for (const auto add :
       {AddCleanupPatterns, AddFoldingPatterns, AddShapePatterns, AddElementwisePatterns,
        AddLayoutPatterns, AddSlicingPatterns, AddGemmPatterns, AddConvolutionPatterns,
        AddActivationPatterns, AddNormalizationPatterns, AddRotaryPatterns, AddAttentionPatterns,
        AddDecompositionPatterns}) {
    add(patterns);
  }
  return patterns;
}

int64_t Sweep(const Pattern& pattern, Rewriter& rewriter) {
  if (pattern.sweep != nullptr) return pattern.sweep(rewriter);
  std::vector<Op*> roots;
  for (const Block* block : rewriter.graph().Blocks()) {
    std::ranges::copy_if(block->ops, std::back_inserter(roots), [&](const Op* op) {
      return pattern.roots.empty() ||
             std::ranges::any_of(pattern.roots,
                                 [&](std::string_view type) { return op->Is(type); });
    });
  }
  int64_t instances = 0;
  for (Op* root : roots) {
    if (root->is_erased) continue;
    rewriter.MoveTo(*root);
    instances += pattern.apply(rewriter, *root) ? 1 : 0;
  }
  return instances;
}

double SecondsSince(absl::Time start) { return absl::ToDoubleSeconds(absl::Now() - start); }

// Returns whether any pattern applied.
bool RunRound(const Patterns& patterns, Rewriter& rewriter, RewriteResult& result) {
  bool changed = false;
  bool is_settled = true;
  for (const Pattern& pattern : patterns) {
    if (pattern.waits && !is_settled) continue;
    const absl::Time start = absl::Now();
    const int64_t instances = Sweep(pattern, rewriter);
    const double seconds = SecondsSince(start);
    result.seconds[std::string(pattern.name)] += seconds;
    if (instances == 0) continue;
    Tally tally = rewriter.graph().TakeTally();
    result.applications.push_back({.pattern = std::string(pattern.name),
                                   .round = result.rounds,
                                   .instances = instances,
                                   .added = tally.added,
                                   .removed = std::ssize(tally.removed),
                                   .seconds = seconds,
                                   .nodes = std::move(tally.removed)});
    changed = true;
    is_settled &= pattern.waits;
  }
  return changed;
}

}  // namespace
}  // namespace rewrite

std::vector<PatternInfo> ListPatterns() {
  std::vector<PatternInfo> list;
  for (const rewrite::Pattern& pattern : rewrite::AllPatterns()) {
    list.push_back({std::string(pattern.name), std::string(pattern.summary), pattern.first_opset,
                    pattern.is_default});
  }
  return list;
}

RewriteResult RewriteGraph(const Graph& graph, const OpTable& table,
                           const RewriteOptions& options) {
  rewrite::Patterns patterns = rewrite::AllPatterns();
  std::erase_if(patterns, [&](const rewrite::Pattern& pattern) {
    return std::max(options.opset, 1) < pattern.first_opset ||
           !options.patterns.contains(std::string(pattern.name));
  });
  rewrite::EditableGraph editable(graph);
  rewrite::Inference inference(table, options.trust_dim_names);
  rewrite::Rewriter rewriter(editable, inference, table, options.opset);
  RewriteResult result;
  for (bool changed = true; changed && result.rounds < rewrite::kMaxRounds;) {
    ++result.rounds;
    const absl::Time start = absl::Now();
    inference.InferAll(editable.main());
    result.inference_seconds += rewrite::SecondsSince(start);
    changed = rewrite::RunRound(patterns, rewriter, result);
  }
  for (const rewrite::Block* block : editable.Blocks()) {
    for (const rewrite::Op* op : block->ops) {
      if (op->kept_because.empty()) continue;
      result.kept.push_back({op->node.name, op->node.op, op->kept_because});
    }
  }
  result.graph = editable.ToGraph();
  return result;
}

}  // namespace clusterjit
