#ifndef CLUSTERJIT_RUNTIME_RUN_CONFIG_H_
#define CLUSTERJIT_RUNTIME_RUN_CONFIG_H_

#include <atomic>
#include <functional>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ir/tensor.h"

namespace clusterjit {

// Stops the runs that were given it, present and future, until it is reset. Any thread, or a signal
// handler, may set it.
class Cancellation {
 public:
  void Cancel() { cancelled_.store(true, std::memory_order_relaxed); }
  void Reset() { cancelled_.store(false, std::memory_order_relaxed); }
  bool cancelled() const { return cancelled_.load(std::memory_order_relaxed); }

 private:
  std::atomic<bool> cancelled_ = false;
};

// What may differ from one run to the next. All that it refers to must outlive the run.
//
// A run that is stopped fails with Cancelled, and leaves its session fit for the next. It stops
// between nodes, loop iterations and kernels, in a compile that it started, and while it waits for
// another's. After any failure, the contents of the caller's outputs are unspecified.
struct RunConfig {
  const Cancellation* cancellation = nullptr;
  // Asked on the calling thread every 20 ms or so, and never in a shorter run. True stops the run.
  // It must not run the same session.
  std::function<bool()> should_stop;

  // The caller's memory for the outputs, by position. One that is absent or past the end is left to
  // `allocate_output`. Each must have its output's type and shape, and may overlap an input but not
  // another output. Compiled code writes there directly, and the run returns these same tensors.
  // One that is just an input's memory gives that input up, so that a scatter or a key-value cache
  // changes in place.
  absl::Span<const Tensor> outputs;
  // Called on the calling thread, once for each other output that is a tensor of numbers, as soon
  // as its shape is known. Null, or no function, leaves the allocation to the library.
  std::function<absl::StatusOr<void*>(int position, DType dtype, const Extents& shape)>
      allocate_output;
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_RUN_CONFIG_H_
