#include "runtime/analysis/remedies.h"

#include <fnmatch.h>

#include <string>
#include <vector>

#include "runtime/base/names.h"

namespace clusterjit {

// A reason names the option that is behind it.
std::optional<Analysis::Remedy> RemedyFor(std::string_view reason, const Node& node,
                                          const Options& options) {
  Options changed;  // For most options, the default stands in nobody's way.
  changed.ops_to_cluster = options.ops_to_cluster;
  changed.ops_to_cluster.push_back(node.op);
  changed.exclude_ops = options.exclude_ops;
  std::erase(changed.exclude_ops, node.op);
  changed.exclude_nodes = options.exclude_nodes;
  std::erase_if(changed.exclude_nodes, [&](const std::string& pattern) {
    return node.name == pattern || fnmatch(pattern.c_str(), node.name.c_str(), 0) == 0;
  });
  // The first of these quotes a pattern, which could hold the name of any other.
  for (const char* option : {"exclude_nodes", "exclude_ops", "ops_to_cluster", "auto_jit",
                             "clustering_fuel", "min_cluster_size", "max_cluster_size"}) {
    if (reason.find(option) == std::string_view::npos) continue;
    Analysis::Remedy remedy;
    remedy.set_option(option);
    remedy.set_value(AsUtf8(changed.Get(option).value_or("")));
    return remedy;
  }
  return std::nullopt;
}

}  // namespace clusterjit
