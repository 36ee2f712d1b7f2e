#ifndef CLUSTERJIT_RUNTIME_STANDALONE_MESSAGE_H_
#define CLUSTERJIT_RUNTIME_STANDALONE_MESSAGE_H_

#include <cstdarg>
#include <cstdio>
#include <cstring>

#include "runtime/standalone/api.h"

namespace clusterjit::standalone {

// Writes a call's error. Functions that take one return false once they have.
class Message {
 public:
  // `error` may be null.
  explicit Message(clusterjit_aot_error* error) : error_(error) {
    if (error != nullptr) error->status = CLUSTERJIT_AOT_OK, error->message[0] = 0;
  }

  clusterjit_aot_status status() const { return status_; }

  [[gnu::format(printf, 2, 3)]] void Append(const char* format, ...) {
    va_list arguments;
    va_start(arguments, format);
    Write(format, arguments);
    va_end(arguments);
  }

  // Appends, and returns false.
  [[gnu::format(printf, 3, 4)]] bool Fail(clusterjit_aot_status status, const char* format, ...) {
    status_ = status;
    if (error_ != nullptr) error_->status = status;
    va_list arguments;
    va_start(arguments, format);
    Write(format, arguments);
    va_end(arguments);
    return false;
  }

  bool OutOfMemory() { return Fail(CLUSTERJIT_AOT_OUT_OF_MEMORY, "out of memory"); }

 private:
  void Write(const char* format, va_list arguments) {
    if (error_ == nullptr) return;
    const size_t used = std::strlen(error_->message);
    std::vsnprintf(error_->message + used, sizeof(error_->message) - used, format, arguments);
  }

  clusterjit_aot_error* error_;
  clusterjit_aot_status status_ = CLUSTERJIT_AOT_OK;
};

}  // namespace clusterjit::standalone

#endif  // CLUSTERJIT_RUNTIME_STANDALONE_MESSAGE_H_
