#ifndef CLUSTERJIT_HOSTS_ORT_PROVIDER_H_
#define CLUSTERJIT_HOSTS_ORT_PROVIDER_H_

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "hosts/ort/api.h"
#include "hosts/ort/claims.h"
#include "hosts/ort/graph_reader.h"
#include "hosts/ort/settings.h"
#include "passes/pipeline.h"
#include "runtime/cluster_set.h"

namespace clusterjit::ort {

// clusterjit's part in one session of ONNX Runtime.
//
// ONNX Runtime offers each subgraph and then the main graph, and does so again whenever it has
// inlined a function. It never says that it has finished, so the clusters are announced only when
// it creates the first kernel or, if nothing was claimed, at the first run.
class Provider : public OrtEp {
 public:
  // `host_version` is the 24 of ONNX Runtime 1.24.
  Provider(Settings settings, int host_version, Ort::Logger logger);
  ~Provider();

 private:
  class Kernel;

  absl::Status Claim(Ort::ConstGraph source, OrtEpGraphSupportInfo* support);
  Claims Choose(const OfferedGraph& offered, bool is_main) const;
  absl::Status Adopt(const OrtGraph** graphs, const OrtNode** fused_nodes, size_t count,
                     OrtNodeComputeInfo** kernels);
  absl::Status OpenSet();
  absl::Status StartOnce();
  absl::Status Start();
  void Log(OrtLoggingLevel level, const std::string& message) const;

  const Settings settings_;
  const int host_version_;
  const Ort::Logger logger_;

  uint64_t fingerprint_ = 0;
  std::string model_name_;
  std::vector<Graph> adopted_;
  std::vector<UnclusteredNode> left_;
  std::vector<UnclusteredNode> left_in_this_round_;
  // Of the graph that was offered last. They know more extents than ONNX Runtime's do.
  absl::flat_hash_map<std::string, ValueType> inferred_types_;

  std::once_flag started_;
  absl::Status start_status_;
  std::unique_ptr<ClusterSet> set_;
  std::vector<const ClusterSet::Cluster*> clusters_;  // For each of `adopted_`.
};

}  // namespace clusterjit::ort

#endif  // CLUSTERJIT_HOSTS_ORT_PROVIDER_H_
