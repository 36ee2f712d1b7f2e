#include "runtime/exec/executable.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "absl/container/fixed_array.h"
#include "absl/memory/memory.h"
#include "absl/status/status_macros.h"
#include "proto/executable.pb.h"
#include "runtime/exec/guard_pages.h"
#include "runtime/exec/prepared_weights.h"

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
      step_runner_(*proto_, StepRunner::Part::kMain, code_.kernels),
      symbols_of_steps_(FindSymbolsOfSteps(*proto_)) {
  using Buffer = ExecutableProto::Buffer;
  for (int b = 0; b < proto_->buffers_size(); ++b) {
    const Buffer& buffer = proto_->buffers(b);
    if (buffer.kind() == Buffer::PARAMETER) parameters_.push_back({b, buffer.index()});
    if (buffer.kind() == Buffer::RESULT) results_.push_back({b, buffer.index()});
    if (buffer.kind() == Buffer::ARENA) slots_.push_back({b, buffer.index()});
  }
}

Executable::~Executable() = default;

absl::Status Executable::Prepare(Arguments arguments, PreparedWeights& weights) {
  const StepRunner prologue(*proto_, StepRunner::Part::kPrologue, code_.kernels);
  ABSL_ASSIGN_OR_RETURN(memories_, weights.Prepare(*proto_, prologue, arguments));
  for (const std::shared_ptr<void>& memory : memories_) pointers_.push_back(memory.get());
  return absl::OkStatus();
}

absl::Status Executable::Run(const Binding& binding, Arguments arguments, Machine& machine,
                             absl::Span<Datum> results, const StepObserver& observer) const {
  for (size_t r = 0; r < binding.results.size(); ++r) {
    if (std::holds_alternative<Tensor>(results[r])) continue;
    const Binding::Result& result = binding.results[r];
    ABSL_ASSIGN_OR_RETURN(results[r],
                          machine.results->Allocate(result.dtype, result.shape, result.bytes));
  }
  MemoryBudget::Charge charge;
  if (machine.budget.limited()) {
    ABSL_ASSIGN_OR_RETURN(charge, machine.budget.Take(binding.workspace_bytes));
  }
  if (machine.guard_pages != Options::GuardPages::kOff) {
    return RunGuarded(binding, arguments, machine, results, observer);
  }
  WorkspacePool::Loan workspace;
  std::byte* memory = nullptr;
  if (binding.workspace_bytes > 0) {
    workspace = machine.workspaces.Borrow();
    ABSL_RETURN_IF_ERROR(workspace->Reserve(binding.workspace_bytes));
    memory = workspace->data();
  }

  absl::FixedArray<void*, 1024> buffers(pointers_.begin(), pointers_.end());
  for (const auto [b, i] : parameters_) buffers[b] = const_cast<void*>(arguments[i].tensor->data());
  for (const auto [b, i] : results_) buffers[b] = std::get<Tensor>(results[i]).mutable_data();
  for (const auto [b, i] : slots_) buffers[b] = memory + binding.slot_offsets[i];
  return step_runner_.Run(
      {cluster_, binding, buffers, memory, machine.pool, observer ? &observer : nullptr}, 0,
      static_cast<int>(binding.steps.size()));
}

absl::Status Executable::RunGuarded(const Binding& binding, Arguments arguments,
                                    const Machine& machine, absl::Span<Datum> results,
                                    const StepObserver& observer) const {
  const Options::GuardPages side = machine.guard_pages;
  ABSL_ASSIGN_OR_RETURN(const GuardedArguments copies, GuardedArguments::Copy(arguments, side));
  // The workspace is the scratch, then the slots.
  std::vector<int64_t> ends = binding.slot_offsets;
  ends.push_back(binding.workspace_bytes);
  std::vector<std::shared_ptr<void>> parts(ends.size()), outputs(results.size());
  for (size_t i = 0; i < parts.size(); ++i) {
    ABSL_ASSIGN_OR_RETURN(parts[i], AllocateGuarded(ends[i] - (i > 0 ? ends[i - 1] : 0), side));
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    ABSL_ASSIGN_OR_RETURN(outputs[i], AllocateGuarded(binding.results[i].bytes, side));
  }

  std::vector<void*> buffers = pointers_;
  for (const auto [b, i] : parameters_) {
    buffers[b] = const_cast<void*>(copies.arguments()[i].tensor->data());
  }
  std::vector<void*> places;
  for (int i = 0; i < std::ssize(outputs); ++i) {
    const ExecutableProto::Result& result = proto_->results(i);
    const bool is_in_place = result.has_alias() && std::get<Tensor>(results[i]).data() ==
                                                       arguments[result.alias()].tensor->data();
    places.push_back(is_in_place
                         ? const_cast<void*>(copies.arguments()[result.alias()].tensor->data())
                         : outputs[i].get());
  }
  for (const auto [b, i] : results_) buffers[b] = places[i];
  for (const auto [b, i] : slots_) buffers[b] = parts[i + 1].get();
  ABSL_RETURN_IF_ERROR(step_runner_.Run(
      {cluster_, binding, buffers, parts[0].get(), machine.pool, observer ? &observer : nullptr}, 0,
      static_cast<int>(binding.steps.size())));
  for (size_t i = 0; i < outputs.size(); ++i) {
    std::copy_n(static_cast<const std::byte*>(places[i]), binding.results[i].bytes,
                std::get<Tensor>(results[i]).mutable_data<std::byte>());
  }
  return absl::OkStatus();
}

}  // namespace clusterjit
