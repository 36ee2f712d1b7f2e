#include "hosts/ort/provider.h"

#include <filesystem>
#include <system_error>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "frontend/loading/model_fingerprint.h"
#include "hosts/ort/claims.h"
#include "hosts/ort/kernel_call.h"
#include "runtime/base/background.h"
#include "runtime/events.h"
#include "runtime/graph/reports.h"

namespace clusterjit::ort {
namespace {

// Earlier versions number fused nodes from 0 in every offer, and then fail on the equal names.
constexpr int kFirstVersionWithUniqueNames = 25;

Provider& Self(OrtEp* provider) { return *static_cast<Provider*>(provider); }

Claims LeaveAll(const Graph& graph, const std::string& reason) {
  Claims claims;
  for (int node = 0; node < graph.nodes.size(); ++node) claims.leftovers.push_back({node, reason});
  return claims;
}

}  // namespace

// Runs one cluster. ONNX Runtime has one kernel for each fused node, so it needs no other state.
class Provider::Kernel : public OrtNodeComputeInfo {
 public:
  Kernel(Provider& provider, int cluster)
      : OrtNodeComputeInfo{}, provider_(provider), cluster_(cluster) {
    ort_version_supported = ORT_API_VERSION;
    CreateState = [](OrtNodeComputeInfo* self, OrtNodeComputeContext*, void** state) noexcept {
      *state = nullptr;
      return Guarded([&] { return static_cast<Kernel*>(self)->provider_.StartOnce(); });
    };
    Compute = [](OrtNodeComputeInfo* self, void*, OrtKernelContext* context) noexcept {
      const Kernel& kernel = *static_cast<Kernel*>(self);
      const Provider& owner = kernel.provider_;
      return Guarded(
          [&] { return CallCluster(*owner.set_, *owner.clusters_[kernel.cluster_], context); });
    };
    ReleaseState = [](OrtNodeComputeInfo*, void*) noexcept {};
  }

 private:
  Provider& provider_;
  const int cluster_;
};

Provider::Provider(Settings settings, int host_version, Ort::Logger logger)
    : OrtEp{}, settings_(std::move(settings)), host_version_(host_version), logger_(logger) {
  ort_version_supported = ORT_API_VERSION;
  GetName = [](const OrtEp*) noexcept -> const char* { return kProviderName; };
  GetCapability = [](OrtEp* self, const OrtGraph* graph, OrtEpGraphSupportInfo* claims) noexcept {
    return Guarded([&] { return Self(self).Claim(Ort::ConstGraph(graph), claims); });
  };
  Compile = [](OrtEp* self, const OrtGraph** graphs, const OrtNode** fused_nodes, size_t count,
               OrtNodeComputeInfo** kernels, OrtNode**) noexcept {
    return Guarded([&] { return Self(self).Adopt(graphs, fused_nodes, count, kernels); });
  };
  ReleaseNodeComputeInfos = [](OrtEp*, OrtNodeComputeInfo** kernels, size_t count) noexcept {
    for (size_t i = 0; i < count; ++i) delete static_cast<Kernel*>(kernels[i]);
  };
  OnRunStart = [](OrtEp* self, const OrtRunOptions*) noexcept {
    return Guarded([&] { return Self(self).StartOnce(); });
  };
}

// Python closes a session while it holds its global lock, which a background compile may need for
// a listener. So the wait for that compile is left to another thread.
Provider::~Provider() {
  if (set_ == nullptr || !set_->IsCompilingInBackground()) return;
  DestroyOnAnotherThread(std::move(set_));
}

absl::Status Provider::Claim(Ort::ConstGraph source, OrtEpGraphSupportInfo* support) {
  const bool is_main = source.GetParentNode() == nullptr;
  const OfferedGraph offered = ReadGraph(source);
  const Graph& graph = offered.graph;
  Claims claims = Choose(offered, is_main);

  // The clusters get copies of their weights, so ONNX Runtime need not keep its own.
  const OrtNodeFusionOptions fusion{ORT_API_VERSION, /*drop_constant_initializers=*/true};
  inferred_types_.clear();
  for (const Partition::Cluster& cluster : claims.clusters) {
    for (const ValueId id : cluster.graph.inputs) {
      inferred_types_[cluster.graph.values[id].name] = cluster.graph.values[id].type;
    }
    std::vector<const OrtNode*> nodes;
    for (const int position : cluster.nodes) nodes.push_back(offered.sources[position]);
    Ort::ThrowOnError(Ort::GetEpApi().EpGraphSupportInfo_AddNodesToFuse(support, nodes.data(),
                                                                        nodes.size(), &fusion));
  }
  for (auto& [position, reason, uncompilable] : claims.leftovers) {
    const Node& node = graph.nodes[position];
    if (node.domain == kProviderName) continue;  // A cluster of an earlier round.
    left_in_this_round_.push_back({{node.name, node.op}, std::move(reason), uncompilable});
  }
  if (is_main) {
    left_ = std::exchange(left_in_this_round_, {});
    if (fingerprint_ == 0) fingerprint_ = FingerprintModelGraph(graph);
    model_name_ = std::filesystem::path(source.GetModelPath()).filename();
    if (model_name_.empty()) model_name_ = graph.name.c_str();
  }
  return absl::OkStatus();
}

Claims Provider::Choose(const OfferedGraph& offered, bool is_main) const {
  if (host_version_ < kFirstVersionWithUniqueNames && (!is_main || !adopted_.empty())) {
    return LeaveAll(offered.graph,
                    "before version 1.25, ONNX Runtime can give away only nodes of the main graph "
                    "that are not inside a function");
  }
  absl::StatusOr<Claims> claims = ChooseClaims(offered, settings_);
  if (claims.ok()) return *std::move(claims);
  Log(ORT_LOGGING_LEVEL_WARNING,
      absl::StrCat("cannot cluster graph '", offered.graph.name, "': ", claims.status().message()));
  return LeaveAll(offered.graph, "its graph could not be clustered");
}

absl::Status Provider::Adopt(const OrtGraph** graphs, const OrtNode** fused_nodes, size_t count,
                             OrtNodeComputeInfo** kernels) {
  // An option's error reaches the caller from here, whereas that of a kernel is only logged.
  if (fingerprint_ != 0) ABSL_RETURN_IF_ERROR(OpenSet());
  const size_t first = adopted_.size();
  absl::flat_hash_map<std::string, Tensor> copies;
  for (size_t i = 0; i < count; ++i) {
    const Ort::ConstNode fused(fused_nodes[i]);
    Graph graph = ReadFusedGraph(Ort::ConstGraph(graphs[i]), fused).graph;
    if (const size_t fed = fused.GetInputs().size(); graph.inputs.size() > fed) {
      return absl::InternalError(
          absl::StrCat("cannot read initializer '", graph.values[graph.inputs[fed]].name, "'"));
    }
    for (const ValueId id : graph.inputs) {
      const auto found = inferred_types_.find(graph.values[id].name);
      if (found != inferred_types_.end()) graph.values[id].type = found->second;
    }
    for (ValueInfo& value : graph.values) {
      if (!value.constant.present()) continue;
      Tensor& copy = copies[value.name];
      if (!copy.present()) {
        ABSL_ASSIGN_OR_RETURN(copy, value.constant.Clone());
      }
      value.constant = copy;
    }
    adopted_.push_back(std::move(graph));
  }
  for (size_t i = 0; i < count; ++i) kernels[i] = new Kernel(*this, static_cast<int>(first + i));
  return absl::OkStatus();
}

absl::Status Provider::OpenSet() {
  if (set_ != nullptr) return absl::OkStatus();
  SessionConfig config{.options = settings_.options,
                       .thread_pool = LentThreads(settings_.options.threads)};
  if (config.options.model_name.empty()) config.options.model_name = model_name_;
  ABSL_ASSIGN_OR_RETURN(set_, ClusterSet::Create(config, fingerprint_));
  return absl::OkStatus();
}

absl::Status Provider::StartOnce() {
  std::call_once(started_, [this] { start_status_ = Start(); });
  return start_status_;
}

absl::Status Provider::Start() {
  ABSL_RETURN_IF_ERROR(OpenSet());
  PipelineResult outcome{.unclustered = std::move(left_)};
  int64_t nodes = std::ssize(outcome.unclustered);
  for (Graph& graph : adopted_) {
    ClusterRecord& record =
        outcome.clusters.emplace_back(absl::StrCat("cluster_", clusters_.size()));
    for (const Node& node : graph.nodes) record.nodes.push_back({node.name, node.op});
    nodes += std::ssize(graph.nodes);
    ABSL_ASSIGN_OR_RETURN(clusters_.emplace_back(), set_->Add(record.name, std::move(graph)));
  }
  set_->Announce(MakeClusteringReport(outcome, nodes),
                 {{"claim_all", settings_.claim_all ? "true" : "false"},
                  {"session_tag", settings_.session_tag}});
  std::vector<Remark> remarks;
  for (const auto& [node, reason, uncompilable] : outcome.unclustered) {
    Log(ORT_LOGGING_LEVEL_INFO,
        absl::StrCat("left node '", node.name, "' (", node.op, "): ", reason));
    if (!uncompilable || settings_.options.auto_jit == Options::AutoJit::kOff) continue;
    remarks.push_back(
        {RemarkKind::kUnimplemented, "ONNX Runtime runs it: " + reason, "", node.name, node.op});
  }
  set_->SendRemarks(remarks);
  return absl::OkStatus();
}

void Provider::Log(OrtLoggingLevel level, const std::string& message) const {
  ORT_CXX_LOG_NOEXCEPT(logger_, level, ("clusterjit: " + message).c_str());
}

}  // namespace clusterjit::ort
