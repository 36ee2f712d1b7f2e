#include "runtime/exec/memory.h"

#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "ir/memory_budget.h"

namespace clusterjit {

using core::Allocation;

absl::Status OutOfMemoryError(int64_t bytes) {
  return absl::ResourceExhaustedError(absl::StrCat("out of memory for ", bytes, " bytes"));
}

absl::StatusOr<std::shared_ptr<void>> AllocateShared(int64_t bytes, core::GuardPages side) {
  const auto owner = std::make_shared<Allocation>(Allocation::Of(bytes, side));
  if (!*owner) return OutOfMemoryError(bytes);
  return std::shared_ptr<void>(owner, owner->data());
}

absl::StatusOr<Tensor> ResultPool::Allocate(DType dtype, const Extents& shape, int64_t bytes) {
  if (bytes < kSmallestPooled) return Tensor::Allocate(dtype, shape);
  ABSL_ASSIGN_OR_RETURN(MemoryBudget::Charge charge, MemoryBudget::TakeInScope(bytes));
  Allocation block = TakeIdle(bytes);
  if (!block.Reserve(bytes)) return OutOfMemoryError(bytes);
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

}  // namespace clusterjit
