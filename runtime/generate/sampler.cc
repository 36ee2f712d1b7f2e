#include "runtime/generate/sampler.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "ir/status.h"

namespace clusterjit {
namespace {

// A token whose weight is e to this power of the likeliest's is never drawn.
constexpr float kLeastExponent = -30;
constexpr size_t kFirstSorted = 64;

constexpr auto kIsLikelier = [](const auto& a, const auto& b) {
  return a.weight != b.weight ? a.weight > b.weight : a.token < b.token;
};

// NaN if there is one. Independent runs let the compiler use vectors.
float Greatest(absl::Span<const float> logits) {
  constexpr size_t kRuns = 16;
  std::array<float, kRuns> greatest;
  greatest.fill(-std::numeric_limits<float>::infinity());
  std::array<int32_t, kRuns> nans = {};
  const auto take = [&](size_t run, float logit) {
    greatest[run] = logit > greatest[run] ? logit : greatest[run];
    nans[run] |= std::isnan(logit) ? 1 : 0;
  };
  for (; logits.size() >= kRuns; logits.remove_prefix(kRuns)) {
    for (size_t run = 0; run < kRuns; ++run) take(run, logits[run]);
  }
  for (const float logit : logits) take(0, logit);
  return std::ranges::max(nans) != 0 ? std::numeric_limits<float>::quiet_NaN()
                                     : std::ranges::max(greatest);
}

}  // namespace

absl::Status Sampling::Validate() const {
  CLUSTERJIT_REQUIRE(temperature >= 0 && std::isfinite(temperature),
                     "temperature must be 0 or more, not ", temperature);
  CLUSTERJIT_REQUIRE(top_k >= 0, "top_k must be 0 or more, not ", top_k);
  CLUSTERJIT_REQUIRE(top_p > 0 && top_p <= 1, "top_p must be above 0 and at most 1, not ", top_p);
  return absl::OkStatus();
}

absl::StatusOr<int64_t> Sampler::Draw(absl::Span<const float> logits) {
  const float greatest = Greatest(logits);
  if (!std::isfinite(greatest))
    return absl::FailedPreconditionError(absl::StrCat("the model's greatest logit is ", greatest));
  if (sampling_.temperature == 0) return std::ranges::find(logits, greatest) - logits.begin();

  candidates_.clear();
  for (int32_t token = 0; token < std::ssize(logits); ++token) {
    const auto exponent = static_cast<float>((logits[token] - greatest) / sampling_.temperature);
    if (exponent > kLeastExponent) candidates_.push_back({exponent, token});
  }
  if (sampling_.top_k > 0 && sampling_.top_k < std::ssize(candidates_)) {
    std::ranges::partial_sort(candidates_, candidates_.begin() + sampling_.top_k, kIsLikelier);
    candidates_.resize(sampling_.top_k);
  }
  double total = 0;
  for (Candidate& candidate : candidates_) {
    candidate.weight = std::exp(candidate.weight);
    total += candidate.weight;
  }
  if (sampling_.top_p < 1) total = KeepLikeliest(sampling_.top_p * total);
  // The standard's distributions differ between libraries, and a seed's tokens must not.
  double left = std::ldexp(static_cast<double>(random_() >> 11), -53) * total;
  for (const Candidate& candidate : candidates_) {
    left -= candidate.weight;
    if (left < 0) return candidate.token;
  }
  return candidates_.back().token;
}

double Sampler::KeepLikeliest(double wanted) {
  double total = 0;
  size_t kept = 0;
  for (size_t sorted = 0; kept < candidates_.size() && (kept == 0 || total < wanted);
       total += candidates_[kept++].weight) {
    if (kept < sorted) continue;
    sorted = std::min(candidates_.size(), std::max(kFirstSorted, 8 * sorted));
    std::partial_sort(candidates_.begin() + static_cast<ptrdiff_t>(kept),
                      candidates_.begin() + static_cast<ptrdiff_t>(sorted), candidates_.end(),
                      kIsLikelier);
  }
  candidates_.resize(kept);
  return total;
}

}  // namespace clusterjit
