#include "runtime/exec/binding.h"

#include <algorithm>
#include <limits>
#include <set>
#include <utility>

#include "absl/status/status_macros.h"
#include "ir/dim.h"
#include "proto/executable.pb.h"
#include "runtime/exec/memory.h"
#include "runtime/exec/thread_pool.h"

namespace clusterjit {
namespace {

// Beyond any address space, and small enough that sums of sizes cannot overflow unseen.
constexpr int64_t kMaxBytes = int64_t{1} << 56;

// Evaluates expressions, and remembers whether any of them went out of range.
class Calculator {
 public:
  explicit Calculator(absl::Span<const int64_t> symbols) : symbols_(symbols) {}

  bool overflowed() const { return overflowed_; }

  int64_t Value(const DimProto& dim) {
    int64_t sum = dim.constant();
    for (const DimProto::Term& term : dim.terms()) {
      int64_t product = term.coefficient();
      for (const DimProto::Atom& atom : term.atoms()) {
        overflowed_ |= __builtin_mul_overflow(product, Value(atom), &product);
      }
      overflowed_ |= __builtin_add_overflow(sum, product, &sum);
    }
    return sum;
  }

  int64_t Size(int64_t value) {
    overflowed_ |= value > kMaxBytes;
    return std::clamp<int64_t>(value, 0, kMaxBytes);
  }
  int64_t Size(const DimProto& dim) { return Size(Value(dim)); }

 private:
  int64_t Value(const DimProto::Atom& atom) {
    if (atom.kind() == DimProto::Atom::SYMBOL) return symbols_.at(atom.symbol());
    const int64_t left = Value(atom.left());
    const int64_t right = Value(atom.right());
    if (atom.kind() == DimProto::Atom::MIN) return std::min(left, right);
    if (atom.kind() == DimProto::Atom::MAX) return std::max(left, right);
    overflowed_ |= left == std::numeric_limits<int64_t>::min() && right == -1;
    return FloorQuotient(left, right);
  }

  absl::Span<const int64_t> symbols_;
  bool overflowed_ = false;
};

std::vector<int64_t> ReadSymbols(const ExecutableProto& executable, Arguments arguments) {
  std::vector<int64_t> values;
  values.reserve(executable.symbols_size() + 1);
  for (const ExecutableProto::Symbol& symbol : executable.symbols()) {
    const Tensor& source = *arguments[symbol.parameter()].tensor;
    values.push_back(symbol.is_element() ? source.IntAt(symbol.position())
                                         : source.shape()[symbol.position()]);
  }
  values.push_back(0);
  return values;
}

void BindSteps(const google::protobuf::RepeatedPtrField<ExecutableProto::Step>& steps,
               const ThreadPool& pool, Calculator& calculator, Binding& binding,
               const EarlierBinding* earlier = nullptr) {
  binding.steps.reserve(steps.size());
  const auto is_unchanged = [&](int symbol) {
    return binding.symbols[symbol] == earlier->binding.symbols[symbol];
  };
  for (const ExecutableProto::Step& step : steps) {
    const size_t position = binding.steps.size();
    if (earlier != nullptr &&
        std::ranges::all_of(earlier->symbols_of_steps[position], is_unchanged)) {
      binding.steps.push_back(earlier->binding.steps[position]);
      continue;
    }
    const int64_t tasks = calculator.Size(step.tasks());
    const int64_t scratch = AlignUp(calculator.Size(step.scratch_bytes()));
    const auto estimate = [&](const DimProto& dim) {
      Calculator own(binding.symbols);
      const int64_t value = own.Value(dim);
      return own.overflowed() ? std::numeric_limits<int64_t>::max() : value;
    };
    const int most_threads = ThreadPool::MostThreadsFor(tasks, estimate(step.cycles()));
    binding.steps.push_back({tasks, scratch, std::min(most_threads, pool.threads()), most_threads,
                             estimate(step.flops()), estimate(step.bytes_moved())});
  }
  for (const Binding::Step& step : binding.steps)
    binding.workspace_bytes = std::max(binding.workspace_bytes, step.scratch_bytes);
}

void CollectSymbols(const DimProto& dim, std::set<int>& symbols) {
  for (const DimProto::Term& term : dim.terms()) {
    for (const DimProto::Atom& atom : term.atoms()) {
      if (atom.kind() == DimProto::Atom::SYMBOL) symbols.insert(atom.symbol());
      CollectSymbols(atom.left(), symbols);
      CollectSymbols(atom.right(), symbols);
    }
  }
}

absl::Status TooLarge() {
  return absl::InvalidArgumentError("its tensors are too large to address at these shapes");
}

}  // namespace

bool GuardsHold(const ExecutableProto& executable, Arguments arguments) {
  const std::vector<int64_t> symbols = ReadSymbols(executable, arguments);
  Calculator calculator(symbols);
  for (const ExecutableProto::Guard& guard : executable.guards()) {
    const int64_t value = calculator.Value(guard.expression());
    const bool holds = guard.relation() == ExecutableProto::Guard::ZERO       ? value == 0
                       : guard.relation() == ExecutableProto::Guard::NON_ZERO ? value != 0
                                                                              : value >= 0;
    if (!holds || calculator.overflowed()) return false;
  }
  return true;
}

SymbolsOfSteps FindSymbolsOfSteps(const ExecutableProto& executable) {
  SymbolsOfSteps all;
  for (const ExecutableProto::Step& step : executable.steps()) {
    std::set<int> symbols;
    for (const DimProto* dim :
         {&step.tasks(), &step.scratch_bytes(), &step.cycles(), &step.flops(), &step.bytes_moved()})
      CollectSymbols(*dim, symbols);
    all.emplace_back(symbols.begin(), symbols.end());
  }
  return all;
}

absl::StatusOr<Binding> Bind(const ExecutableProto& executable, Arguments arguments,
                             const ThreadPool& pool, const EarlierBinding* earlier) {
  Binding binding{.symbols = ReadSymbols(executable, arguments)};
  Calculator calculator(binding.symbols);
  BindSteps(executable.steps(), pool, calculator, binding, earlier);
  for (const ExecutableProto::Slot& slot : executable.slots()) {
    int64_t bytes = 0;
    for (const DimProto& size : slot.bytes()) bytes = std::max(bytes, calculator.Size(size));
    binding.slot_offsets.push_back(binding.workspace_bytes);
    binding.workspace_bytes = calculator.Size(binding.workspace_bytes + AlignUp(bytes));
  }
  for (const ExecutableProto::Result& result : executable.results()) {
    Extents shape;
    for (const DimProto& extent : result.shape()) shape.push_back(calculator.Value(extent));
    if (calculator.overflowed()) break;
    ABSL_ASSIGN_OR_RETURN(const int64_t elements, CountElements(shape));
    const auto dtype = static_cast<DType>(result.dtype());
    binding.results.push_back({dtype, std::move(shape), elements * ByteSize(dtype),
                               result.has_alias() ? result.alias() : -1});
  }
  if (calculator.overflowed()) return TooLarge();
  return binding;
}

absl::StatusOr<Binding> BindPrologue(const ExecutableProto& executable, const ThreadPool& pool) {
  Binding binding{.symbols = std::vector<int64_t>(executable.symbols_size() + 1)};
  Calculator calculator(binding.symbols);
  BindSteps(executable.prologue(), pool, calculator, binding);
  if (calculator.overflowed()) return TooLarge();
  return binding;
}

}  // namespace clusterjit
