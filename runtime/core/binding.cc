#include "runtime/core/binding.h"

#include <algorithm>
#include <limits>

#include "ir/floor_quotient.h"
#include "runtime/core/allocation.h"
#include "runtime/core/thread_pool.h"

namespace clusterjit::core {
namespace {

using Formula = FlatExecutable::Formula;

// Beyond any address space, and small enough that sums of sizes cannot overflow unseen.
constexpr int64_t kMaxBytes = int64_t{1} << 56;

struct Number {
  int64_t value;
  bool overflowed;
};

void Evaluate(std::span<const Formula> formulas, const int64_t* symbols, Number* numbers) {
  Number* next = numbers;
  for (const auto& [op, left, right] : formulas) {
    Number& result = *next++;
    if (op == Formula::Op::kConstant || op == Formula::Op::kSymbol) {
      result = {op == Formula::Op::kConstant ? right : symbols[right], false};
      continue;
    }
    const int64_t a = numbers[left].value;
    const int64_t b = numbers[right].value;
    result.overflowed = numbers[left].overflowed || numbers[right].overflowed;
    if (op == Formula::Op::kAdd) {
      result.overflowed |= __builtin_add_overflow(a, b, &result.value);
    } else if (op == Formula::Op::kMul) {
      result.overflowed |= __builtin_mul_overflow(a, b, &result.value);
    } else if (op == Formula::Op::kFloorDiv) {
      result.overflowed |= a == std::numeric_limits<int64_t>::min() && b == -1;
      result.value = FloorQuotient(a, b);
    } else {
      result.value = op == Formula::Op::kMin ? std::min(a, b) : std::max(a, b);
    }
  }
}

// Reads the formulas' values, and remembers whether any that mattered went out of range.
class Sizes {
 public:
  explicit Sizes(const Number* numbers) : numbers_(numbers) {}

  bool overflowed() const { return overflowed_; }

  int64_t Limit(int64_t value) {
    overflowed_ |= value > kMaxBytes;
    return std::clamp<int64_t>(value, 0, kMaxBytes);
  }
  int64_t Size(int32_t formula) {
    overflowed_ |= numbers_[formula].overflowed;
    return Limit(numbers_[formula].value);
  }
  int64_t Estimate(int32_t formula) const {
    const auto [value, overflowed] = numbers_[formula];
    return overflowed ? std::numeric_limits<int64_t>::max() : value;
  }

  // Fills `extents`, and returns their product times `bytes`.
  int64_t Bytes(std::span<const int32_t> shape, int64_t bytes, int64_t* extents) {
    for (const int32_t formula : shape) {
      const auto [extent, overflowed] = numbers_[formula];
      overflowed_ |= overflowed || extent < 0;
      *extents++ = extent;
      if (extent == 0) bytes = 0;
    }
    for (const int32_t formula : shape)
      overflowed_ |= __builtin_mul_overflow(bytes, numbers_[formula].value, &bytes);
    return Limit(bytes);
  }

 private:
  const Number* numbers_;
  bool overflowed_ = false;
};

}  // namespace

bool GuardsHold(const LinkedExecutable& executable, const int64_t* symbols) {
  using Relation = FlatExecutable::Guard::Relation;
  const auto& [image, flat, functions] = executable;
  auto* numbers = static_cast<Number*>(__builtin_alloca(flat->formulas_of_guards * sizeof(Number)));
  Evaluate(image[flat->formulas].first(flat->formulas_of_guards), symbols, numbers);
  return std::ranges::all_of(image[flat->guards], [&](const FlatExecutable::Guard& guard) {
    const auto [value, overflowed] = numbers[guard.expression];
    return !overflowed && (guard.relation == Relation::kZero      ? value == 0
                           : guard.relation == Relation::kNonZero ? value != 0
                                                                  : value >= 0);
  });
}

Failure Bind(const LinkedExecutable& executable, const int64_t* symbols, int threads,
             Binding& binding) {
  const auto& [image, flat, functions] = executable;
  size_t extents = 0;
  for (const FlatExecutable::Result& result : image[flat->results]) extents += result.shape.size;
  Array<Number> numbers;
  if (!numbers.Reset(flat->formulas.size) || !binding.symbols.Reset(flat->symbols.size + 1) ||
      !binding.steps.Reset(flat->steps.size) || !binding.results.Reset(flat->results.size) ||
      !binding.extents.Reset(extents) || !binding.slot_offsets.Reset(flat->slots.size)) {
    return OutOfMemory(flat->steps.size * sizeof(Binding::Step));
  }
  std::copy_n(symbols, flat->symbols.size, binding.symbols.data());
  Evaluate(image[flat->formulas], binding.symbols.data(), numbers.data());
  Sizes sizes(numbers.data());

  binding.workspace_bytes = 0;
  Binding::Step* next_step = binding.steps.data();
  for (const FlatExecutable::Step& step : image[flat->steps]) {
    const int64_t tasks = sizes.Size(step.tasks);
    const int64_t scratch = AlignUp(sizes.Size(step.scratch_bytes));
    const int most_threads = ThreadPool::MostThreadsFor(tasks, sizes.Estimate(step.cycles));
    *next_step++ = {tasks,
                    scratch,
                    std::min(most_threads, threads),
                    most_threads,
                    sizes.Estimate(step.flops),
                    sizes.Estimate(step.bytes_moved)};
    binding.workspace_bytes = std::max(binding.workspace_bytes, scratch);
  }
  int64_t* next_offset = binding.slot_offsets.data();
  for (const List<int32_t> slot : image[flat->slots]) {
    int64_t bytes = 0;
    for (const int32_t size : image[slot]) bytes = std::max(bytes, sizes.Size(size));
    *next_offset++ = binding.workspace_bytes;
    binding.workspace_bytes = sizes.Limit(binding.workspace_bytes + AlignUp(bytes));
  }
  Binding::Result* next_result = binding.results.data();
  int64_t* next_extent = binding.extents.data();
  for (const auto& [dtype, element_bytes, alias, shape] : image[flat->results]) {
    const int64_t bytes = sizes.Bytes(image[shape], element_bytes, next_extent);
    *next_result++ = {dtype, alias, {next_extent, shape.size}, bytes};
    next_extent += shape.size;
  }
  return sizes.overflowed() ? Failure{Failure::Kind::kTooLarge} : Failure();
}

}  // namespace clusterjit::core
