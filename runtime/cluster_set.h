#ifndef CLUSTERJIT_RUNTIME_CLUSTER_SET_H_
#define CLUSTERJIT_RUNTIME_CLUSTER_SET_H_

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ir/datum.h"
#include "ir/graph.h"
#include "runtime/run_config.h"
#include "runtime/session.h"

// The second of two steps for a host that keeps its own executor: compile and run this cluster. The
// first is in partition.h.
namespace clusterjit {

struct Remark;  // Defined in runtime/events.h.

// Clusters that share what a session's do: its id in events, options, listeners, caches and memory.
// Thread-safe.
class ClusterSet {
 public:
  class Cluster;  // Lives as long as its set.

  static absl::StatusOr<std::unique_ptr<ClusterSet>> Create(const SessionConfig& config,
                                                            uint64_t model_fingerprint = 0);
  // As ~Session().
  ~ClusterSet();

  // Sends the clustering event. A host that takes only some clusters edits a copy of the report.
  // `host_options` join the event's own.
  void Announce(const ClusteringReport& report,
                const std::map<std::string, std::string>& host_options = {});
  // Sends a remark on work that the host keeps.
  void SendRemark(const Remark& remark);
  // The same for many, with one event for all nodes that are alike.
  void SendRemarks(const std::vector<Remark>& remarks);

  // Makes one cluster of all of `graph`, whose ops must be ones that can be compiled. Its constants
  // are its weights, and must stay valid. Its declared shapes are advice: they say which extents
  // are expected to vary.
  absl::StatusOr<const Cluster*> Add(std::string name, Graph graph);

  // Loads or compiles code as the options say, and runs it. `inputs` and the results are ordered as
  // the graph's; an input with a default may be monostate. Otherwise as Session::RunPositional().
  absl::StatusOr<std::vector<Datum>> Run(const Cluster& cluster, absl::Span<const Datum> inputs,
                                         const RunConfig& config = {}) const;

  void WaitForCompiles() const;
  bool IsCompilingInBackground() const;
  SessionStatistics Statistics() const;

 private:
  struct Impl;
  explicit ClusterSet(std::unique_ptr<Impl> impl);

  std::unique_ptr<Impl> impl_;
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_CLUSTER_SET_H_
