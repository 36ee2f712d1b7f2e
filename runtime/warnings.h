#ifndef CLUSTERJIT_RUNTIME_WARNINGS_H_
#define CLUSTERJIT_RUNTIME_WARNINGS_H_

#include <functional>
#include <string>

namespace clusterjit {

// Gets problems that do not fail a run, such as a damaged cache entry or a listener's error. It may
// be called on any thread.
using WarningHandler = std::function<void(const std::string& message)>;

// Null restores the default, which writes a line to standard error.
void SetWarningHandler(WarningHandler handler);

void Warn(const std::string& message);

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_WARNINGS_H_
