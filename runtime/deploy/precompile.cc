#include "runtime/deploy/precompile.h"

#include <filesystem>
#include <set>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "proto/report.pb.h"
#include "proto/xla_activity.pb.h"
#include "runtime/cache/cache_folder.h"
#include "runtime/jit/cache_export.h"
#include "runtime/probe_shapes.h"

namespace clusterjit {
namespace {

namespace fs = std::filesystem;
using Mode = Options::CompileMode;

// Runs the model in a new session, and returns its statistics.
absl::StatusOr<SessionStatistics> Exercise(const Deployment& deployment, SessionConfig config,
                                           Mode mode) {
  config.options.compile_mode = mode;
  config.options.cache_read_only = true;
  config.options.check_numerics = false;  // The inputs are random.
  config.options.dump_dir.clear();
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<Session> session, deployment.open(std::move(config)));
  if (mode == Mode::kDynamic) {
    ABSL_RETURN_IF_ERROR(
        RunOnProbeShapes(*session, deployment.feeds, deployment.shapes, deployment.run));
    return session->Statistics();
  }
  for (const DimValues& shape :
       deployment.shapes.empty() ? std::vector<DimValues>(1) : deployment.shapes) {
    ABSL_ASSIGN_OR_RETURN(const Feeds feeds, session->CompleteFeeds(deployment.feeds, shape));
    ABSL_RETURN_IF_ERROR(session->Run(feeds, {}, deployment.run).status());
  }
  return session->Statistics();
}

std::vector<ClusterProblem> UnreachedClusters(const SessionStatistics& statistics) {
  std::vector<ClusterProblem> unreached;
  for (const SessionStatistics::Cluster& cluster : statistics.clusters()) {
    if (cluster.runs() > 0) continue;
    unreached.push_back({cluster.name(), "", "no run reached it; give inputs that do"});
  }
  return unreached;
}

absl::Status AddPermissions(const fs::path& path, fs::perms wanted) {
  std::error_code error;
  if ((fs::status(path, error).permissions() & wanted) != wanted || error) {
    fs::permissions(path, wanted, fs::perm_options::add, error);
  }
  if (!error) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("cannot let all users read '", path.string(), "': ", error.message()));
}

// Opens a folder to all users, whatever the umask, if it is new or holds nothing but the cache.
absl::StatusOr<CacheFolder> MakePublicFolder(const std::string& cache_dir) {
  std::error_code error;
  const fs::path path = fs::absolute(cache_dir, error);
  std::vector<fs::path> to_open;
  for (fs::path part = path; !fs::exists(part, error) && part.has_relative_path();
       part = part.parent_path()) {
    to_open.push_back(part);
  }
  const absl::StatusOr<CacheFolder> folder = CacheFolder::FindOrCreate(path, /*is_private=*/false);
  if (!folder.ok()) return absl::FailedPreconditionError(folder.status().message());
  if (folder->path() != path) {
    return absl::FailedPreconditionError(
        absl::StrCat("any user can write to '", cache_dir,
                     "', so no other user would trust its entries; name a new folder within it"));
  }
  if (folder->Files().size() == folder->Names().size()) to_open.push_back(path);
  for (const fs::path& part : to_open) {
    ABSL_RETURN_IF_ERROR(AddPermissions(part, fs::perms{0555}));
  }
  return folder;
}

class MissCollector final : public XlaActivityListener {
 public:
  explicit MissCollector(DeployCheck& check) : check_(check) {}

  absl::Status Listen(const XlaAutoClusteringActivity& /*activity*/) override { return {}; }
  absl::Status Listen(const XlaJitCompilationActivity& activity) override {
    if (activity.used_persistent_cache()) {
      ++check_.hits;
    } else {
      check_.misses.push_back(
          {activity.cluster_name(), activity.signature(), activity.disk_miss_reason()});
    }
    return {};
  }
  // A compile that fails has a remark on its whole cluster, and no event.
  absl::Status Listen(const XlaOptimizationRemark& remark) override {
    if (remark.warning() == XlaOptimizationRemark::UNIMPLEMENTED_OPERATION &&
        !remark.cluster_name().empty() && remark.node_name().empty()) {
      check_.misses.push_back({remark.cluster_name(), "", remark.debug_information()});
    }
    return {};
  }

 private:
  DeployCheck& check_;
};

absl::Status RequireCache(const Options& options) {
  if (!options.cache_dir.empty()) return absl::OkStatus();
  return absl::FailedPreconditionError("the persistent cache is off, since cache_dir is empty");
}

}  // namespace

absl::StatusOr<PrecompileReport> Precompile(const Deployment& deployment,
                                            const std::vector<std::string>& cpus) {
  SessionConfig config = deployment.config;
  ABSL_RETURN_IF_ERROR(RequireCache(config.options));
  std::vector<Target> targets;
  for (const std::string& cpu : cpus) {
    ABSL_ASSIGN_OR_RETURN(targets.emplace_back(), ResolveTarget(cpu));
  }
  ABSL_RETURN_IF_ERROR(MakePublicFolder(config.options.cache_dir).status());
  DiskCache::Config disk = DiskCache::Config::From(config.options);
  disk.read_only = false;
  CacheExport exported(std::move(disk), std::move(targets));
  config.cache_export = &exported;
  // The runs load what has just been stored, unless this machine can run none of it.
  config.options.cpu = "native";

  const bool is_strict = config.options.compile_mode == Mode::kStrict;
  ABSL_ASSIGN_OR_RETURN(const SessionStatistics statistics,
                        Exercise(deployment, config, is_strict ? Mode::kStrict : Mode::kDynamic));
  if (!is_strict && !deployment.shapes.empty()) {
    ABSL_RETURN_IF_ERROR(Exercise(deployment, config, Mode::kStrict).status());
  }

  PrecompileReport report = std::move(exported.report);
  std::set<std::string> paths;
  std::erase_if(report.entries,
                [&](const auto& entry) { return !paths.insert(entry.path).second; });
  for (const std::string& path : paths) {
    if (std::error_code error; !fs::exists(path, error)) {
      return absl::FailedPreconditionError(absl::StrCat(
          "'", path, "' was deleted meanwhile; the model may need more than cache_max_bytes"));
    }
    ABSL_RETURN_IF_ERROR(AddPermissions(path, fs::perms{0444}));
  }
  for (ClusterProblem& gap : UnreachedClusters(statistics)) report.gaps.push_back(std::move(gap));
  return report;
}

absl::StatusOr<DeployCheck> CheckDeployment(const Deployment& deployment) {
  SessionConfig config = deployment.config;
  ABSL_RETURN_IF_ERROR(RequireCache(config.options));
  DeployCheck check;
  config.listeners.push_back(std::make_shared<MissCollector>(check));
  const Mode mode = config.options.compile_mode == Mode::kStrict ? Mode::kStrict : Mode::kDynamic;
  ABSL_ASSIGN_OR_RETURN(const SessionStatistics statistics,
                        Exercise(deployment, std::move(config), mode));
  check.unchecked = UnreachedClusters(statistics);
  return check;
}

}  // namespace clusterjit
