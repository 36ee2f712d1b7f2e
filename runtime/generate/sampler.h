#ifndef CLUSTERJIT_RUNTIME_GENERATE_SAMPLER_H_
#define CLUSTERJIT_RUNTIME_GENERATE_SAMPLER_H_

#include <cstdint>
#include <random>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"

namespace clusterjit {

struct Sampling {
  double temperature = 0;  // 0 always takes the likeliest token.
  int64_t top_k = 0;       // Only so many of the likeliest are drawn from. 0 means all.
  double top_p = 1;        // Of those, only the fewest whose probabilities total this much.
  uint64_t seed = 0;

  absl::Status Validate() const;
};

class Sampler {
 public:
  explicit Sampler(const Sampling& sampling = {}) : sampling_(sampling), random_(sampling.seed) {}

  // Fails if a logit is NaN or +inf, or if all are -inf.
  absl::StatusOr<int64_t> Draw(absl::Span<const float> logits);

 private:
  struct Candidate {
    float weight;
    int32_t token;
  };

  // Keeps the likeliest candidates, until they weigh `wanted` in all. Returns their weight.
  double KeepLikeliest(double wanted);

  Sampling sampling_;
  std::mt19937_64 random_;
  std::vector<Candidate> candidates_;
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_GENERATE_SAMPLER_H_
