#include "runtime/exec/guard_pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <cstring>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

namespace clusterjit {

absl::StatusOr<std::shared_ptr<void>> AllocateGuarded(int64_t bytes, Options::GuardPages side) {
  // Wide enough that a stray row of a matrix lands in it too.
  constexpr int64_t kGuardBytes = int64_t{1} << 20;
  const int64_t page = getpagesize();
  const int64_t usable = (bytes + page - 1) / page * page;
  const int64_t mapped = usable + 2 * kGuardBytes;
  const auto failure = [&] {
    return absl::ResourceExhaustedError(
        absl::StrCat("out of memory for ", bytes, " guarded bytes"));
  };
  void* start = mmap(nullptr, mapped, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return failure();
  const std::shared_ptr<void> mapping(start, [mapped](void* data) { munmap(data, mapped); });
  std::byte* data = static_cast<std::byte*>(start) + kGuardBytes;
  if (mprotect(data, usable, PROT_READ | PROT_WRITE) != 0) return failure();
  std::memset(data, 0xFF, usable);
  return std::shared_ptr<void>(mapping,
                               side == Options::GuardPages::kAfter ? data + usable - bytes : data);
}

absl::StatusOr<GuardedArguments> GuardedArguments::Copy(Arguments arguments,
                                                        Options::GuardPages side) {
  GuardedArguments copies;
  for (const auto& [tensor, is_weight] : arguments) {
    Argument& argument = copies.arguments_.emplace_back(nullptr, is_weight);
    if (tensor == nullptr) continue;
    // An argument of which only the shape was kept has no elements.
    const int64_t bytes = tensor->data() == nullptr ? 0 : tensor->bytes();
    ABSL_ASSIGN_OR_RETURN(const std::shared_ptr<void> memory, AllocateGuarded(bytes, side));
    std::copy_n(tensor->data<std::byte>(), bytes, static_cast<std::byte*>(memory.get()));
    copies.tensors_.push_back(std::make_unique<Tensor>(
        Tensor::Borrow(tensor->dtype(), tensor->shape(), memory.get(), memory)));
    argument.tensor = copies.tensors_.back().get();
  }
  return copies;
}

}  // namespace clusterjit
