#include "runtime/base/cores.h"

#include <dlfcn.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <thread>
#include <vector>

#include "runtime/core/core_count.h"

namespace clusterjit {
namespace {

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

}  // namespace

std::optional<cpu_set_t> CoresOfProcess() {
  static const auto online = static_cast<int>(std::thread::hardware_concurrency());
  std::optional<cpu_set_t> cores = CoresOf(0);
  if (!cores || CPU_COUNT(&*cores) >= online) return cores;
  if (const std::optional<cpu_set_t> main = CoresOf(getpid())) CPU_OR(&*cores, &*cores, &*main);
  AddOpenMpPlaces(*cores);
  return cores;
}

int UsableCores() {
  static const std::optional<int> quota = core::CoreQuota();
  // The topology takes a file for each CPU, so it is read again only for another mask.
  thread_local cpu_set_t counted{};
  thread_local int cores = static_cast<int>(std::thread::hardware_concurrency());
  const std::optional<cpu_set_t> mask = CoresOfProcess();
  if (mask && !CPU_EQUAL(&*mask, &counted)) cores = core::CountPhysicalCores(counted = *mask);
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
