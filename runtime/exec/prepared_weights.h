#ifndef CLUSTERJIT_RUNTIME_EXEC_PREPARED_WEIGHTS_H_
#define CLUSTERJIT_RUNTIME_EXEC_PREPARED_WEIGHTS_H_

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "absl/status/statusor.h"
#include "ir/graph.h"
#include "runtime/core/flat_executable.h"
#include "runtime/exec/argument.h"

namespace clusterjit {

class ExecutableProto;
class WeightStore;
struct Machine;

// Runs the prologues of one cluster's executables, and shares what they have in common, such as
// packed weights. Thread-safe.
class PreparedWeights {
 public:
  struct Slab {
    std::weak_ptr<void> memory;
    int64_t bytes;
  };

  // `store` may be null.
  PreparedWeights(const Graph& cluster, const WeightStore* store, const Machine& machine)
      : cluster_(cluster), store_(store), machine_(machine) {}

  // The memory of each of the executable's literal and prepared buffers, and null for the others.
  // Runs only the steps whose outputs no living executable has. Releases the pages of each weight
  // that the main steps do not read as soon as the prologue is done with it.
  absl::StatusOr<std::vector<std::shared_ptr<void>>> Prepare(const ExecutableProto& executable,
                                                             const core::LinkedExecutable& prologue,
                                                             Arguments arguments);

  // The prepared bytes that executables now hold.
  int64_t bytes();

 private:
  const Graph& cluster_;
  const WeightStore* store_;
  const Machine& machine_;

  std::mutex prologue_mutex_;
  std::map<uint64_t, std::weak_ptr<void>> by_content_;

  std::mutex slabs_mutex_;
  std::vector<Slab> slabs_;
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_EXEC_PREPARED_WEIGHTS_H_
