#ifndef CLUSTERJIT_RUNTIME_EXPORT_EXPORT_H_
#define CLUSTERJIT_RUNTIME_EXPORT_EXPORT_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/deploy/precompile.h"
#include "runtime/jit/precompile_report.h"
#include "runtime/session.h"

namespace clusterjit {

struct ExportRequest {
  Deployment deployment;       // Its named shapes get specialised code. It has no feeds or log.
  std::vector<Feeds> samples;  // Inputs that must not be drawn at random, for one run each.
  bool probes = true;          // Whether to cover other shapes than those.
  std::vector<std::string> cpus;
  std::string weights_name;
  bool embeds_weights = false;
  std::string folder;  // An empty one.
};

struct ExportReport {
  struct Entry {
    std::string cluster;
    std::string cpu;
    std::string signature;
    bool symbolic = false;
  };

  std::string architecture;
  std::vector<std::string> cpus;  // Best first.
  std::vector<Entry> entries;
  std::vector<ClusterProblem> gaps;
  std::vector<Extents> sample_shapes;  // Of the inputs, in a run that succeeded.
  int objects = 0;
};

// Writes the weights file, unless it is embedded, and objects named 0.o, 1.o..., which make a
// library when they are linked with runtime/standalone. Unimplemented if a node needs a host
// kernel.
absl::StatusOr<ExportReport> ExportModel(const ExportRequest& request);

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_EXPORT_EXPORT_H_
