#ifndef CLUSTERJIT_RUNTIME_STANDALONE_VALUE_H_
#define CLUSTERJIT_RUNTIME_STANDALONE_VALUE_H_

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <span>
#include <utility>

#include "runtime/core/allocation.h"
#include "runtime/core/heap.h"
#include "runtime/standalone/model_image.h"

namespace clusterjit::standalone {

// Memory that the values of one run share.
class Block {
 public:
  // False if memory has run out.
  static Block Borrow(core::WorkspacePool& pool, int64_t bytes) {
    Block block;
    if (core::WorkspacePool::Loan loan = pool.Borrow(std::max<int64_t>(bytes, 1)))
      block.shared_ = core::Create<Shared>(std::move(loan)).release();
    return block;
  }

  Block() = default;
  Block(const Block& other) : shared_(other.shared_) {
    if (shared_ != nullptr) ++shared_->holders;
  }
  Block(Block&& other) noexcept : shared_(std::exchange(other.shared_, nullptr)) {}
  Block& operator=(Block other) {
    std::swap(shared_, other.shared_);
    return *this;
  }
  ~Block() {
    if (shared_ != nullptr && --shared_->holders == 0) core::Destroy()(shared_);
  }

  explicit operator bool() const { return shared_ != nullptr; }
  bool has_one_holder() const { return shared_ != nullptr && shared_->holders == 1; }
  std::byte* data() const { return shared_->memory->data(); }
  int64_t bytes() const { return shared_->memory->bytes(); }

 private:
  struct Shared {
    core::WorkspacePool::Loan memory;
    int holders = 1;
  };
  Shared* shared_ = nullptr;
};

// A tensor between clusters.
struct Value {
  int32_t dtype = 0;
  int32_t rank = 0;
  int64_t extents[ModelImage::kMaxRank] = {};
  void* data = nullptr;
  int64_t bytes = 0;
  Block block;  // False if the memory is the caller's or the weights'.

  std::span<const int64_t> shape() const { return {extents, static_cast<size_t>(rank)}; }
  void SetType(int32_t type, std::span<const int64_t> shape) {
    dtype = type;
    rank = static_cast<int32_t>(shape.size());
    std::ranges::copy(shape, extents);
  }
  // False if memory has run out.
  [[nodiscard]] bool Allocate(core::WorkspacePool& pool, int64_t size) {
    if (!(block = Block::Borrow(pool, size))) return false;
    data = block.data();
    bytes = size;
    return true;
  }

  uint64_t size() const {
    uint64_t count = 1;
    for (const int64_t extent : shape()) count *= extent;
    return count;
  }
  // Of signed integers or bools, at any alignment.
  int64_t IntAt(int64_t position) const {
    const int width = static_cast<int>(bytes / size());
    int64_t value = 0;
    std::memcpy(&value, static_cast<const std::byte*>(data) + position * width, width);
    return value << (64 - 8 * width) >> (64 - 8 * width);
  }
};

}  // namespace clusterjit::standalone

#endif  // CLUSTERJIT_RUNTIME_STANDALONE_VALUE_H_
