#ifndef CLUSTERJIT_RUNTIME_JIT_PRECOMPILE_REPORT_H_
#define CLUSTERJIT_RUNTIME_JIT_PRECOMPILE_REPORT_H_

#include <string>
#include <vector>

namespace clusterjit {

// Why a cluster may still need the compiler, or was not looked at.
struct ClusterProblem {
  std::string cluster;
  std::string signature;  // Empty if it concerns the whole cluster.
  std::string reason;

  bool operator==(const ClusterProblem&) const = default;
};

struct PrecompileReport {
  struct Entry {
    std::string cluster;
    std::string cpu;
    std::string signature;
    std::string path;
    bool symbolic = false;
    bool compiled = false;  // Otherwise the cache had it already.
  };

  std::vector<Entry> entries;
  std::vector<ClusterProblem> gaps;
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_JIT_PRECOMPILE_REPORT_H_
