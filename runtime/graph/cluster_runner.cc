#include "runtime/graph/cluster_runner.h"

#include <algorithm>
#include <chrono>
#include <exception>
#include <optional>
#include <utility>

#include "absl/container/fixed_array.h"
#include "frontend/lower.h"
#include "proto/executable.pb.h"
#include "runtime/base/interruption.h"
#include "runtime/graph/numerics.h"
#include "runtime/graph/op_runner.h"
#include "runtime/graph/output_placement.h"
#include "runtime/jit/compile_options.h"

namespace clusterjit {
namespace {

// With fewer bytes of arguments, the evaluator hardly holds up the compiler.
constexpr int64_t kRaceOnOwnThreadBytes = int64_t{256} << 10;
constexpr std::chrono::milliseconds kCheckInterval(5);

Signatures SignaturesOf(const NodeSite& site, const OpTable& table) {
  const Graph& body = *site.node.bodies.front().graph;
  const std::vector<bool> is_read = InputsReadByLowering(body, table);
  std::vector<Signatures::Parameter> parameters;
  for (size_t i = 0; i < site.node.inputs.size(); ++i) {
    const ValueId id = site.node.inputs[i];
    const ValueInfo& value = site.graph.values[id];
    parameters.push_back({
        .name = value.name,
        .shape = value.type.shape,
        .is_read = is_read[i],
        .is_fixed = site.constants[i] != nullptr && std::ranges::count(site.graph.inputs, id) == 0,
    });
  }
  return Signatures(std::move(parameters));
}

}  // namespace

// An evaluation on a thread of its own, which may outlive the run that started it.
struct ClusterRunner::Race {
  std::vector<Datum> inputs;
  std::atomic<bool> abandoned = false;
  std::optional<Results> results;  // Under `race_mutex_`.
};

ClusterRunner::ClusterRunner(const NodeSite& site, Environment& environment)
    : graph_(site.graph),
      node_(site.node),
      constants_(site.constants),
      uses_(site.uses),
      environment_(environment),
      policy_(site.node, SignaturesOf(site, environment.table), environment, [this] {
        const std::scoped_lock lock(race_mutex_);
        ++background_compiles_;
        race_changed_.notify_all();
      }) {
  environment.compile_time_estimate += EstimateCompileTime(site.graph, site.node);
}

absl::Status ClusterRunner::Run(Inputs inputs, absl::Span<Datum> outputs,
                                const RunControl& control) {
  absl::FixedArray<Argument, 64> arguments(inputs.size());
  bool all_tensors = true;
  for (size_t i = 0; i < inputs.size(); ++i) {
    arguments[i] = {std::get_if<Tensor>(inputs[i]), inputs[i] == constants_[i]};
    all_tensors &= arguments[i].tensor != nullptr;
  }
  std::shared_ptr<Route> route;
  if (all_tensors) {
    ABSL_ASSIGN_OR_RETURN(route, policy_.Choose(arguments));
  }

  const auto start = std::chrono::steady_clock::now();
  std::atomic<int64_t>* runs = &counters_.evaluator_runs;
  if (!route || !route->code) {
    Results results = all_tensors && !route
                          ? EvaluateUntilCompiled(inputs, arguments, route)
                          : Evaluate(inputs, {.profiled_run = control.profiled_run});
    if (!route || !route->code) {
      ABSL_RETURN_IF_ERROR(results.status());
      std::ranges::move(*results, outputs.begin());
    }
  }
  if (route && route->code) {
    const Code& code = *route->code;
    ABSL_RETURN_IF_ERROR(PlaceOutputs(*route, inputs, outputs, control));
    ABSL_RETURN_IF_ERROR(code.executable->Run(
        route->binding, arguments, environment_.machine, outputs,
        control.profiled_run > 0 ? Profiler(*route, control.profiled_run) : StepObserver()));
    runs = code.form == Form::kSymbolic ? &counters_.symbolic_runs : &counters_.specialized_runs;
  }
  const std::chrono::nanoseconds elapsed = std::chrono::steady_clock::now() - start;
  runs->fetch_add(1, std::memory_order_relaxed);
  counters_.nanoseconds.fetch_add(elapsed.count(), std::memory_order_relaxed);
  return control.check_numerics ? CheckOutputs(inputs, outputs) : absl::OkStatus();
}

ClusterRunner::Results ClusterRunner::Evaluate(Inputs inputs, const RunControl& control) {
  std::call_once(planned_, [&] {
    const GraphRunner::RunnerFactory make_runner = [&](const NodeSite& site) {
      return MakeOpRunner(site, environment_, make_runner, node_.name);
    };
    graph_runner_ = GraphRunner::Create(*node_.bodies.front().graph, make_runner);
  });
  ABSL_RETURN_IF_ERROR(graph_runner_.status());
  // Weights that go to clusters are as the file has them.
  std::vector<Datum> aligned;
  aligned.reserve(inputs.size());
  std::vector<const Datum*> pointers;
  for (const Datum* input : inputs) {
    if (Tensor* tensor = std::get_if<Tensor>(&aligned.emplace_back(*input))) {
      ABSL_ASSIGN_OR_RETURN(*tensor, tensor->Aligned());
    }
    pointers.push_back(&aligned.back());
  }
  return (*graph_runner_)->Run(pointers, control);
}

ClusterRunner::Results ClusterRunner::EvaluateUntilCompiled(Inputs inputs, Arguments arguments,
                                                            std::shared_ptr<Route>& route) {
  int64_t seen = -1;
  const auto compiled = [&] {
    if (const int64_t now = background_compiles_; std::exchange(seen, now) != now) {
      route = policy_.FindCompiled(arguments);
    }
    return route != nullptr;
  };
  const std::shared_ptr<Race> race = StartRace(arguments);
  if (!race) return Evaluate(inputs, {.abandon = compiled, .stand_in = true});
  std::unique_lock lock(race_mutex_);
  while (
      !race_changed_.wait_for(lock, kCheckInterval, [&] { return race->results || compiled(); })) {
    lock.unlock();
    const bool interrupted = !CheckInterruption().ok();
    lock.lock();
    if (interrupted) break;
  }
  race->abandoned = true;
  return race->results ? *std::move(race->results) : absl::CancelledError();
}

// Evaluating a large cluster takes longer than compiling it, and must not take the compiler's core
// or keep the caller from the compiled code until some long node ends.
std::shared_ptr<ClusterRunner::Race> ClusterRunner::StartRace(Arguments arguments) {
  int64_t bytes = 0;
  for (const Argument& argument : arguments) bytes += argument.tensor->bytes();
  if (bytes < kRaceOnOwnThreadBytes) return nullptr;
  auto race = std::make_shared<Race>();
  for (const Argument& argument : arguments) {
    absl::StatusOr<Tensor> kept = argument.is_weight ? *argument.tensor : argument.tensor->Clone();
    if (!kept.ok()) return nullptr;
    race->inputs.emplace_back(*std::move(kept));
  }
  const bool started = environment_.background.StartAtLowPriority([this, race] {
    std::vector<const Datum*> inputs;
    for (const Datum& input : race->inputs) inputs.push_back(&input);
    Results results;
    try {
      results =
          Evaluate(inputs, {.abandon = [&] { return race->abandoned.load(); }, .stand_in = true});
    } catch (const std::exception& error) {
      results = absl::ResourceExhaustedError(error.what());
    }
    const std::scoped_lock lock(race_mutex_);
    race->results = std::move(results);
    race_changed_.notify_all();
  });
  return started ? race : nullptr;
}

absl::Status ClusterRunner::PlaceOutputs(const Route& route, Inputs inputs,
                                         absl::Span<Datum> outputs,
                                         const RunControl& control) const {
  for (int i = 0; i < std::ssize(outputs); ++i) {
    const core::Binding::Result& result = route.binding.results[i];
    const auto shape = [&] { return Extents(result.shape.begin(), result.shape.end()); };
    // Finding a NaN's source takes the inputs as they were.
    const NodeSite::Use use =
        result.alias < 0 || control.check_numerics ? NodeSite::Use::kShared : uses_[result.alias];
    if (control.placement != nullptr) {
      const Datum* expendable = use == NodeSite::Use::kOnlyOfInput ? inputs[result.alias] : nullptr;
      ABSL_ASSIGN_OR_RETURN(Tensor place, control.placement->Place(graph_, node_.outputs[i],
                                                                   static_cast<DType>(result.dtype),
                                                                   shape(), expendable));
      if (place.present()) {
        outputs[i] = std::move(place);
        continue;
      }
    }
    if (use != NodeSite::Use::kLast) continue;
    const auto& input = std::get<Tensor>(*inputs[result.alias]);
    if (input.owner().use_count() == 1 && input.bytes() == result.bytes)
      outputs[i] = input.Reshaped(shape());
  }
  return absl::OkStatus();
}

StepObserver ClusterRunner::Profiler(const Route& route, int64_t run) {
  const auto record = [this, &route, run](int position, Profile::Clock::time_point start,
                                          std::vector<int64_t> task_ns) {
    const Profile::Clock::time_point end = Profile::Clock::now();
    const ExecutableProto& executable = route.code->executable->proto();
    const ExecutableProto::Step& step = executable.steps(position);
    const core::Binding::Step& sizes = route.binding.steps[position];
    Profile::Call call{.run = run,
                       .cluster = node_.name,
                       .step = position,
                       .kernel = executable.kernels(step.kernel()).symbol(),
                       .start = start,
                       .end = end,
                       .flops = sizes.flops,
                       .bytes = sizes.bytes_moved,
                       .threads = task_ns.empty() ? sizes.threads : 1,
                       .tasks = sizes.tasks,
                       .most_threads = sizes.most_threads,
                       .task_ns = std::move(task_ns)};
    const std::vector<Node>& nodes = node_.bodies.front().graph->nodes;
    for (const int32_t origin : step.origins()) {
      if (origin >= 0 && origin < nodes.size()) call.nodes.push_back(&nodes[origin]);
    }
    environment_.profile.Record(std::move(call));
  };
  return {record, environment_.options.profile_tasks};
}

absl::Status ClusterRunner::CheckOutputs(Inputs inputs, absl::Span<const Datum> outputs) {
  absl::Status status = CheckNumerics(graph_, node_, inputs, outputs);
  if (status.ok()) return status;
  const absl::Status node = Evaluate(inputs, {.stand_in = true, .check_numerics = true}).status();
  if (!absl::IsFailedPrecondition(node)) return status;
  return absl::FailedPreconditionError(
      absl::StrCat(status.message(), "; within it, ", node.message()));
}

}  // namespace clusterjit
