#ifndef CLUSTERJIT_RUNTIME_STANDALONE_CALLER_MEMORY_H_
#define CLUSTERJIT_RUNTIME_STANDALONE_CALLER_MEMORY_H_

#include <cstdint>
#include <span>

#include "runtime/core/heap.h"
#include "runtime/standalone/model.h"
#include "runtime/standalone/value.h"

namespace clusterjit::standalone {

// The tensors that one run was given.
class CallerMemory {
 public:
  CallerMemory(std::span<const clusterjit_aot_tensor> inputs,
               std::span<clusterjit_aot_tensor> outputs, bool wants_only_shapes)
      : inputs_(inputs), outputs_(outputs), wants_only_shapes_(wants_only_shapes) {}
  // Frees what it has allocated and not delivered.
  ~CallerMemory();

  bool wants_only_shapes() const { return wants_only_shapes_; }

  // Checks the tensors, and makes values of the inputs.
  bool Take(core::Array<Value>& values, Message& message);
  // Where a cluster can write an output directly, or null. `expendable` is an input of as many
  // bytes that the result may replace, or null.
  void* Place(int output, int64_t bytes, const void* expendable);
  // Copies those of `values` that were not written in their place.
  bool Deliver(std::span<Value> values, core::WorkspacePool& pool, Message& message);

 private:
  struct Destination {
    int overlapped_inputs = 0;
    void* allocated = nullptr;
  };

  bool CheckOverlaps(std::span<const Value> inputs, Message& message);

  std::span<const clusterjit_aot_tensor> inputs_;
  std::span<clusterjit_aot_tensor> outputs_;
  bool wants_only_shapes_;
  core::Array<Destination> destinations_;
};

}  // namespace clusterjit::standalone

#endif  // CLUSTERJIT_RUNTIME_STANDALONE_CALLER_MEMORY_H_
