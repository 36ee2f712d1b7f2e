#include "runtime/graph/run.h"

#include <optional>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "ir/float_mode.h"
#include "runtime/base/interruption.h"
#include "runtime/graph/feeds.h"
#include "runtime/graph/graph_runner.h"
#include "runtime/graph/output_placement.h"
#include "runtime/jit/environment.h"
#include "runtime/jit/wait_notice.h"
#include "runtime/warnings.h"

namespace clusterjit {

absl::StatusOr<std::vector<Datum>> RunForCaller(const GraphRunner& graph_runner,
                                                Environment& environment,
                                                absl::Span<const Datum* const> inputs,
                                                const RunConfig& config, int64_t number) {
  const Graph& graph = graph_runner.graph();
  if (config.outputs.size() > graph.outputs.size()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "there are ", config.outputs.size(), " buffers for ", graph.outputs.size(), " outputs"));
  }
  if (environment.weights) ABSL_RETURN_IF_ERROR(environment.weights->CheckUnchanged());
  const absl::Cleanup send_remarks = [&] {
    WarnIfThrown("sending an event", [&] { environment.events.SendHeld(); });
  };
  const InterruptionScope interruption(config, &environment);
  if (interruption.IsReentered()) {
    return absl::FailedPreconditionError(
        "a session cannot be run by a handler that has interrupted its own run");
  }
  const WaitNotice wait_notice;
  const FloatModeScope mode(FloatMode::Standard(environment.options.flush_denormals));
  const MemoryBudget::Scope budget(environment.machine.budget);
  return CatchingOutOfMemory([&]() -> absl::StatusOr<std::vector<Datum>> {
    std::optional<OutputPlacement> placement;
    if (!config.outputs.empty() || config.allocate_output) placement.emplace(graph, inputs, config);
    absl::StatusOr<std::vector<Datum>> outputs =
        graph_runner.Run(inputs, {.check_numerics = environment.options.check_numerics,
                                  .profiled_run = environment.options.profile ? number : 0,
                                  .placement = placement ? &*placement : nullptr});
    ABSL_RETURN_IF_ERROR(interruption.status());
    ABSL_RETURN_IF_ERROR(outputs.status());
    if (placement) {
      ABSL_RETURN_IF_ERROR(placement->Finish(absl::MakeSpan(*outputs)));
    } else {
      for (Datum& output : *outputs) ABSL_RETURN_IF_ERROR(MakeUnshared(output));
    }
    return outputs;
  });
}

}  // namespace clusterjit
