#include "runtime/base/cores.h"

#include <sched.h>

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <thread>
#include <vector>

#include "absl/strings/str_split.h"

namespace clusterjit {
namespace {

// Version 2 writes "max" for no quota, which does not parse, and version 1 writes -1.
std::optional<int> QuotaOf(const std::string& folder) {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>((quota + period - 1) / period);
}

}  // namespace

std::optional<int> CoreQuota(const std::string& groups, const std::string& root) {
  std::optional<int> tightest;
  std::ifstream lines(groups);
  for (std::string line; std::getline(lines, line);) {
    // "id:controllers:path", with no controllers in version 2.
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3 || !fields[2].starts_with('/')) continue;
    const std::vector<std::string> controllers = absl::StrSplit(fields[1], ',');
    if (!fields[1].empty() && std::ranges::count(controllers, "cpu") == 0) continue;
    const std::string mount = fields[1].empty() ? root : root + "/cpu";
    for (std::string path = fields[2];; path.resize(path.rfind('/'))) {
      if (const std::optional<int> quota = QuotaOf(mount + path)) {
        tightest = std::min(*quota, tightest.value_or(*quota));
      }
      if (path.empty()) break;
    }
  }
  return tightest;
}

int UsableCores() {
  static const std::optional<int> quota = CoreQuota();
  cpu_set_t mask;
  const int cores = sched_getaffinity(0, sizeof(mask), &mask) == 0
                        ? CPU_COUNT(&mask)
                        : static_cast<int>(std::thread::hardware_concurrency());
  return std::max(1, std::min(cores, quota.value_or(cores)));
}

}  // namespace clusterjit
