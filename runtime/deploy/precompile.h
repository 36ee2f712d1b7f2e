#ifndef CLUSTERJIT_RUNTIME_DEPLOY_PRECOMPILE_H_
#define CLUSTERJIT_RUNTIME_DEPLOY_PRECOMPILE_H_

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/xla_activity.pb.h"
#include "runtime/jit/precompile_report.h"
#include "runtime/session.h"

// Fills a cache ahead of time, and checks one before a deployment. Both run the model on
// probe shapes, or with `compile_mode=strict` on the named shapes alone. Given a log's events, they
// take those, and run the model only for named shapes and inputs, or where the log falls short.
namespace clusterjit {

struct Deployment {
  std::function<absl::StatusOr<std::unique_ptr<Session>>(SessionConfig)> open;
  SessionConfig config;
  RunConfig run;                  // To stop it early.
  Feeds feeds;                    // Inputs that must not be drawn at random.
  std::vector<DimValues> shapes;  // Named shapes.
  // The compile events of sessions with this model and these options.
  std::optional<std::vector<XlaJitCompilationActivity>> logged;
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
