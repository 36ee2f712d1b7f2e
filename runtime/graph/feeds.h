#ifndef CLUSTERJIT_RUNTIME_GRAPH_FEEDS_H_
#define CLUSTERJIT_RUNTIME_GRAPH_FEEDS_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ir/datum.h"
#include "runtime/session_config.h"

// Values on their way into and out of a session.
namespace clusterjit {

// Checks a value's kind, element type, rank and fixed extents against the model's declaration.
absl::Status CheckInput(const ValueSpec& spec, const Datum& value);

// Whether every tensor in `value` is naturally aligned, and a copy in which they are.
bool IsAligned(const Datum& value);
absl::StatusOr<Datum> Align(const Datum& value);

// Copies whatever in `value` shares its elements with something else.
absl::Status MakeUnshared(Datum& value);

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_GRAPH_FEEDS_H_
