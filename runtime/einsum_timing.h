#ifndef CLUSTERJIT_RUNTIME_EINSUM_TIMING_H_
#define CLUSTERJIT_RUNTIME_EINSUM_TIMING_H_

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/einsum.h"
#include "runtime/options.h"

// Times an einsum's candidates, and writes the times down for later processes.
namespace clusterjit {

// The seconds that each candidate takes. `progress` hears of the share that is done, and cancels
// the search by returning false. Nothing is added to the persistent cache.
absl::StatusOr<std::vector<double>> TimeCandidates(const Einsum& einsum, Options options,
                                                   const std::function<bool(double)>& progress);

// The fastest, unless the cost model's choice is within the noise of it.
size_t FastestCandidate(const std::vector<double>& seconds);

// The stored form of the times, for one call on this CPU, with this compiler and these options.
class EinsumRecord {
 public:
  static constexpr int kFormatVersion = 1;

  EinsumRecord(const Einsum& einsum, const Options& options);

  // Of its file, without the folder and the suffix.
  const std::string& name() const { return name_; }
  std::string Write(const std::vector<double>& seconds) const;
  // Fails if `text` is damaged, or is the record of something else.
  absl::StatusOr<std::vector<double>> Read(std::string_view text) const;

 private:
  std::string header_;
  std::string name_;
  size_t candidates_;
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_EINSUM_TIMING_H_
