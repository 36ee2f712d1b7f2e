#ifndef CLUSTERJIT_RUNTIME_CORE_ALLOCATION_H_
#define CLUSTERJIT_RUNTIME_CORE_ALLOCATION_H_

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

namespace clusterjit::core {

// `bytes` rounded up to the alignment that kernels expect.
int64_t AlignUp(int64_t bytes);

// The side of a buffer on which a page faults, since sanitizers cannot see into generated code.
enum class GuardPages : uint8_t { kOff, kAfter, kBefore };

// Uninitialised, aligned memory. Large blocks lie on huge pages where the system allows it, and go
// back to the system when they are freed.
class Allocation {
 public:
  // False if memory has run out. With guard pages it is aligned only as `bytes` is, and its bits
  // are all ones, so that a float which is read before it is written is NaN.
  static Allocation Of(int64_t bytes, GuardPages side = GuardPages::kOff);

  Allocation() = default;
  Allocation(Allocation&& other) noexcept : block_(std::exchange(other.block_, {})) {}
  Allocation& operator=(Allocation&& other) noexcept {
    std::swap(block_, other.block_);
    return *this;
  }
  ~Allocation();

  explicit operator bool() const { return block_.data != nullptr; }
  std::byte* data() const { return block_.data; }
  int64_t bytes() const { return block_.bytes; }

  // Makes room for at least `bytes`, losing the contents. False if memory has run out.
  [[nodiscard]] bool Reserve(int64_t bytes) { return bytes <= block_.bytes || Grow(bytes); }

 private:
  struct Block {
    std::byte* data;
    int64_t bytes;
    void* mapping;  // Null for memory from the heap.
    size_t mapped_bytes;
  };

  bool Grow(int64_t bytes);

  Block block_{};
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

  // Null if memory has run out.
  Loan Borrow(int64_t bytes);

 private:
  std::array<std::atomic<Allocation*>, 64> idle_{};
};

}  // namespace clusterjit::core

#endif  // CLUSTERJIT_RUNTIME_CORE_ALLOCATION_H_
