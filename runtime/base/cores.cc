#include "runtime/base/cores.h"

#include <dlfcn.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <set>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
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

// With OMP_PROC_BIND, merely loading an OpenMP runtime pins the thread to one of its places. They
// are all within what the process was started with, so `taskset` still holds.
void AddOpenMpPlaces(cpu_set_t& cores) {
  const auto count_places = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "omp_get_num_places"));
  const auto count_cores =
      reinterpret_cast<int (*)(int)>(dlsym(RTLD_DEFAULT, "omp_get_place_num_procs"));
  const auto list_cores =
      reinterpret_cast<void (*)(int, int*)>(dlsym(RTLD_DEFAULT, "omp_get_place_proc_ids"));
  const auto binding = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "omp_get_proc_bind"));
  if (!count_places || !count_cores || !list_cores || !binding || binding() == 0) return;
  for (int place = 0; place < count_places(); ++place) {
    std::vector<int> ids(count_cores(place));
    list_cores(place, ids.data());
    for (const int id : ids) CPU_SET(id, &cores);
  }
}

std::optional<cpu_set_t> CoresOf(pid_t thread) {
  cpu_set_t cores;
  return sched_getaffinity(thread, sizeof(cores), &cores) == 0 ? std::optional(cores)
                                                               : std::nullopt;
}

std::optional<cpu_set_t> CoresOfProcess() {
  static const auto online = static_cast<int>(std::thread::hardware_concurrency());
  std::optional<cpu_set_t> cores = CoresOf(0);
  if (!cores || CPU_COUNT(&*cores) >= online) return cores;
  if (const std::optional<cpu_set_t> main = CoresOf(getpid())) CPU_OR(&*cores, &*cores, &*main);
  AddOpenMpPlaces(*cores);
  return cores;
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

int CountPhysicalCores(const cpu_set_t& cpus, const std::string& root) {
  std::set<std::string> cores;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &cpus)) continue;
    std::string siblings = absl::StrCat(cpu);
    std::ifstream(absl::StrCat(root, "/cpu", cpu, "/topology/thread_siblings_list")) >> siblings;
    cores.insert(siblings);
  }
  return static_cast<int>(cores.size());
}

int UsableCores() {
  static const std::optional<int> quota = CoreQuota();
  // The topology takes a file for each CPU, so it is read again only for another mask.
  thread_local cpu_set_t counted{};
  thread_local int cores = static_cast<int>(std::thread::hardware_concurrency());
  const std::optional<cpu_set_t> mask = CoresOfProcess();
  if (mask && !CPU_EQUAL(&*mask, &counted)) cores = CountPhysicalCores(counted = *mask);
  return std::max(1, std::min(cores, quota.value_or(cores)));
}

AllCoresScope::AllCoresScope() {
  const std::optional<cpu_set_t> own = CoresOf(0);
  const std::optional<cpu_set_t> all = CoresOfProcess();
  if (own && all && !CPU_EQUAL(&*own, &*all) && sched_setaffinity(0, sizeof(*all), &*all) == 0)
    pinned_ = own;
}

AllCoresScope::~AllCoresScope() {
  if (pinned_) sched_setaffinity(0, sizeof(*pinned_), &*pinned_);
}

}  // namespace clusterjit
