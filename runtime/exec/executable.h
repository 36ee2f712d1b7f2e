#ifndef CLUSTERJIT_RUNTIME_EXEC_EXECUTABLE_H_
#define CLUSTERJIT_RUNTIME_EXEC_EXECUTABLE_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ir/datum.h"
#include "ir/graph.h"
#include "runtime/core/binding.h"
#include "runtime/exec/argument.h"
#include "runtime/exec/flatten.h"
#include "runtime/exec/machine.h"
#include "runtime/exec/object_loader.h"
#include "runtime/exec/step_caller.h"

namespace clusterjit {

class ExecutableProto;
class PreparedWeights;

// A compiled cluster in memory. Once prepared, many threads may run it at once.
class Executable {
 public:
  // Links the code. `cluster` must outlive the executable.
  static absl::StatusOr<std::unique_ptr<Executable>> Load(ExecutableProto proto,
                                                          const Graph& cluster,
                                                          PerfMap perf_map = PerfMap::kSkip);
  ~Executable();

  // Without its objects.
  const ExecutableProto& proto() const { return *proto_; }

  // Whether it serves `arguments`, which match its signature.
  bool GuardsHold(Arguments arguments) const { return steps_.GuardsHold(arguments); }
  // The guards must hold. Fails if a size overflows.
  absl::StatusOr<core::Binding> Bind(Arguments arguments, int threads) const;

  // Runs the prologue. Reads only the weights among `arguments`.
  absl::Status Prepare(Arguments arguments, PreparedWeights& weights);
  // Then, by buffer, the memory of literals and prepared weights.
  const std::vector<void*>& constants() const { return pointers_; }

  // Writes into those of `results` that are tensors already, and allocates the others. One may have
  // the memory of the argument that is its alias. `observer` may be empty.
  absl::Status Run(const core::Binding& binding, Arguments arguments, Machine& machine,
                   absl::Span<Datum> results, const StepObserver& observer) const;

 private:
  Executable(std::unique_ptr<ExecutableProto> proto, LoadedObjects code, const Graph& cluster);

  std::unique_ptr<ExecutableProto> proto_;
  LoadedObjects code_;
  const Graph& cluster_;
  FlatCode steps_;
  std::vector<std::shared_ptr<void>> memories_;
  std::vector<void*> pointers_;  // To `memories_`.
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_EXEC_EXECUTABLE_H_
