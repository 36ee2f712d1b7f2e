#ifndef CLUSTERJIT_RUNTIME_EXEC_EXECUTABLE_H_
#define CLUSTERJIT_RUNTIME_EXEC_EXECUTABLE_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ir/datum.h"
#include "ir/graph.h"
#include "runtime/exec/argument.h"
#include "runtime/exec/binding.h"
#include "runtime/exec/machine.h"
#include "runtime/exec/object_loader.h"
#include "runtime/exec/step_runner.h"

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

  const SymbolsOfSteps& symbols_of_steps() const { return symbols_of_steps_; }

  // Runs the prologue. Reads only the weights among `arguments`.
  absl::Status Prepare(Arguments arguments, PreparedWeights& weights);

  // Writes into those of `results` that are tensors already, and allocates the others. One may have
  // the memory of the argument that is its alias. `observer` may be empty.
  absl::Status Run(const Binding& binding, Arguments arguments, Machine& machine,
                   absl::Span<Datum> results, const StepObserver& observer) const;

 private:
  // A buffer whose address changes from run to run.
  struct Patch {
    int buffer;
    int index;
  };

  Executable(std::unique_ptr<ExecutableProto> proto, LoadedObjects code, const Graph& cluster);
  absl::Status RunGuarded(const Binding& binding, Arguments arguments, const Machine& machine,
                          absl::Span<Datum> results, const StepObserver& observer) const;

  std::unique_ptr<ExecutableProto> proto_;
  LoadedObjects code_;
  const Graph& cluster_;
  StepRunner step_runner_;
  SymbolsOfSteps symbols_of_steps_;
  std::vector<std::shared_ptr<void>> memories_;
  std::vector<void*> pointers_;  // To `memories_`.
  std::vector<Patch> parameters_, results_, slots_;
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_EXEC_EXECUTABLE_H_
