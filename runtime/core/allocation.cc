#include "runtime/core/allocation.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <cstring>

#include "compiler/target/kernel_abi.h"
#include "runtime/core/heap.h"

namespace clusterjit::core {
namespace {

// Wide enough that a stray row of a matrix lands in it too.
constexpr int64_t kGuardBytes = int64_t{1} << 20;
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

Allocation Allocation::Of(int64_t bytes, GuardPages side) {
  Allocation made;
  if (bytes > kLargestBlock) return made;
  if (side == GuardPages::kOff && bytes < kHugePage) {
    if (void* data = std::aligned_alloc(kBufferAlignment, AlignUp(std::max<int64_t>(bytes, 1))))
      made.block_ = {static_cast<std::byte*>(data), bytes, nullptr, 0};
    return made;
  }
  const auto usable = static_cast<size_t>(RoundUp(bytes, getpagesize()));
  if (side == GuardPages::kOff) {
    if (std::byte* data = MapOnHugePages(usable)) made.block_ = {data, bytes, data, usable};
    return made;
  }
  const size_t mapped = usable + 2 * kGuardBytes;
  void* start = mmap(nullptr, mapped, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return made;
  std::byte* data = static_cast<std::byte*>(start) + kGuardBytes;
  made.block_ = {side == GuardPages::kAfter ? data + usable - bytes : data, bytes, start, mapped};
  if (usable > 0 && mprotect(data, usable, PROT_READ | PROT_WRITE) != 0) return {};
  std::memset(data, 0xFF, usable);
  return made;
}

Allocation::~Allocation() {
  if (block_.mapping != nullptr) {
    munmap(block_.mapping, block_.mapped_bytes);
  } else {
    std::free(block_.data);
  }
}

bool Allocation::Grow(int64_t bytes) {
  if (Allocation larger; block_.mapping != nullptr && (larger = Of(SizeClass(bytes)))) {
    // The old pages move over, since a fault for each would slow the run that needs more.
    if (mremap(block_.mapping, block_.mapped_bytes, larger.block_.mapped_bytes,
               MREMAP_MAYMOVE | MREMAP_FIXED, larger.data()) != MAP_FAILED) {
      block_ = std::exchange(larger.block_, {});
      return true;
    }
    larger.block_ = {};  // The failed call may have unmapped it.
  }
  *this = Allocation();
  *this = Of(SizeClass(bytes));
  return static_cast<bool>(*this);
}

WorkspacePool::~WorkspacePool() {
  for (const std::atomic<Allocation*>& slot : idle_) Destroy()(slot.load());
}

WorkspacePool::Loan WorkspacePool::Borrow(int64_t bytes) {
  Allocation* block = nullptr;
  for (std::atomic<Allocation*>& slot : idle_) {
    if (slot.load(std::memory_order_relaxed) == nullptr) continue;
    if ((block = slot.exchange(nullptr, std::memory_order_acquire)) != nullptr) break;
  }
  Loan loan(block != nullptr ? block : Create<Allocation>().release(), {this});
  if (loan && !loan->Reserve(bytes)) loan.reset();
  return loan;
}

void WorkspacePool::GiveBack::operator()(Allocation* block) const {
  for (std::atomic<Allocation*>& slot : pool->idle_) {
    Allocation* empty = nullptr;
    if (slot.compare_exchange_strong(empty, block, std::memory_order_release)) return;
  }
  Destroy()(block);
}

}  // namespace clusterjit::core
