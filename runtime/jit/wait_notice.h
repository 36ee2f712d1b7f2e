#ifndef CLUSTERJIT_RUNTIME_JIT_WAIT_NOTICE_H_
#define CLUSTERJIT_RUNTIME_JIT_WAIT_NOTICE_H_

#include <chrono>
#include <optional>
#include <string>

#include "absl/functional/function_ref.h"

namespace clusterjit {

// Lives for one run, and warns once if that has waited a second for code, so that the program does
// not look hung.
class WaitNotice {
 public:
  WaitNotice();
  WaitNotice(const WaitNotice&) = delete;
  WaitNotice& operator=(const WaitNotice&) = delete;
  ~WaitNotice();

  // Called often by whatever this thread's run waits for. The first call starts the clock.
  static void Poll(absl::FunctionRef<std::string()> message);

 private:
  WaitNotice* outer_;
  std::optional<std::chrono::steady_clock::time_point> start_;
  bool has_warned_ = false;
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_JIT_WAIT_NOTICE_H_
