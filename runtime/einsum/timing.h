#ifndef CLUSTERJIT_RUNTIME_EINSUM_TIMING_H_
#define CLUSTERJIT_RUNTIME_EINSUM_TIMING_H_

#include <functional>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/einsum/einsum.h"
#include "runtime/options.h"

namespace clusterjit {

// The seconds that each of an einsum's candidates takes, or infinity if it is too costly to try:
// those in the persistent cache for this call, CPU, compiler and options, or else measured and
// stored there. The candidates' code is not stored. While they are timed, `progress` hears of the
// share that is done, and cancels the search by returning false.
absl::StatusOr<std::vector<double>> TimeCandidates(const Einsum& einsum, const Options& options,
                                                   const std::function<bool(double)>& progress);

// The fastest, unless the cost model's choice is within the noise of it.
size_t FastestCandidate(const std::vector<double>& seconds);

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_EINSUM_TIMING_H_
