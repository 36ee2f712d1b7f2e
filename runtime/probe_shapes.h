#ifndef CLUSTERJIT_RUNTIME_PROBE_SHAPES_H_
#define CLUSTERJIT_RUNTIME_PROBE_SHAPES_H_

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "runtime/session.h"

namespace clusterjit {

// Runs `session` on shapes that fall on each side of the guards that symbolic code commonly has:
// the `named` ones, and small ones whose extents are distinct, equal, round, odd, 1 and 0. So it
// loads or compiles the symbolic executables that later runs will need.
//
// Inputs that `given` lacks are drawn at random. Shapes that the model rejects are skipped. If it
// rejects all ordinary ones, its guards suggest others, and failing that the error lists the
// inputs.
absl::Status RunOnProbeShapes(const Session& session, const Feeds& given,
                              absl::Span<const DimValues> named, const RunConfig& config = {});

// Runs it on extents from 48 to 1,024, in batches of two and one. A model may take only those, or
// choose a branch by them. Shapes that it rejects are skipped.
absl::Status RunOnLongShapes(const Session& session, const Feeds& given, const RunConfig& config);

// See Session::FindRunnableFeeds().
absl::StatusOr<Feeds> RunOnFirstValidShape(const Session& session, const Feeds& given,
                                           const DimValues& dims, uint64_t seed,
                                           const RunConfig& config);

// Whether a run failed because the model does not take its inputs.
bool IsRejection(const absl::Status& status);

// Whether an input has an extent that neither the model, a given input nor `dims` fixes.
bool LeavesExtentsOpen(const Session& session, const Feeds& given, const DimValues& dims);

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_PROBE_SHAPES_H_
