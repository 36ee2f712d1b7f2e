#ifndef CLUSTERJIT_RUNTIME_RANDOM_FEEDS_H_
#define CLUSTERJIT_RUNTIME_RANDOM_FEEDS_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "runtime/session_config.h"

namespace clusterjit {

// The inputs, with a name for each open extent.
std::vector<ValueSpec> WithNamedDims(std::vector<ValueSpec> inputs);

// `dims`, and the extents that fed inputs give to other names. Fails on a name that no input has.
absl::StatusOr<DimValues> KnownExtents(absl::Span<const ValueSpec> inputs, const Feeds& feeds,
                                       const DimValues& dims);

// See Session::CompleteFeeds().
absl::StatusOr<Feeds> AddRandomFeeds(absl::Span<const ValueSpec> inputs, Feeds feeds,
                                     const DimValues& dims, uint64_t seed);

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_RANDOM_FEEDS_H_
