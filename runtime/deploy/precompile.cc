#include "runtime/deploy/precompile.h"

#include <filesystem>
#include <set>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "proto/report.pb.h"
#include "runtime/base/names.h"
#include "runtime/cache/cache_folder.h"
#include "runtime/jit/cache_export.h"
#include "runtime/probe_shapes.h"

namespace clusterjit {
namespace {

namespace fs = std::filesystem;
using Mode = Options::CompileMode;

// The clusters that a deployment's sessions have got code for, and the problems on the way.
class Coverage {
 public:
  // `config` is for its sessions.
  Coverage(const Deployment& deployment, SessionConfig config)
      : deployment_(deployment), config_(std::move(config)) {
    config_.options.cache_read_only = true;
    config_.options.check_numerics = false;  // The inputs are random.
    config_.options.dump_dir.clear();
  }

  // Replays the log if there is one, and runs the model in each of `modes` if that is not enough.
  absl::Status Exercise(const std::vector<Mode>& modes) {
    const bool must_run =
        !deployment_.logged || !deployment_.shapes.empty() || !deployment_.feeds.empty();
    if (deployment_.logged) {
      ABSL_ASSIGN_OR_RETURN(const bool is_enough, Replay());
      if (is_enough && !must_run) return absl::OkStatus();
    }
    for (const Mode mode : modes) {
      const absl::Status status = Run(mode);
      if (must_run || !IsRejection(status)) {
        ABSL_RETURN_IF_ERROR(status);
      } else {
        problems_.push_back({"", "", std::string(status.message())});
      }
    }
    return absl::OkStatus();
  }

  std::vector<ClusterProblem> Gaps() const {
    std::vector<ClusterProblem> gaps = problems_;
    for (const std::string& cluster : clusters_) {
      if (reached_.contains(cluster)) continue;
      gaps.push_back({cluster, "", "no run reached it; give inputs that do"});
    }
    return gaps;
  }

 private:
  absl::StatusOr<std::unique_ptr<Session>> Open(Mode mode) {
    config_.options.compile_mode = mode;
    ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Session> session, deployment_.open(config_));
    clusters_.clear();
    for (const auto& cluster : session->clustering_report().clusters()) {
      clusters_.push_back(cluster.name());
    }
    return session;
  }

  absl::Status Run(Mode mode) {
    ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<Session> session, Open(mode));
    const std::vector<DimValues>& shapes = deployment_.shapes;
    if (mode == Mode::kDynamic) {
      ABSL_RETURN_IF_ERROR(RunOnProbeShapes(*session, deployment_.feeds, shapes, deployment_.run));
    } else {
      for (const DimValues& shape : shapes.empty() ? std::vector<DimValues>(1) : shapes) {
        ABSL_RETURN_IF_ERROR(
            session->FindRunnableFeeds(deployment_.feeds, shape, /*seed=*/0, deployment_.run)
                .status());
      }
    }
    const SessionStatistics statistics = session->Statistics();
    for (const SessionStatistics::Cluster& cluster : statistics.clusters()) {
      if (cluster.runs() > 0) reached_.insert(cluster.name());
    }
    return absl::OkStatus();
  }

  // Whether every event could be replayed, and `cache_only` would then let a session open.
  absl::StatusOr<bool> Replay() {
    ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<Session> session, Open(Mode::kAuto));
    for (const XlaJitCompilationActivity& event : *deployment_.logged) {
      const absl::Status status = session->Replay(event, deployment_.run);
      if (status.ok()) {
        reached_.insert(event.cluster_name());
      } else if (IsRejection(status)) {
        problems_.push_back({event.cluster_name(), event.signature(),
                             absl::StrCat(status.message(), "; common shapes stand in for it")});
      } else {
        return status;
      }
    }
    ABSL_RETURN_IF_ERROR(session->WaitForCompiles(deployment_.run));
    std::set<std::string> in_main_graph;
    for (const NodeSpec& node : session->nodes()) in_main_graph.insert(AsUtf8(node.name));
    for (const auto& cluster : session->clustering_report().clusters()) {
      if (reached_.contains(cluster.name())) continue;
      for (const auto& node : cluster.nodes()) {
        if (in_main_graph.contains(node.name())) return false;
      }
    }
    return problems_.empty();
  }

  const Deployment& deployment_;
  SessionConfig config_;
  std::vector<std::string> clusters_;
  std::set<std::string> reached_;
  std::vector<ClusterProblem> problems_;
};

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
  std::vector<Mode> modes = {is_strict ? Mode::kStrict : Mode::kDynamic};
  if (!is_strict && !deployment.shapes.empty()) modes.push_back(Mode::kStrict);
  Coverage coverage(deployment, std::move(config));
  ABSL_RETURN_IF_ERROR(coverage.Exercise(modes));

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
  for (ClusterProblem& gap : coverage.Gaps()) report.gaps.push_back(std::move(gap));
  return report;
}

absl::StatusOr<DeployCheck> CheckDeployment(const Deployment& deployment) {
  SessionConfig config = deployment.config;
  ABSL_RETURN_IF_ERROR(RequireCache(config.options));
  DeployCheck check;
  config.listeners.push_back(std::make_shared<MissCollector>(check));
  const Mode mode = config.options.compile_mode == Mode::kStrict ? Mode::kStrict : Mode::kDynamic;
  Coverage coverage(deployment, std::move(config));
  ABSL_RETURN_IF_ERROR(coverage.Exercise({mode}));
  check.unchecked = coverage.Gaps();
  return check;
}

}  // namespace clusterjit
