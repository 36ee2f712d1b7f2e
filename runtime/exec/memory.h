#ifndef CLUSTERJIT_RUNTIME_EXEC_MEMORY_H_
#define CLUSTERJIT_RUNTIME_EXEC_MEMORY_H_

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "absl/status/statusor.h"
#include "ir/tensor.h"

namespace clusterjit {

// `bytes` rounded up to the alignment that kernels expect.
int64_t AlignUp(int64_t bytes);

// Uninitialised, aligned memory. Large blocks lie on huge pages where the system allows it, and go
// back to the system when they are freed.
class Allocation {
 public:
  static absl::StatusOr<Allocation> Allocate(int64_t bytes);

  std::byte* data() const { return memory_.get(); }
  int64_t bytes() const { return bytes_; }

  // Makes room for at least `bytes`, losing the contents.
  absl::Status Reserve(int64_t bytes) { return bytes <= bytes_ ? absl::OkStatus() : Grow(bytes); }

 private:
  struct Free {
    size_t mapped_bytes;  // 0 for memory from the heap.
    void operator()(std::byte* data) const;
  };

  absl::Status Grow(int64_t bytes);

  std::unique_ptr<std::byte, Free> memory_;
  int64_t bytes_ = 0;
};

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
  Allocation TakeIdle(int64_t bytes);
  void Recycle(Allocation block);

  std::mutex mutex_;
  std::vector<Allocation> idle_;  // Oldest first.
  int64_t idle_bytes_ = 0;
};

// Lends each running cluster the memory for its arena and scratch, without a lock.
class WorkspacePool {
 public:
  struct GiveBack {
    WorkspacePool* pool;
    void operator()(Allocation* block) const;
  };
  using Loan = std::unique_ptr<Allocation, GiveBack>;

  WorkspacePool() = default;
  WorkspacePool(const WorkspacePool&) = delete;
  WorkspacePool& operator=(const WorkspacePool&) = delete;
  ~WorkspacePool();

  Loan Borrow();

 private:
  std::array<std::atomic<Allocation*>, 64> idle_{};
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_EXEC_MEMORY_H_
