#include "runtime/analysis/remedies.h"

#include <fnmatch.h>

#include <string>
#include <vector>

#include "runtime/base/names.h"

namespace clusterjit {

Analysis::Remedy RemedyFor(const std::string& option, const Node& node, const Options& options) {
  Options changed;  // For most options, the default stands in nobody's way.
  changed.ops_to_cluster = options.ops_to_cluster;
  changed.ops_to_cluster.push_back(node.op);
  changed.exclude_ops = options.exclude_ops;
  std::erase(changed.exclude_ops, node.op);
  changed.exclude_nodes = options.exclude_nodes;
  std::erase_if(changed.exclude_nodes, [&](const std::string& pattern) {
    return node.name == pattern || fnmatch(pattern.c_str(), node.name.c_str(), 0) == 0;
  });
  Analysis::Remedy remedy;
  remedy.set_option(option);
  remedy.set_value(AsUtf8(changed.Get(option).value_or("")));
  return remedy;
}

}  // namespace clusterjit
