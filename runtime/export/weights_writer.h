#ifndef CLUSTERJIT_RUNTIME_EXPORT_WEIGHTS_WRITER_H_
#define CLUSTERJIT_RUNTIME_EXPORT_WEIGHTS_WRITER_H_

#include <cstdint>
#include <fstream>
#include <map>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "runtime/standalone/weights_format.h"

namespace clusterjit {

// Writes a weights file, with each distinct buffer once.
class WeightsWriter {
 public:
  explicit WeightsWriter(std::string path);

  // Returns the offset.
  int64_t Add(const void* data, int64_t bytes);
  // Reports any failure so far.
  absl::StatusOr<standalone::WeightsHeader> Finish();

 private:
  std::string path_;
  std::ofstream file_;
  int error_ = 0;
  standalone::WeightsHeader header_{.bytes = sizeof(header_)};
  std::map<std::pair<uint64_t, uint64_t>, int64_t> offsets_;  // By a hash of 128 bits.
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_EXPORT_WEIGHTS_WRITER_H_
