#include "runtime/export/exercise.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/status/status_macros.h"
#include "runtime/probe_shapes.h"

namespace clusterjit {
namespace {

// Adds one for each way through a node whose way depends on data. `path` leads to `graph`.
void AddSteerings(const Graph& graph, const DataInputs& data_inputs, const Steering& path,
                  std::vector<Steering>& steerings) {
  for (const Node& node : graph.nodes) {
    if (node.domain == kClusterDomain) continue;
    const bool is_loop = node.op == "Loop";
    const bool follows_data =
        data_inputs.contains({&node, 0}) || (is_loop && data_inputs.contains({&node, 1}));
    const auto with = [&](int64_t way) {
      Steering steering = path;
      if (follows_data) steering[&node] = way;
      return steering;
    };
    if (follows_data) steerings.insert(steerings.end(), {with(is_loop ? 3 : 1), with(0)});
    if (follows_data && is_loop) steerings.push_back(with(1));
    for (const auto& [attribute, body] : node.bodies)
      AddSteerings(*body, data_inputs, with(is_loop ? 3 : attribute == "then_branch"), steerings);
  }
}

// Those that leave every dimension open.
Feeds WithFixedShapes(const Session& session, Feeds feeds) {
  for (const auto& [name, type] : session.inputs()) {
    const auto is_open = [](const DeclaredDim& dim) { return dim.extent < 0; };
    if (type.shape && std::ranges::any_of(*type.shape, is_open)) feeds.erase(name);
  }
  return feeds;
}

class Exerciser {
 public:
  Exerciser(const Session& session, const ExportRequest& request, const DataInputs& data_inputs,
            Recorder& recorder)
      : session_(session), request_(request), config_(request.deployment.run), recorder_(recorder) {
    AddSteerings(recorder.graph(), data_inputs, {}, steerings_);
  }

  absl::StatusOr<Feeds> Run() {
    const bool is_strict =
        request_.deployment.config.options.compile_mode == Options::CompileMode::kStrict;
    const std::vector<Feeds>& samples = request_.samples;
    const std::vector<DimValues>& shapes = request_.deployment.shapes;
    const Feeds fixed = samples.empty() ? Feeds() : WithFixedShapes(session_, samples[0]);
    // Code for the probes comes first, since it serves the most shapes.
    absl::Status probed;
    if (request_.probes && !is_strict) probed = EachWay([&] { return Probe(fixed); });
    if (!IsRejection(probed)) ABSL_RETURN_IF_ERROR(probed);
    recorder_.has_named_shapes = is_strict;
    for (const Feeds& sample : samples) ABSL_RETURN_IF_ERROR(RunOnce(sample, {}));
    recorder_.has_named_shapes = is_strict || !shapes.empty();
    for (const DimValues& shape : shapes) ABSL_RETURN_IF_ERROR(RunOnce(fixed, shape));
    if (taken_) return *std::move(taken_);
    if (const absl::Status status = RunOnce(fixed, {}); !status.ok()) {
      if (!IsRejection(status) || recorder_.successful_runs() == 0) return status;
    }
    return taken_ ? *std::move(taken_) : session_.CompleteFeeds(fixed, {});
  }

 private:
  absl::Status Probe(const Feeds& given) {
    const absl::Status status =
        RunOnProbeShapes(session_, given, request_.deployment.shapes, config_);
    const bool has_control_flow = std::ranges::any_of(
        recorder_.graph().nodes, [](const Node& node) { return node.domain != kClusterDomain; });
    if (!IsRejection(status) && !(status.ok() && has_control_flow)) return status;
    ABSL_RETURN_IF_ERROR(RunOnLongShapes(session_, given, config_));
    return status;
  }

  absl::Status RunOnce(const Feeds& given, const DimValues& dims) {
    return EachWay([&]() -> absl::Status {
      ABSL_ASSIGN_OR_RETURN(Feeds feeds, session_.FindRunnableFeeds(given, dims, 0, config_));
      if (!taken_) taken_ = std::move(feeds);
      return absl::OkStatus();
    });
  }

  // Fails if the model rejects every way.
  absl::Status EachWay(absl::FunctionRef<absl::Status()> run) {
    absl::Status outcome;
    for (const Steering& steering : steerings_) {
      recorder_.steering = steering;
      const absl::Status status = run();
      if (!status.ok() && !IsRejection(status)) return status;
      if (status.ok() || steering.empty()) outcome = status;
    }
    return outcome;
  }

  const Session& session_;
  const ExportRequest& request_;
  const RunConfig& config_;
  Recorder& recorder_;
  std::vector<Steering> steerings_{1};
  std::optional<Feeds> taken_;
};

}  // namespace

absl::StatusOr<Feeds> Exercise(const Session& session, const ExportRequest& request,
                               const DataInputs& data_inputs, Recorder& recorder) {
  return Exerciser(session, request, data_inputs, recorder).Run();
}

}  // namespace clusterjit
