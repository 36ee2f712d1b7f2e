#ifndef CLUSTERJIT_PASSES_REWRITE_OPTIMIZER_H_
#define CLUSTERJIT_PASSES_REWRITE_OPTIMIZER_H_

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "frontend/ops/op_table.h"
#include "ir/graph.h"

namespace clusterjit {

struct PatternInfo {
  std::string name;
  std::string summary;
  int first_opset;
  bool is_default;
};

// In the order in which they run.
std::vector<PatternInfo> ListPatterns();

struct RewriteOptions {
  int opset = 0;  // Of the default domain.
  std::set<std::string> patterns;
  bool trust_dim_names = true;
};

// One sweep of a pattern over the graph that changed it.
struct Application {
  std::string pattern;
  int64_t round = 0;
  int64_t instances = 0;
  int64_t added = 0;
  int64_t removed = 0;
  double seconds = 0;
  std::vector<std::string> nodes;  // Those removed or replaced.
};

// A node that a decomposition had to leave as it is.
struct KeptNode {
  std::string name;
  std::string op;
  std::string reason;
};

struct RewriteResult {
  // Its outputs are those of the original by position, but may have other names.
  Graph graph;
  std::vector<Application> applications;
  std::vector<KeptNode> kept;
  std::map<std::string, double> seconds;  // By pattern, with the sweeps that found nothing.
  double inference_seconds = 0;
  int64_t rounds = 0;
};

// Applies the patterns in rounds, bodies included, until none applies.
RewriteResult RewriteGraph(const Graph& graph, const OpTable& table, const RewriteOptions& options);

}  // namespace clusterjit

#endif  // CLUSTERJIT_PASSES_REWRITE_OPTIMIZER_H_
