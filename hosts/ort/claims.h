#ifndef CLUSTERJIT_HOSTS_ORT_CLAIMS_H_
#define CLUSTERJIT_HOSTS_ORT_CLAIMS_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "hosts/ort/graph_reader.h"
#include "hosts/ort/settings.h"
#include "runtime/partition.h"

namespace clusterjit::ort {

struct Claims {
  struct Leftover {
    int node = 0;  // A position in the graph's nodes.
    std::string reason;
    bool uncompilable = false;  // As opposed to being left by choice.
  };

  std::vector<Partition::Cluster> clusters;
  std::vector<Leftover> leftovers;
};

// Clusters the graph, and keeps the clusters that are likely to beat ONNX Runtime's own kernels.
absl::StatusOr<Claims> ChooseClaims(const OfferedGraph& offered, const Settings& settings);

}  // namespace clusterjit::ort

#endif  // CLUSTERJIT_HOSTS_ORT_CLAIMS_H_
