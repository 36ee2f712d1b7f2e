#ifndef CLUSTERJIT_RUNTIME_JIT_ENVIRONMENT_H_
#define CLUSTERJIT_RUNTIME_JIT_ENVIRONMENT_H_

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/target/target.h"
#include "frontend/loading/model.h"
#include "frontend/ops/op_table.h"
#include "runtime/base/background.h"
#include "runtime/events/event_sender.h"
#include "runtime/events/profile.h"
#include "runtime/exec/executable.h"
#include "runtime/exec/thread_pool.h"
#include "runtime/options.h"

namespace clusterjit {

class CacheExport;
class DiskCache;
struct CompileProgress;
struct SessionConfig;

// What the clusters and nodes of one session share.
struct Environment {
  // Checks the options, and resolves those that depend on the machine.
  static absl::StatusOr<std::unique_ptr<Environment>> Create(const SessionConfig& config,
                                                             const Model& model,
                                                             const OpTable& table);

  const Options options;
  const std::string model_name;  // As in events.
  const OpTable& table;
  // The first is compiled for. The others are levels whose cached code serves too, best first.
  const std::vector<Target> targets;
  const std::shared_ptr<const WeightStore> weights;
  const std::function<void(const CompileProgress&)> on_compile;
  const std::shared_ptr<DiskCache> disk;  // Null if the persistent cache is off.
  CacheExport* const cache_export;
  EventSender events;
  const std::shared_ptr<ThreadPool> pool_on_host;  // Null unless the host lends its threads.
  Machine machine;
  Profile profile;
  Background background;

  std::atomic<int64_t> evaluated_nodes = 0;
  std::atomic<int64_t> host_kernel_runs = 0;
  std::atomic<bool> warned_of_unwritable_cache = false;
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_JIT_ENVIRONMENT_H_
