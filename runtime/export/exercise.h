#ifndef CLUSTERJIT_RUNTIME_EXPORT_EXERCISE_H_
#define CLUSTERJIT_RUNTIME_EXPORT_EXERCISE_H_

#include "absl/status/statusor.h"
#include "runtime/export/data_dependence.h"
#include "runtime/export/export.h"
#include "runtime/export/recorder.h"

namespace clusterjit {

// Runs the session that `recorder` watches, on the request's samples and shapes and on probes.
// Where data decides control flow, it takes every way in turn. Returns feeds that the model takes.
absl::StatusOr<Feeds> Exercise(const Session& session, const ExportRequest& request,
                               const DataInputs& data_inputs, Recorder& recorder);

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_EXPORT_EXERCISE_H_
