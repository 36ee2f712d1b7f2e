#ifndef CLUSTERJIT_HOSTS_C_BOUNDARY_H_
#define CLUSTERJIT_HOSTS_C_BOUNDARY_H_

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "hosts/c/include/clusterjit.h"

// Returns InvalidArgument, naming the parameter, if it is null.
#define CLUSTERJIT_REQUIRE_GIVEN(pointer) \
  if ((pointer) == nullptr) return absl::InvalidArgumentError("'" #pointer "' is null")

// Crossing between C and C++: errors, exceptions, strings and the structs of callbacks.
namespace clusterjit::c {

// Runs the body of a C function. Its status, or whatever it throws, becomes the error.
clusterjit_error* Guard(absl::FunctionRef<absl::Status()> body);

// The same for a C function that cannot report an error: it becomes a warning.
void GuardAndWarn(absl::FunctionRef<void()> body);

// The same for a C function that makes an object, which is null after an error. `make` returns a
// StatusOr of a unique_ptr.
template <typename Object, typename Make>
clusterjit_error* GuardMaking(Object** result, Make make) {
  return Guard([&]() -> absl::Status {
    if (result == nullptr) return absl::InvalidArgumentError("the pointer for the result is null");
    *result = nullptr;
    ABSL_ASSIGN_OR_RETURN(auto object, make());
    *result = object.release();
    return absl::OkStatus();
  });
}

// Frees what a callback returned.
absl::Status TakeStatus(clusterjit_error* error);

// What clusterjit_string_free() takes.
struct OwnedString : clusterjit_string {
  explicit OwnedString(std::string value);
  OwnedString(const OwnedString&) = delete;
  OwnedString& operator=(const OwnedString&) = delete;

  const std::string text;
};
using StringResult = absl::StatusOr<std::unique_ptr<OwnedString>>;

absl::StatusOr<std::string_view> ReadBytes(const void* data, size_t size, std::string_view what);

// A copy of a struct that the host built with an earlier or later header. Fields that it lacks are
// zero. Those that this library lacks must be, since it would otherwise ignore a request.
template <typename Struct>
absl::StatusOr<Struct> ReadStruct(const Struct* given, std::string_view what) {
  constexpr size_t kSmallest = 4 * sizeof(void*);
  constexpr size_t kLargest = 4096;
  if (given == nullptr) return absl::InvalidArgumentError(absl::StrCat("the ", what, " is null"));
  const size_t size = given->struct_size;
  if (size < kSmallest || size > kLargest || size % sizeof(void*) != 0) {
    return absl::InvalidArgumentError(
        absl::StrCat("the struct_size of the ", what, " is ", size, "; set it to its sizeof"));
  }
  const std::string_view bytes(reinterpret_cast<const char*>(given), size);
  if (bytes.find_first_not_of('\0', sizeof(Struct)) != std::string_view::npos) {
    return absl::UnimplementedError(
        absl::StrCat("the ", what, " has fields that need a later version of clusterjit"));
  }
  Struct copy{};
  std::memcpy(&copy, given, std::min(size, sizeof(Struct)));
  return copy;
}

// ReadStruct() for one with callbacks. Its `user` is released with the last copy of the result, or
// at once after an error, provided that its size shows it to have one.
template <typename Struct>
absl::StatusOr<std::shared_ptr<const Struct>> Adopt(const Struct* given, std::string_view what) {
  std::shared_ptr<void> user;
  if (given != nullptr && given->struct_size >= offsetof(Struct, release) + sizeof(void*) &&
      given->release != nullptr) {
    user.reset(given->user, given->release);
  }
  ABSL_ASSIGN_OR_RETURN(const Struct copy, ReadStruct(given, what));
  const auto both = std::make_shared<std::pair<Struct, std::shared_ptr<void>>>(copy, user);
  return std::shared_ptr<const Struct>(both, &both->first);
}

}  // namespace clusterjit::c

#endif  // CLUSTERJIT_HOSTS_C_BOUNDARY_H_
