#ifndef CLUSTERJIT_RUNTIME_EXEC_MEMORY_H_
#define CLUSTERJIT_RUNTIME_EXEC_MEMORY_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "absl/status/statusor.h"
#include "ir/tensor.h"
#include "runtime/core/allocation.h"

namespace clusterjit {

absl::Status OutOfMemoryError(int64_t bytes);
absl::StatusOr<std::shared_ptr<void>> AllocateShared(int64_t bytes, core::GuardPages side);

// Recycles the memory of large results, since fresh pages cost a fault each. Thread-safe.
class ResultPool : public std::enable_shared_from_this<ResultPool> {
 public:
  static constexpr int64_t kSmallestPooled = int64_t{64} << 10;
  static constexpr int64_t kMaxIdleBytes = int64_t{256} << 20;
  static constexpr size_t kMaxIdleBlocks = 64;

  // The tensor may outlive the pool. `bytes` is its size.
  absl::StatusOr<Tensor> Allocate(DType dtype, const Extents& shape, int64_t bytes);
  int64_t idle_bytes();

 private:
  core::Allocation TakeIdle(int64_t bytes);
  void Recycle(core::Allocation block);

  std::mutex mutex_;
  std::vector<core::Allocation> idle_;  // Oldest first.
  int64_t idle_bytes_ = 0;
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_EXEC_MEMORY_H_
