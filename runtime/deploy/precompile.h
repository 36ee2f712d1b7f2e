#ifndef CLUSTERJIT_RUNTIME_DEPLOY_PRECOMPILE_H_
#define CLUSTERJIT_RUNTIME_DEPLOY_PRECOMPILE_H_

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/jit/precompile_report.h"
#include "runtime/session.h"

// Fills a cache ahead of time, and checks one before a deployment. Both run the model on
// ProbeShapes(), or with `compile_mode=strict` on the named shapes alone.
namespace clusterjit {

struct Deployment {
  std::function<absl::StatusOr<std::unique_ptr<Session>>(SessionConfig)> open;
  SessionConfig config;
  RunConfig run;                  // To stop it early.
  Feeds feeds;                    // Inputs that must not be drawn at random.
  std::vector<DimValues> shapes;  // Named shapes.
};

// Stores the symbolic executables, and specialised ones for the named shapes, for each of `cpus`,
// and lets all users read them.
absl::StatusOr<PrecompileReport> Precompile(const Deployment& deployment,
                                            const std::vector<std::string>& cpus);

struct DeployCheck {
  int hits = 0;
  std::vector<ClusterProblem> misses;
  std::vector<ClusterProblem> unchecked;
};

// Finds what this machine would compile, by compiling it. It changes nothing in the cache.
absl::StatusOr<DeployCheck> CheckDeployment(const Deployment& deployment);

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_DEPLOY_PRECOMPILE_H_
