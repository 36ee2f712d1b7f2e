#ifndef CLUSTERJIT_RUNTIME_EXPORT_GRAPH_IMAGE_H_
#define CLUSTERJIT_RUNTIME_EXPORT_GRAPH_IMAGE_H_

#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/export/library_code.h"

namespace clusterjit {

struct ExportedCluster {
  int number = 0;
  std::set<int> checked_nodes;
};

// Writes the recorded graph and its bodies, which come first. `inputs` are those that a run gives;
// the others keep their defaults.
absl::StatusOr<std::vector<standalone::ModelImage::Graph>> WriteGraphs(
    const Recorder& recorder, const std::vector<ValueId>& inputs,
    const std::map<const Node*, ExportedCluster>& clusters, LibraryParts& parts);

absl::StatusOr<standalone::ModelImage::Port> WritePort(const std::string& name,
                                                       const ValueType& type, ImageWriter& image);

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_EXPORT_GRAPH_IMAGE_H_
