#include "runtime/exec/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <tuple>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "compiler/target/kernel_abi.h"
#include "ir/memory_budget.h"

namespace clusterjit {
namespace {

constexpr int64_t kPage = int64_t{4} << 10;
constexpr int64_t kHugePage = int64_t{2} << 20;
constexpr int64_t kLargestBlock = int64_t{1} << 47;

int64_t RoundUp(int64_t value, int64_t unit) { return (value + unit - 1) / unit * unit; }

// One of four sizes for each power of two, so that sizes that creep upwards reuse a block.
int64_t SizeClass(int64_t bytes) {
  if (bytes > kLargestBlock) return bytes;
  const auto power = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(bytes)));
  return RoundUp(bytes, std::max<int64_t>(power / 4, 1));
}

std::byte* MapOnHugePages(int64_t bytes) {
  void* mapping =
      mmap(nullptr, bytes + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  const auto address = reinterpret_cast<intptr_t>(mapping);
  const int64_t head = RoundUp(address, kHugePage) - address;
  std::byte* data = static_cast<std::byte*>(mapping) + head;
  if (head > 0) munmap(mapping, head);
  munmap(data + bytes, kHugePage - head);
  madvise(data, bytes, MADV_HUGEPAGE);
  return data;
}

}  // namespace

int64_t AlignUp(int64_t bytes) { return RoundUp(bytes, kBufferAlignment); }

void Allocation::Free::operator()(std::byte* data) const {
  if (mapped_bytes > 0) {
    munmap(data, mapped_bytes);
  } else {
    std::free(data);
  }
}

absl::StatusOr<Allocation> Allocation::Allocate(int64_t bytes) {
  Allocation block;
  if (bytes < kHugePage) {
    void* data = std::aligned_alloc(kBufferAlignment, AlignUp(std::max<int64_t>(bytes, 1)));
    block.memory_ = {static_cast<std::byte*>(data), Free{0}};
  } else if (bytes <= kLargestBlock) {
    const int64_t mapped = RoundUp(bytes, kPage);
    block.memory_ = {MapOnHugePages(mapped), Free{static_cast<size_t>(mapped)}};
  }
  if (!block.memory_) {
    return absl::ResourceExhaustedError(absl::StrCat("out of memory for ", bytes, " bytes"));
  }
  block.bytes_ = bytes;
  return block;
}

absl::Status Allocation::Grow(int64_t bytes) {
  const size_t old_bytes = memory_ ? memory_.get_deleter().mapped_bytes : 0;
  if (absl::StatusOr<Allocation> larger;
      old_bytes > 0 && (larger = Allocate(SizeClass(bytes))).ok()) {
    // The old pages move over, since a fault for each would slow the run that needs more.
    const size_t new_bytes = larger->memory_.get_deleter().mapped_bytes;
    if (mremap(data(), old_bytes, new_bytes, MREMAP_MAYMOVE | MREMAP_FIXED, larger->data()) !=
        MAP_FAILED) {
      std::ignore = memory_.release();
      *this = *std::move(larger);
      return absl::OkStatus();
    }
    std::ignore = larger->memory_.release();  // The failed call may have unmapped it.
  }
  *this = Allocation();
  ABSL_ASSIGN_OR_RETURN(*this, Allocate(SizeClass(bytes)));
  return absl::OkStatus();
}

absl::StatusOr<Tensor> ResultPool::Allocate(DType dtype, const Extents& shape, int64_t bytes) {
  if (bytes < kSmallestPooled) return Tensor::Allocate(dtype, shape);
  ABSL_ASSIGN_OR_RETURN(MemoryBudget::Charge charge, MemoryBudget::TakeInScope(bytes));
  Allocation block = TakeIdle(bytes);
  ABSL_RETURN_IF_ERROR(block.Reserve(bytes));
  const std::byte* data = block.data();
  std::shared_ptr<Allocation> owner(new Allocation(std::move(block)),
                                    [pool = weak_from_this()](Allocation* used) {
                                      const std::unique_ptr<Allocation> owned(used);
                                      if (const std::shared_ptr<ResultPool> alive = pool.lock())
                                        alive->Recycle(std::move(*owned));
                                    });
  return Tensor::Borrow(dtype, shape, data, WithCharge(std::move(owner), std::move(charge)));
}

int64_t ResultPool::idle_bytes() {
  const std::scoped_lock lock(mutex_);
  return idle_bytes_;
}

Allocation ResultPool::TakeIdle(int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  // The smallest that fits; among equals the latest, which may still be in the CPU's cache.
  auto best = idle_.end();
  for (auto block = idle_.begin(); block != idle_.end(); ++block) {
    if (block->bytes() < bytes || block->bytes() / 2 > bytes) continue;
    if (best == idle_.end() || block->bytes() <= best->bytes()) best = block;
  }
  if (best == idle_.end()) return {};
  Allocation block = std::move(*best);
  idle_.erase(best);
  idle_bytes_ -= block.bytes();
  return block;
}

void ResultPool::Recycle(Allocation block) {
  if (block.bytes() > kMaxIdleBytes) return;
  const std::scoped_lock lock(mutex_);
  idle_bytes_ += block.bytes();
  idle_.push_back(std::move(block));
  while (idle_bytes_ > kMaxIdleBytes || idle_.size() > kMaxIdleBlocks) {
    idle_bytes_ -= idle_.front().bytes();
    idle_.erase(idle_.begin());
  }
}

WorkspacePool::~WorkspacePool() {
  for (const std::atomic<Allocation*>& slot : idle_) delete slot.load();
}

WorkspacePool::Loan WorkspacePool::Borrow() {
  for (std::atomic<Allocation*>& slot : idle_) {
    if (slot.load(std::memory_order_relaxed) == nullptr) continue;
    if (Allocation* block = slot.exchange(nullptr, std::memory_order_acquire))
      return {block, {this}};
  }
  return {new Allocation, {this}};
}

void WorkspacePool::GiveBack::operator()(Allocation* block) const {
  for (std::atomic<Allocation*>& slot : pool->idle_) {
    Allocation* empty = nullptr;
    if (slot.compare_exchange_strong(empty, block, std::memory_order_release)) return;
  }
  delete block;
}

}  // namespace clusterjit
