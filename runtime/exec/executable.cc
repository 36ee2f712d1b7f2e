#include "runtime/exec/executable.h"

#include <string_view>
#include <utility>

#include "absl/container/fixed_array.h"
#include "absl/memory/memory.h"
#include "absl/status/status_macros.h"
#include "proto/executable.pb.h"
#include "runtime/exec/prepared_weights.h"
#include "runtime/exec/thread_pool.h"

namespace clusterjit {

absl::StatusOr<std::unique_ptr<Executable>> Executable::Load(ExecutableProto proto,
                                                             const Graph& cluster,
                                                             PerfMap perf_map) {
  google::protobuf::RepeatedPtrField<std::string> owned;
  owned.Swap(proto.mutable_objects());
  const std::vector<std::string_view> objects(owned.begin(), owned.end());
  std::vector<std::string_view> symbols;
  for (const ExecutableProto::Kernel& kernel : proto.kernels())
    symbols.push_back(kernel.driver().empty() ? kernel.symbol() : std::string_view());
  symbols.insert(symbols.end(), proto.routines().begin(), proto.routines().end());
  ABSL_ASSIGN_OR_RETURN(LoadedObjects code, LoadObjects(objects, symbols, perf_map));
  return absl::WrapUnique(new Executable(std::make_unique<ExecutableProto>(std::move(proto)),
                                         std::move(code), cluster));
}

Executable::Executable(std::unique_ptr<ExecutableProto> proto, LoadedObjects code,
                       const Graph& cluster)
    : proto_(std::move(proto)),
      code_(std::move(code)),
      cluster_(cluster),
      steps_(*proto_, FlatPart::kMain, code_.kernels.data()) {}

Executable::~Executable() = default;

absl::StatusOr<core::Binding> Executable::Bind(Arguments arguments, int threads) const {
  core::Binding binding;
  ABSL_RETURN_IF_ERROR(ToStatus(
      core::Bind(steps_.linked(), steps_.ReadSymbols(arguments).data(), threads, binding)));
  return binding;
}

absl::Status Executable::Prepare(Arguments arguments, PreparedWeights& weights) {
  const FlatCode prologue(*proto_, FlatPart::kPrologue, code_.kernels.data());
  ABSL_ASSIGN_OR_RETURN(memories_, weights.Prepare(*proto_, prologue.linked(), arguments));
  for (const std::shared_ptr<void>& memory : memories_) pointers_.push_back(memory.get());
  return absl::OkStatus();
}

absl::Status Executable::Run(const core::Binding& binding, Arguments arguments, Machine& machine,
                             absl::Span<Datum> results, const StepObserver& observer) const {
  absl::FixedArray<void*, 64> places(results.size());
  for (size_t r = 0; r < results.size(); ++r) {
    if (!std::holds_alternative<Tensor>(results[r])) {
      const auto& [dtype, alias, shape, bytes] = binding.results[r];
      ABSL_ASSIGN_OR_RETURN(results[r],
                            machine.results->Allocate(static_cast<DType>(dtype),
                                                      {shape.begin(), shape.end()}, bytes));
    }
    places[r] = std::get<Tensor>(results[r]).mutable_data();
  }
  MemoryBudget::Charge charge;
  if (machine.budget.limited()) {
    ABSL_ASSIGN_OR_RETURN(charge, machine.budget.Take(binding.workspace_bytes));
  }
  absl::FixedArray<core::Operands::Argument, 512> given(arguments.size());
  for (size_t i = 0; i < given.size(); ++i) given[i] = MemoryOf(*arguments[i].tensor);
  InterruptibleCaller caller(machine.pool, observer ? &observer : nullptr);
  const core::Failure failure = core::Run(steps_.linked(), binding, {pointers_, given, places},
                                          machine.workspaces, machine.guard_pages, caller);
  return failure ? caller.ToStatus(failure, cluster_) : absl::OkStatus();
}

}  // namespace clusterjit
