#include "runtime/jit/environment.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "runtime/base/cores.h"
#include "runtime/base/files.h"
#include "runtime/base/names.h"
#include "runtime/cache/disk_cache.h"
#include "runtime/events/activity_log.h"
#include "runtime/jit/compile_options.h"
#include "runtime/session_config.h"

namespace clusterjit {
namespace {

absl::StatusOr<std::vector<Target>> ResolveTargets(const std::string& cpu) {
  ABSL_ASSIGN_OR_RETURN(const Target own, ResolveTarget(cpu));
  if (!CpuCanRun(own)) {
    return OptionError("cpu", absl::InvalidArgumentError(
                                  absl::StrCat("this machine cannot run ", own.level, " code")));
  }
  std::vector<Target> targets = {own};
  if (cpu != "native") return targets;
  for (Target& level : CpuLevels()) {
    if (level.Description() != own.Description()) targets.push_back(std::move(level));
  }
  return targets;
}

core::GuardPages ToCore(Options::GuardPages side) {
  return side == Options::GuardPages::kOff     ? core::GuardPages::kOff
         : side == Options::GuardPages::kAfter ? core::GuardPages::kAfter
                                               : core::GuardPages::kBefore;
}

std::unique_ptr<DiskCache> OpenCache(const Options& options) {
  if (options.cache_dir.empty()) return nullptr;
  return std::make_unique<DiskCache>(DiskCache::Config::From(options));
}

}  // namespace

absl::StatusOr<std::unique_ptr<Environment>> Environment::Create(const SessionConfig& config,
                                                                 const Model& model,
                                                                 const OpTable& table) {
  Options options = config.options;
  ABSL_RETURN_IF_ERROR(options.Validate());
  ABSL_RETURN_IF_ERROR(CheckOptimizationNames(options));
  ABSL_ASSIGN_OR_RETURN(std::vector<Target> targets, ResolveTargets(options.cpu));
  ABSL_RETURN_IF_ERROR(OptionError("dump_dir", MakeFolders(options.dump_dir)));
  std::shared_ptr<ThreadPool> pool_on_host;
  if (config.thread_pool) {
    const int lent = config.thread_pool->threads();
    if (lent < 1) return absl::InvalidArgumentError("the host's thread pool has no threads");
    if (options.threads == 0 || options.threads > lent) options.threads = lent;
    pool_on_host = std::make_shared<ThreadPool>(config.thread_pool, options.threads);
  }
  if (options.threads == 0) options.threads = UsableCores();
  ThreadPool& pool =
      pool_on_host ? *pool_on_host
                   : ThreadPool::Shared(static_cast<int>(options.threads), options.allow_spinning);

  const std::string name =
      AsUtf8(options.model_name.empty() ? model.graph.name : options.model_name);
  std::unique_ptr<Environment> environment(new Environment{
      .options = options,
      .model_name = name,
      .table = table,
      .targets = std::move(targets),
      .weights = model.weights,
      .on_compile = config.on_compile,
      .disk = OpenCache(options),
      .cache_export = config.cache_export,
      .events = EventSender(model.fingerprint, name),
      .pool_on_host = pool_on_host,
      .machine = {.pool = pool,
                  .budget = MemoryBudget(options.memory_limit),
                  .guard_pages = ToCore(options.guard_pages)},
  });
  if (!options.activity_log.empty()) {
    ABSL_ASSIGN_OR_RETURN(auto log, OpenActivityLog(options.activity_log));
    environment->events.listeners().Add(std::move(log));
  }
  for (const auto& listener : config.listeners) environment->events.listeners().Add(listener);
  return environment;
}

}  // namespace clusterjit
