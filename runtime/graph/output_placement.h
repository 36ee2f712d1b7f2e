#ifndef CLUSTERJIT_RUNTIME_GRAPH_OUTPUT_PLACEMENT_H_
#define CLUSTERJIT_RUNTIME_GRAPH_OUTPUT_PLACEMENT_H_

#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ir/datum.h"
#include "ir/graph.h"
#include "runtime/run_config.h"

namespace clusterjit {

// Gets the outputs of one run into the caller's memory: directly where it can, and else by copying.
class OutputPlacement {
 public:
  // `inputs` are the run's, and may be null.
  OutputPlacement(const Graph& graph, absl::Span<const Datum* const> inputs,
                  const RunConfig& config)
      : graph_(graph), inputs_(inputs), config_(config), destinations_(graph.outputs.size()) {}

  // Where to compute `value` of `graph`. Absent unless it is an output that can go straight to the
  // caller's memory. That may be just the memory of `expendable`, an input that is needed no more.
  absl::StatusOr<Tensor> Place(const Graph& graph, ValueId value, DType dtype, const Extents& shape,
                               const Datum* expendable);

  // Copies the outputs that are not in place yet, and unshares those that the caller does not own.
  absl::Status Finish(absl::Span<Datum> outputs);

 private:
  // Absent if the caller leaves it to us.
  absl::StatusOr<Tensor> Destination(int position, DType dtype, const Extents& shape);
  bool OverlapsAnInput(const Tensor& tensor, const Datum* except = nullptr) const;
  absl::Status Refuse(int position, std::string_view why) const;

  const Graph& graph_;
  absl::Span<const Datum* const> inputs_;
  const RunConfig& config_;
  std::vector<std::optional<Tensor>> destinations_;  // Null until the caller has been asked.
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_GRAPH_OUTPUT_PLACEMENT_H_
