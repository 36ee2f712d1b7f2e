#include "ir/memory_budget.h"

#include <atomic>
#include <utility>

#include "absl/strings/str_cat.h"

namespace clusterjit {
namespace {

thread_local const MemoryBudget::Scope* innermost = nullptr;

}  // namespace

// The charges of one scope, or of a budget's whole life. It has no lock, so a fork cannot catch it
// holding one.
class MemoryBudget::Ledger : public std::enable_shared_from_this<Ledger> {
 public:
  struct Total {
    const int64_t limit;
    std::atomic<int64_t> used = 0;
  };

  explicit Ledger(std::shared_ptr<Total> total) : total_(std::move(total)) {}

  const std::shared_ptr<Total>& total() const { return total_; }

  absl::StatusOr<Charge> Take(int64_t bytes) {
    int64_t used = total_->used;
    do {
      if (bytes > total_->limit - used) {
        return absl::ResourceExhaustedError(
            absl::StrCat("memory_limit is ", total_->limit, " bytes, of which ", used,
                         " are in use, and ", bytes, " more are needed"));
      }
    } while (!total_->used.compare_exchange_weak(used, used + bytes));
    outstanding_ += bytes;
    return Charge(this, [self = shared_from_this(), bytes](const void*) { self->Give(bytes); });
  }

  void Close() { total_->used -= outstanding_.exchange(0); }

 private:
  // Once closed, a ledger has nothing outstanding to give back.
  void Give(int64_t bytes) {
    if (outstanding_.fetch_sub(bytes) >= bytes) total_->used -= bytes;
  }

  std::shared_ptr<Total> total_;
  std::atomic<int64_t> outstanding_ = 0;
};

void MemoryBudget::Scope::Open(const MemoryBudget& budget) {
  ledger_ = std::make_shared<Ledger>(budget.ledger_->total());
  outer_ = std::exchange(innermost, this);
}

void MemoryBudget::Scope::Close() {
  ledger_->Close();
  innermost = outer_;
}

MemoryBudget::MemoryBudget(int64_t limit) {
  if (limit > 0) ledger_ = std::make_shared<Ledger>(std::make_shared<Ledger::Total>(limit));
}

absl::StatusOr<MemoryBudget::Charge> MemoryBudget::Take(int64_t bytes) const {
  return ledger_ ? ledger_->Take(bytes) : Charge();
}

absl::StatusOr<MemoryBudget::Charge> MemoryBudget::TakeInScope(int64_t bytes) {
  return innermost != nullptr ? innermost->ledger_->Take(bytes) : Charge();
}

std::shared_ptr<const void> WithCharge(std::shared_ptr<const void> memory,
                                       MemoryBudget::Charge charge) {
  if (!charge) return memory;
  const void* data = memory.get();
  using Both = std::pair<MemoryBudget::Charge, std::shared_ptr<const void>>;
  return {std::make_shared<Both>(std::move(charge), std::move(memory)), data};
}

}  // namespace clusterjit
