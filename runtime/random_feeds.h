#ifndef CLUSTERJIT_RUNTIME_RANDOM_FEEDS_H_
#define CLUSTERJIT_RUNTIME_RANDOM_FEEDS_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "runtime/session_config.h"

namespace clusterjit {

// See Session::CompleteFeeds().
absl::StatusOr<Feeds> AddRandomFeeds(absl::Span<const ValueSpec> inputs, Feeds feeds,
                                     const DimValues& dims, uint64_t seed);

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_RANDOM_FEEDS_H_
