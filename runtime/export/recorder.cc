#include "runtime/export/recorder.h"

#include <algorithm>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "runtime/base/names.h"
#include "runtime/graph/cluster_runner.h"

namespace clusterjit {
namespace {

// On random inputs, a loop may never end.
constexpr int64_t kMostTrips = 10'000;
constexpr size_t kMostExamplesOfRun = 64;
constexpr size_t kMostNodesNamed = 20;

}  // namespace

class Recorder::Runner final : public NodeRunner {
 public:
  Runner(const Node& node, std::unique_ptr<NodeRunner> runner, Watched& watched,
         const Steering& steering)
      : node_(node), runner_(std::move(runner)), watched_(watched), steering_(steering) {}

  absl::Status Run(absl::Span<const Datum* const> inputs, absl::Span<Datum> outputs,
                   const RunControl& control) override {
    if (watched_.recording.signatures != nullptr) {
      ABSL_RETURN_IF_ERROR(Record(inputs));
      return runner_->Run(inputs, outputs, control);
    }
    std::vector<const Datum*> changed(inputs.begin(), inputs.end());
    const auto steered = steering_.find(&node_);
    const Datum none, yes = Tensor::Of<bool>({}, {true});
    Datum first;
    if (node_.op == "If") {
      if (steered != steering_.end())
        changed[0] = &(first = Tensor::Of<bool>({}, {steered->second != 0}));
    } else if (steered != steering_.end()) {
      changed[0] = &(first = Tensor::Of<int64_t>({}, {steered->second}));
      changed[1] = &none;
    } else if (const Tensor* trips = std::get_if<Tensor>(inputs[0]);
               trips == nullptr || (trips->size() == 1 && trips->IntAt(0) > kMostTrips)) {
      changed[0] = &(first = Tensor::Of<int64_t>({}, {kMostTrips}));
      if (trips == nullptr && node_.inputs[1] == kNoValue) changed[1] = &yes;
    }
    return runner_->Run(changed, outputs, control);
  }

 private:
  absl::Status Record(absl::Span<const Datum* const> inputs) {
    const Recording& recording = watched_.recording;
    std::vector<Argument> arguments;
    for (size_t i = 0; i < inputs.size(); ++i) {
      arguments.push_back({std::get_if<Tensor>(inputs[i]), inputs[i] == recording.constants[i]});
      CLUSTERJIT_REQUIRE(arguments[i].tensor != nullptr, Describe(node_),
                         ": an input is no tensor");
    }
    std::string key(recording.signatures->Key(arguments, Form::kSpecialized).view());
    auto& seen = watched_.in_this_run;
    if (seen.size() == kMostExamplesOfRun ||
        std::ranges::any_of(seen, [&](const auto& other) { return other.first == key; }))
      return absl::OkStatus();
    ABSL_ASSIGN_OR_RETURN(SavedArguments saved, recording.signatures->Save(arguments));
    seen.emplace_back(std::move(key), std::make_shared<const SavedArguments>(std::move(saved)));
    return absl::OkStatus();
  }

  const Node& node_;
  std::unique_ptr<NodeRunner> runner_;
  Watched& watched_;
  const Steering& steering_;
};

absl::Status Recorder::Start(const Graph& graph, absl::Span<const UnclusteredNode> unclustered,
                             Environment& environment) {
  graph_ = &graph;
  environment_ = &environment;
  std::vector<std::string> obstacles;
  for (const auto& [node, reason, uncompilable] : unclustered) {
    if (node.op != "If" && node.op != "Loop")
      obstacles.push_back(absl::StrCat("node '", node.name, "' (", node.op, "): ", reason));
  }
  for (const auto* ids : {&graph.inputs, &graph.outputs}) {
    for (const ValueId id : *ids) {
      const auto& [name, type, constant] = graph.values[id];
      if (type.kind == ValueType::Kind::kSequence || type.kind == ValueType::Kind::kMap ||
          type.is_optional || type.dtype == DType::kString)
        obstacles.push_back(absl::StrCat("'", name, "' is not a tensor of numbers"));
    }
  }
  if (obstacles.empty()) return absl::OkStatus();
  if (const size_t count = obstacles.size(); count > kMostNodesNamed + 1) {
    obstacles.resize(kMostNodesNamed);
    obstacles.push_back(absl::StrCat("and ", count - kMostNodesNamed, " more"));
  }
  return absl::UnimplementedError(absl::StrCat(
      "the model cannot be exported, since a library runs only compiled clusters, If and Loop: ",
      absl::StrJoin(obstacles, "; ")));
}

std::unique_ptr<NodeRunner> Recorder::Wrap(const NodeSite& site,
                                           std::unique_ptr<NodeRunner> runner) {
  Watched& watched = nodes_[&site.node];
  watched.recording = {site.constants, site.uses};
  if (site.node.domain == kClusterDomain)
    watched.recording.signatures = &static_cast<ClusterRunner&>(*runner).policy().signatures();
  return std::make_unique<Runner>(site.node, std::move(runner), watched, steering);
}

void Recorder::EndRun(bool succeeded) {
  successful_runs_ += succeeded ? 1 : 0;
  for (auto& [node, watched] : nodes_) {
    const auto seen = std::exchange(watched.in_this_run, {});
    if (!succeeded) continue;
    std::vector<Example>& examples = watched.recording.examples;
    for (const auto& [key, saved] : seen) {
      const auto [entry, is_new] = watched.positions.try_emplace(key, examples.size());
      if (is_new) examples.push_back({saved});
      // Shapes that change from trip to trip are left to symbolic code.
      examples[entry->second].is_named |= has_named_shapes && seen.size() == 1;
    }
  }
}

}  // namespace clusterjit
