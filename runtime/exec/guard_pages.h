#ifndef CLUSTERJIT_RUNTIME_EXEC_GUARD_PAGES_H_
#define CLUSTERJIT_RUNTIME_EXEC_GUARD_PAGES_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "ir/tensor.h"
#include "runtime/exec/argument.h"
#include "runtime/options.h"

namespace clusterjit {

// Memory that ends, or starts, at a page that faults, since sanitizers cannot see into generated
// code. Its bits are all ones, so a float that is read before it is written is NaN.
absl::StatusOr<std::shared_ptr<void>> AllocateGuarded(int64_t bytes, Options::GuardPages side);

// Copies of a cluster's arguments, in such memory.
class GuardedArguments {
 public:
  static absl::StatusOr<GuardedArguments> Copy(Arguments arguments, Options::GuardPages side);

  Arguments arguments() const { return arguments_; }

 private:
  std::vector<std::unique_ptr<Tensor>> tensors_;
  std::vector<Argument> arguments_;
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_EXEC_GUARD_PAGES_H_
