#include "runtime/graph/op_runner.h"

#include <algorithm>
#include <list>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "frontend/lower.h"
#include "ir/evaluator.h"
#include "ir/work.h"
#include "runtime/base/names.h"
#include "runtime/graph/eager_runner.h"
#include "runtime/jit/environment.h"
#include "runtime/jit/signature.h"

namespace clusterjit {
namespace {

constexpr size_t kProgramsPerNode = 8;
// From here on, the evaluator takes a millisecond or so.
constexpr double kSlowWork = 250'000;

ValueType TypeOf(const Datum& value) {
  const Tensor* tensor = std::get_if<Tensor>(&value);
  if (tensor == nullptr) return {};
  ValueType type{.kind = ValueType::Kind::kTensor, .dtype = tensor->dtype()};
  type.shape.emplace();
  for (const int64_t extent : tensor->shape()) type.shape->push_back({.extent = extent});
  return type;
}

// A node as a graph of its own, which keeps small constants inside as a cluster does.
struct IsolatedNode {
  Graph graph;
  std::vector<int> inputs;   // The node's input for each of the graph's.
  std::vector<int> outputs;  // Likewise.
};

IsolatedNode Isolate(const NodeSite& site) {
  IsolatedNode isolated;
  Graph& graph = isolated.graph;
  Node node = site.node;
  const auto add_value = [&](ValueId& id) -> ValueInfo& {
    graph.values.push_back(site.graph.values[id]);
    id = static_cast<ValueId>(graph.values.size() - 1);
    return graph.values.back();
  };
  for (int i = 0; i < node.inputs.size(); ++i) {
    if (node.inputs[i] == kNoValue) continue;
    const bool overridable = std::ranges::count(site.graph.inputs, node.inputs[i]) > 0;
    Tensor& constant = add_value(node.inputs[i]).constant;
    if (constant.present() && !overridable && constant.size() <= kMaxLiteralElements) {
      constant = std::get<Tensor>(*site.constants[i]);
      continue;
    }
    constant = Tensor();
    graph.inputs.push_back(node.inputs[i]);
    isolated.inputs.push_back(i);
  }
  for (int i = 0; i < node.outputs.size(); ++i) {
    if (node.outputs[i] == kNoValue) continue;
    add_value(node.outputs[i]);
    graph.outputs.push_back(node.outputs[i]);
    isolated.outputs.push_back(i);
  }
  graph.nodes.push_back(std::move(node));
  return isolated;
}

Signatures SignaturesOf(const Graph& graph, const OpTable& table) {
  std::vector<Signatures::Parameter> parameters;
  for (const bool is_read : InputsReadByLowering(graph, table)) {
    parameters.push_back({.is_read = is_read});
  }
  return Signatures(std::move(parameters));
}

class OpRunner final : public NodeRunner {
 public:
  OpRunner(const NodeSite& site, const OpDefinition& definition, std::unique_ptr<EagerRunner> eager,
           Environment& environment, std::string cluster)
      : node_(site.node),
        definition_(definition),
        eager_(std::move(eager)),
        environment_(environment),
        cluster_(std::move(cluster)) {
    if (!definition.lower) return;
    isolated_ = Isolate(site);
    signatures_ = SignaturesOf(isolated_.graph, environment.table);
  }

  absl::Status Run(absl::Span<const Datum* const> inputs, absl::Span<Datum> outputs,
                   const RunControl& control) override {
    if (!definition_.lower) return RunEagerly(inputs, outputs, control);
    absl::InlinedVector<Argument, 8> arguments;
    for (const int i : isolated_.inputs) {
      const Tensor* tensor = std::get_if<Tensor>(inputs[i]);
      if (tensor == nullptr && eager_) return RunEagerly(inputs, outputs, control);
      CLUSTERJIT_REQUIRE(tensor != nullptr, Describe(node_), ": input ", i, " is not a tensor");
      arguments.push_back({tensor});
    }
    ABSL_ASSIGN_OR_RETURN(const std::shared_ptr<Lowering> lowering, Lower(inputs, arguments));
    if (lowering->needs_eager) return RunEagerly(inputs, outputs, control);
    if (!control.stand_in) {
      environment_.evaluated_nodes.fetch_add(1, std::memory_order_relaxed);
      if (!lowering->remarked.exchange(true)) SendRemarks(lowering->lowered);
    }

    absl::InlinedVector<Tensor, 4> tensors(arguments.size());
    for (size_t i = 0; i < arguments.size(); ++i) {
      ABSL_ASSIGN_OR_RETURN(tensors[i], arguments[i].tensor->Aligned());
    }
    absl::StatusOr<std::vector<Tensor>> results = Profiled(
        "evaluator", control, [&] { return Evaluate(lowering->lowered.program, tensors); });
    if (!results.ok()) return WithContext(Describe(node_), results.status());
    for (size_t i = 0; i < results->size(); ++i) {
      outputs[isolated_.outputs[i]] = std::move((*results)[i]);
    }
    return absl::OkStatus();
  }

 private:
  struct Lowering {
    std::string key;
    bool needs_eager = false;
    LoweredGraph lowered;
    std::atomic<bool> remarked = false;
  };

  // A node with bodies is left out, since their nodes account for its time.
  template <typename Work>
  auto Profiled(const char* kernel, const RunControl& control, Work work) -> decltype(work()) {
    if (control.profiled_run == 0 || !node_.bodies.empty()) return work();
    const Profile::Clock::time_point start = Profile::Clock::now();
    auto result = work();
    environment_.profile.Record({.run = control.profiled_run,
                                 .cluster = cluster_,
                                 .kernel = kernel,
                                 .nodes = {&node_},
                                 .start = start,
                                 .end = Profile::Clock::now()});
    return result;
  }

  absl::Status RunEagerly(absl::Span<const Datum* const> inputs, absl::Span<Datum> outputs,
                          const RunControl& control) {
    environment_.host_kernel_runs.fetch_add(1, std::memory_order_relaxed);
    return Profiled("host", control, [&] { return eager_->Run(inputs, outputs, control); });
  }

  absl::StatusOr<std::shared_ptr<Lowering>> Lower(absl::Span<const Datum* const> inputs,
                                                  Arguments arguments) {
    const SignatureKey key = signatures_->Key(arguments, Form::kSpecialized);
    {
      const std::scoped_lock lock(mutex_);
      const auto found = std::ranges::find(recent_, key.view(), &Lowering::key);
      if (found != recent_.end()) {
        recent_.splice(recent_.begin(), recent_, found);
        return *found;
      }
    }
    auto lowering = std::make_shared<Lowering>();
    lowering->key = key.view();
    if (eager_ && definition_.needs_eager) {
      std::vector<ValueType> types;
      for (const Datum* input : inputs) types.push_back(TypeOf(*input));
      lowering->needs_eager = definition_.needs_eager(node_, types);
    }
    if (!lowering->needs_eager) {
      ABSL_ASSIGN_OR_RETURN(const SavedArguments saved, signatures_->Save(arguments));
      ABSL_ASSIGN_OR_RETURN(lowering->lowered,
                            LowerGraph(isolated_.graph, environment_.table,
                                       signatures_->LoweringInputs(saved, Form::kSpecialized)));
    }
    const std::scoped_lock lock(mutex_);
    recent_.push_front(lowering);
    if (recent_.size() > kProgramsPerNode) recent_.pop_back();
    return lowering;
  }

  void SendRemarks(const LoweredGraph& lowered) const {
    const auto send = [&](RemarkKind kind, const std::string& message) {
      environment_.events.Hold(Remark{kind, message, cluster_, node_.name, node_.op});
    };
    for (const NodeRemark& remark : lowered.remarks) send(remark.kind, remark.message);
    const double work = EstimateWork(lowered.program);
    if (work < kSlowWork) return;
    send(RemarkKind::kSlow,
         absl::StrCat("about ", work, " operations run on the evaluator, not as compiled code"));
  }

  const Node& node_;
  const OpDefinition& definition_;
  std::unique_ptr<EagerRunner> eager_;  // Null if the op has no eager kernel.
  Environment& environment_;
  std::string cluster_;
  IsolatedNode isolated_;
  std::optional<Signatures> signatures_;

  std::mutex mutex_;
  std::list<std::shared_ptr<Lowering>> recent_;  // Latest first.
};

}  // namespace

absl::StatusOr<std::unique_ptr<NodeRunner>> MakeOpRunner(
    const NodeSite& site, Environment& environment, const GraphRunner::RunnerFactory& make_runner,
    std::string cluster) {
  const OpDefinition* definition = environment.table.Find(site.node);
  if (definition == nullptr || (!definition->lower && !definition->eager)) {
    return absl::UnimplementedError(absl::StrCat(Describe(site.node), ": the op is not supported"));
  }
  std::unique_ptr<EagerRunner> eager;
  if (definition->eager) {
    ABSL_ASSIGN_OR_RETURN(
        eager, EagerRunner::Create(site, *definition, environment.machine.pool, make_runner));
  }
  return std::make_unique<OpRunner>(site, *definition, std::move(eager), environment,
                                    std::move(cluster));
}

}  // namespace clusterjit
