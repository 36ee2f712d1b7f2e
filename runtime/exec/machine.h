#ifndef CLUSTERJIT_RUNTIME_EXEC_MACHINE_H_
#define CLUSTERJIT_RUNTIME_EXEC_MACHINE_H_

#include <memory>

#include "ir/memory_budget.h"
#include "runtime/exec/memory.h"

namespace clusterjit {

class ThreadPool;

// What the executables of a session run on.
struct Machine {
  ThreadPool& pool;
  MemoryBudget budget{0};
  core::GuardPages guard_pages = core::GuardPages::kOff;
  bool clears_padding = false;  // Of prepared weights, which are then the same bytes each time.
  core::WorkspacePool workspaces;
  std::shared_ptr<ResultPool> results = std::make_shared<ResultPool>();
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_EXEC_MACHINE_H_
