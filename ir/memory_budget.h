#ifndef CLUSTERJIT_IR_MEMORY_BUDGET_H_
#define CLUSTERJIT_IR_MEMORY_BUDGET_H_

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"

namespace clusterjit {

// Counts the bytes that a session holds against its `memory_limit`. Thread-safe.
class MemoryBudget {
  class Ledger;

 public:
  // Bytes stay counted until the last copy of their charge is gone. Null if there is no limit.
  using Charge = std::shared_ptr<const void>;

  // While it lives, tensors that its thread allocates count against the budget. Those that outlive
  // it, such as a run's outputs, then cease to count.
  class Scope {
   public:
    explicit Scope(const MemoryBudget& budget) {
      if (budget.ledger_) Open(budget);
    }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() {
      if (ledger_) Close();
    }

   private:
    friend class MemoryBudget;
    void Open(const MemoryBudget& budget);
    void Close();

    std::shared_ptr<Ledger> ledger_;
    const Scope* outer_ = nullptr;
  };

  // A limit of 0 is none.
  explicit MemoryBudget(int64_t limit = 0);

  bool limited() const { return ledger_ != nullptr; }
  // Fails with ResourceExhausted if the bytes do not fit.
  absl::StatusOr<Charge> Take(int64_t bytes) const;
  // The same, from the budget of this thread's innermost scope, if it has one.
  static absl::StatusOr<Charge> TakeInScope(int64_t bytes);

 private:
  std::shared_ptr<Ledger> ledger_;
};

// `memory`, which now also keeps `charge`.
std::shared_ptr<const void> WithCharge(std::shared_ptr<const void> memory,
                                       MemoryBudget::Charge charge);

}  // namespace clusterjit

#endif  // CLUSTERJIT_IR_MEMORY_BUDGET_H_
