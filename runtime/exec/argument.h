#ifndef CLUSTERJIT_RUNTIME_EXEC_ARGUMENT_H_
#define CLUSTERJIT_RUNTIME_EXEC_ARGUMENT_H_

#include "absl/types/span.h"
#include "ir/tensor.h"
#include "runtime/core/steps.h"

namespace clusterjit {

// One input of a cluster in one run.
struct Argument {
  const Tensor* tensor = nullptr;
  // A constant of the model, or an input's default that the run does not override.
  bool is_weight = false;
};

using Arguments = absl::Span<const Argument>;

// An argument of which only the shape was kept has no elements.
inline core::Operands::Argument MemoryOf(const Tensor& tensor) {
  return {tensor.data(), tensor.data() == nullptr ? 0 : tensor.bytes()};
}

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_EXEC_ARGUMENT_H_
