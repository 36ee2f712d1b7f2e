#ifndef CLUSTERJIT_IR_STATUS_H_
#define CLUSTERJIT_IR_STATUS_H_

#include <optional>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

// Returns InvalidArgument, with the other arguments joined as its message, unless `condition`.
#define CLUSTERJIT_REQUIRE(condition, ...)                                          \
  do {                                                                              \
    if (!(condition)) return absl::InvalidArgumentError(absl::StrCat(__VA_ARGS__)); \
  } while (false)

// A message is for people. What code must know of an error travels in its payloads. These
// functions leave an OK status as it is.
namespace clusterjit {

// `status` with "`context`: " before its message. It keeps its payloads.
absl::Status WithContext(std::string_view context, const absl::Status& status);

// Marks `status` as one that another value of `option` would avoid.
absl::Status BlameOption(std::string_view option, absl::Status status);
// The same, with "option '`option`': " before the message.
absl::Status OptionError(std::string_view option, const absl::Status& cause);
std::optional<std::string> BlamedOption(const absl::Status& status);

// Marks `status` as a failure to make code for a valid program, which the evaluator can still run.
absl::Status BlameCompiler(absl::Status status);
bool BlamesCompiler(const absl::Status& status);

// What `work` returns, or throws. For where an exception would end the process: at the bottom of a
// thread, and in a destructor.
absl::Status CatchingExceptions(absl::FunctionRef<absl::Status()> work);

}  // namespace clusterjit

#endif  // CLUSTERJIT_IR_STATUS_H_
