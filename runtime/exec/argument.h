#ifndef CLUSTERJIT_RUNTIME_EXEC_ARGUMENT_H_
#define CLUSTERJIT_RUNTIME_EXEC_ARGUMENT_H_

#include "absl/types/span.h"
#include "ir/tensor.h"

namespace clusterjit {

// One input of a cluster in one run.
struct Argument {
  const Tensor* tensor = nullptr;
  // A constant of the model, or an input's default that the run does not override.
  bool is_weight = false;
};

using Arguments = absl::Span<const Argument>;

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_EXEC_ARGUMENT_H_
