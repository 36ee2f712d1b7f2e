#ifndef CLUSTERJIT_RUNTIME_JIT_LOGGED_ARGUMENTS_H_
#define CLUSTERJIT_RUNTIME_JIT_LOGGED_ARGUMENTS_H_

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ir/datum.h"
#include "runtime/jit/signature.h"

// A compile event says enough of the run that caused it for the same code to be made again.
namespace clusterjit {

class XlaJitCompilationActivity;

void LogArguments(const Signatures& signatures, Arguments arguments,
                  XlaJitCompilationActivity& event);

// `weights` has one for each parameter, or null. InvalidArgument if the event is not of this
// cluster, or lacks something.
absl::StatusOr<SavedArguments> ReadLoggedArguments(const Signatures& signatures,
                                                   absl::Span<const Datum* const> weights,
                                                   const XlaJitCompilationActivity& event);

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_JIT_LOGGED_ARGUMENTS_H_
