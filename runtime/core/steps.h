#ifndef CLUSTERJIT_RUNTIME_CORE_STEPS_H_
#define CLUSTERJIT_RUNTIME_CORE_STEPS_H_

#include <cstdint>
#include <span>

#include "runtime/core/allocation.h"
#include "runtime/core/binding.h"
#include "runtime/core/failure.h"
#include "runtime/core/flat_executable.h"
#include "runtime/core/thread_pool.h"

// Runs an executable's steps, for the JIT and for exported libraries.
namespace clusterjit::core {

// Hands each step to the pool. A subclass can time steps, or stop between them.
class StepCaller {
 public:
  static constexpr int64_t kStop = -1;

  explicit StepCaller(ThreadPool& pool) : pool_(pool) {}

  // Returns the least failure code of the step's tasks, or kStop.
  virtual int64_t Call(int /*step*/, const KernelCall& call, const Binding::Step& sizes,
                       void* scratch) {
    return pool_.Run(call, sizes.threads, scratch);
  }
  // Asked now and then in a loop.
  virtual bool ShouldStop() { return false; }

 protected:
  ThreadPool& pool_;
};

// Runs steps [begin, end), which hold only whole loops. `buffers` has the address of each.
Failure RunSteps(const LinkedExecutable& executable, const Binding& binding, void* const* buffers,
                 void* scratch, StepCaller& caller, int begin, int end);

// What one run reads and writes.
struct Operands {
  struct Argument {
    const void* data;
    int64_t bytes;
  };
  std::span<void* const> constants;  // By buffer: literals and prepared weights.
  std::span<const Argument> arguments;
  std::span<void* const> results;  // One may have the memory of the argument that is its alias.
};

// Runs all the steps. With guard pages, they work on copies of the arguments and results.
Failure Run(const LinkedExecutable& executable, const Binding& binding, const Operands& operands,
            WorkspacePool& workspaces, GuardPages guard_pages, StepCaller& caller);

}  // namespace clusterjit::core

#endif  // CLUSTERJIT_RUNTIME_CORE_STEPS_H_
