#ifndef CLUSTERJIT_RUNTIME_WARNINGS_H_
#define CLUSTERJIT_RUNTIME_WARNINGS_H_

#include <functional>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"

namespace clusterjit {

// Gets problems that do not fail a run, such as a damaged cache entry or a listener's error. It may
// be called on any thread. If it throws, the warning goes to standard error.
using WarningHandler = std::function<void(const std::string& message)>;

// Null restores the default, which writes a line to standard error.
void SetWarningHandler(WarningHandler handler);

void Warn(const std::string& message);

// Runs `work`. If it throws, warns that `what` failed.
void WarnIfThrown(std::string_view what, absl::FunctionRef<void()> work);

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_WARNINGS_H_
