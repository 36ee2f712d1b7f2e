#ifndef CLUSTERJIT_RUNTIME_OPTIMIZE_MODEL_WRITER_H_
#define CLUSTERJIT_RUNTIME_OPTIMIZE_MODEL_WRITER_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "frontend/export/exporter.h"

namespace clusterjit {

// Where a model was read from.
struct InputFiles {
  std::string path;                    // Empty if from bytes.
  std::vector<std::string> locations;  // Of its external data.
};

struct WrittenModel {
  std::string streamed;  // The model, if it went to a pipe or a device.
  std::string data_location;
  int64_t external_tensors = 0;
  int64_t external_bytes = 0;
  double proto_seconds = 0;
  double write_seconds = 0;
};

// Writes `path`, and with `external_data` also `path`.data. A reader never finds a part of a file,
// nor a model beside another's data. The input stays whole until its own file is replaced: its
// external data is never written over, and the new data gets a numbered name instead.
//
// A failure to write is Unavailable.
absl::StatusOr<WrittenModel> WriteModel(const ExportableModel& model, const std::string& path,
                                        bool external_data, const InputFiles& input);

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_OPTIMIZE_MODEL_WRITER_H_
