#ifndef CLUSTERJIT_RUNTIME_CORE_BINDING_H_
#define CLUSTERJIT_RUNTIME_CORE_BINDING_H_

#include <cstdint>
#include <span>

#include "runtime/core/failure.h"
#include "runtime/core/flat_executable.h"
#include "runtime/core/heap.h"

namespace clusterjit::core {

// An executable's sizes for one set of shapes.
struct Binding {
  struct Step {
    int64_t tasks;
    int64_t scratch_bytes;
    int threads;
    int most_threads;  // In a pool of any size.
    int64_t flops;
    int64_t bytes_moved;
  };
  struct Result {
    int32_t dtype;
    int32_t alias;  // The argument whose memory it may have, or -1.
    std::span<const int64_t> shape;
    int64_t bytes;
  };

  Array<int64_t> symbols;  // With one more for a loop's iteration.
  Array<Step> steps;
  Array<Result> results;
  Array<int64_t> extents;  // Of all the results.
  // The workspace holds the calling thread's scratch, then the arena's slots.
  Array<int64_t> slot_offsets;
  int64_t workspace_bytes = 0;
};

// `symbols` has the value of each of the executable's. A guard whose arithmetic overflows does not
// hold.
bool GuardsHold(const LinkedExecutable& executable, const int64_t* symbols);

// The guards must hold. `threads` is the pool's.
Failure Bind(const LinkedExecutable& executable, const int64_t* symbols, int threads,
             Binding& binding);

}  // namespace clusterjit::core

#endif  // CLUSTERJIT_RUNTIME_CORE_BINDING_H_
