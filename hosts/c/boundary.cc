#include "hosts/c/boundary.h"

#include <exception>
#include <new>
#include <stdexcept>

#include "ir/status.h"
#include "runtime/warnings.h"

struct clusterjit_error {
  int32_t code;
  std::string message;
};

namespace clusterjit::c {
namespace {

// Short enough to need no memory of its own.
clusterjit_error* OutOfMemory() {
  static clusterjit_error error{CLUSTERJIT_RESOURCE_EXHAUSTED, "out of memory"};
  return &error;
}

clusterjit_error* NewError(int32_t code, std::string_view message) noexcept {
  const bool is_known = code > 0 && code <= static_cast<int>(absl::StatusCode::kUnauthenticated);
  try {
    return new clusterjit_error{is_known ? code : CLUSTERJIT_UNKNOWN, std::string(message)};
  } catch (const std::bad_alloc&) {
    return OutOfMemory();
  }
}

}  // namespace

clusterjit_error* Guard(absl::FunctionRef<absl::Status()> body) {
  try {
    const absl::Status status = CatchingExceptions(body);
    return status.ok() ? nullptr : NewError(status.raw_code(), status.message());
  } catch (const std::bad_alloc&) {
    return OutOfMemory();  // Too little was left even for a status.
  }
}

void GuardAndWarn(absl::FunctionRef<void()> body) {
  clusterjit_error* error = Guard([&] {
    body();
    return absl::OkStatus();
  });
  if (error == nullptr) return;
  clusterjit_error_free(Guard([&] {
    Warn(error->message);
    return absl::OkStatus();
  }));
  clusterjit_error_free(error);
}

absl::Status TakeStatus(clusterjit_error* error) {
  if (error == nullptr) return absl::OkStatus();
  const std::unique_ptr<clusterjit_error, void (*)(clusterjit_error*)> owned(error,
                                                                             clusterjit_error_free);
  return {static_cast<absl::StatusCode>(error->code), error->message};
}

OwnedString::OwnedString(std::string value) : clusterjit_string{}, text(std::move(value)) {
  data = text.c_str();
  size = text.size();
}

absl::StatusOr<std::string_view> ReadBytes(const void* data, size_t size, std::string_view what) {
  if (size == 0) return std::string_view("");
  if (data == nullptr) return absl::InvalidArgumentError(absl::StrCat(what, " is null"));
  return std::string_view(static_cast<const char*>(data), size);
}

}  // namespace clusterjit::c

clusterjit_error* clusterjit_error_create(int32_t code, const char* message) {
  return clusterjit::c::NewError(code, message != nullptr ? message : "");
}

int32_t clusterjit_error_code(const clusterjit_error* error) {
  return error != nullptr ? error->code : 0;
}

const char* clusterjit_error_message(const clusterjit_error* error) {
  return error != nullptr ? error->message.c_str() : "";
}

void clusterjit_error_free(clusterjit_error* error) {
  if (error != clusterjit::c::OutOfMemory()) delete error;
}

void clusterjit_string_free(clusterjit_string* string) {
  delete static_cast<clusterjit::c::OwnedString*>(string);
}
