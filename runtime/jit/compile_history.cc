#include "runtime/jit/compile_history.h"

#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "runtime/cache/fingerprint.h"

namespace clusterjit {
namespace {

constexpr size_t kRecentKeys = 256;
constexpr size_t kMostChangesNamed = 6;
// TensorFlow's thresholds.
constexpr int64_t kMegamorphicCompiles = 10;
constexpr int64_t kMegamorphicRunsPerCompile = 50;

std::string JoinSome(std::vector<std::string> parts) {
  if (parts.size() > kMostChangesNamed) {
    const size_t more = parts.size() - kMostChangesNamed;
    parts.resize(kMostChangesNamed);
    parts.push_back(absl::StrCat("and ", more, " more"));
  }
  return absl::StrJoin(parts, "; ");
}

}  // namespace

void RecentKeys::Add(std::string_view key) {
  fingerprints_.push_back(Fingerprint(key));
  if (fingerprints_.size() > kRecentKeys) fingerprints_.pop_front();
}

bool RecentKeys::Contains(std::string_view key) const {
  return std::ranges::count(fingerprints_, Fingerprint(key)) > 0;
}

CompileHistory::Cause CompileHistory::Explain(Arguments arguments, Form form, bool has_variants) {
  const std::scoped_lock lock(mutex_);
  if (!latest_) return {Reason::kFirstRun, "first run"};
  if (!has_variants && evicted_.Contains(signatures_.Key(arguments, form).view())) {
    return {Reason::kEvicted, "it was dropped from memory, which holds max_executables"};
  }
  std::vector<std::string> changes;
  for (const Signatures::Change& change : signatures_.Changes(latest_->arguments(), arguments)) {
    changes.push_back(
        absl::StrCat(change.subject, " changed from ", change.from, " to ", change.to));
  }
  return {has_variants ? Reason::kGuardFailed : Reason::kSignatureChanged, JoinSome(changes)};
}

CompileHistory::Totals CompileHistory::Record(const Entry& entry) {
  const std::scoped_lock lock(mutex_);
  totals_.microseconds += entry.microseconds;
  totals_.disk_hits += entry.from_disk ? 1 : 0;
  totals_.compiles += entry.from_disk ? 0 : 1;
  totals_.waited_compiles += !entry.from_disk && entry.waited ? 1 : 0;
  if (entry.reason == Reason::kHotShape) return totals_;
  requested_compiles_ += entry.from_disk ? 0 : 1;
  if (latest_) {
    for (const Signatures::Change& change :
         signatures_.Changes(latest_->arguments(), entry.arguments->arguments())) {
      ++change_counts_[change.subject];
    }
  }
  latest_ = entry.arguments;
  return totals_;
}

void CompileHistory::RecordEviction(std::string_view key) {
  const std::scoped_lock lock(mutex_);
  evicted_.Add(key);
}

void CompileHistory::RecordFailure(std::string_view key, bool by_compiler) {
  const std::scoped_lock lock(mutex_);
  failed_.Add(key);
  totals_.failed_compiles += by_compiler ? 1 : 0;
}

bool CompileHistory::HasFailed(std::string_view key) {
  const std::scoped_lock lock(mutex_);
  return failed_.Contains(key);
}

CompileHistory::Totals CompileHistory::totals() {
  const std::scoped_lock lock(mutex_);
  return totals_;
}

std::optional<std::string> CompileHistory::BecomesMegamorphic(int64_t runs) {
  const std::scoped_lock lock(mutex_);
  if (megamorphic_ || requested_compiles_ <= kMegamorphicCompiles ||
      runs >= kMegamorphicRunsPerCompile * requested_compiles_) {
    return std::nullopt;
  }
  megamorphic_ = true;
  std::vector<std::pair<std::string, int64_t>> counts(change_counts_.begin(), change_counts_.end());
  std::ranges::stable_sort(counts, std::greater(), [](const auto& count) { return count.second; });
  std::vector<std::string> changes;
  changes.reserve(counts.size());
  for (const auto& [subject, count] : counts) {
    changes.push_back(absl::StrCat(subject, " changed ", count, count == 1 ? " time" : " times"));
  }
  return absl::StrCat("compiled ", requested_compiles_, " times in ", runs,
                      " runs: ", JoinSome(changes));
}

bool CompileHistory::megamorphic() {
  const std::scoped_lock lock(mutex_);
  return megamorphic_;
}

}  // namespace clusterjit
