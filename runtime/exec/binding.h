#ifndef CLUSTERJIT_RUNTIME_EXEC_BINDING_H_
#define CLUSTERJIT_RUNTIME_EXEC_BINDING_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "ir/tensor.h"
#include "runtime/exec/argument.h"

namespace clusterjit {

class ExecutableProto;
class ThreadPool;

// An executable's sizes for one set of shapes.
struct Binding {
  struct Step {
    int64_t tasks = 0;
    int64_t scratch_bytes = 0;
    int threads = 1;
    int most_threads = 1;  // In a pool of any size.
    int64_t flops = 0;
    int64_t bytes_moved = 0;
  };
  struct Result {
    DType dtype = DType::kUnknown;
    Extents shape;
    int64_t bytes = 0;
    int alias = -1;  // The argument whose memory it may have.
  };

  std::vector<int64_t> symbols;  // With one more for a loop's iteration.
  std::vector<Step> steps;
  std::vector<Result> results;
  // The workspace holds the calling thread's scratch, then the arena's slots.
  std::vector<int64_t> slot_offsets;
  int64_t workspace_bytes = 0;
};

// Whether the executable serves `arguments`, which match its signature. A guard whose arithmetic
// overflows does not hold.
bool GuardsHold(const ExecutableProto& executable, Arguments arguments);

// For each step, the symbols that its sizes depend on.
using SymbolsOfSteps = std::vector<std::vector<int>>;
SymbolsOfSteps FindSymbolsOfSteps(const ExecutableProto& executable);

// An earlier binding of the same executable, from which steps whose symbols are unchanged are
// copied.
struct EarlierBinding {
  const Binding& binding;
  const SymbolsOfSteps& symbols_of_steps;
};

// The guards must hold. Fails if a size overflows.
absl::StatusOr<Binding> Bind(const ExecutableProto& executable, Arguments arguments,
                             const ThreadPool& pool, const EarlierBinding* earlier = nullptr);
// The same for the prologue, which has only steps and scratch.
absl::StatusOr<Binding> BindPrologue(const ExecutableProto& executable, const ThreadPool& pool);

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_EXEC_BINDING_H_
