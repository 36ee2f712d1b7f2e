#ifndef CLUSTERJIT_RUNTIME_CORE_CORE_COUNT_H_
#define CLUSTERJIT_RUNTIME_CORE_CORE_COUNT_H_

#include <sched.h>

#include <optional>

namespace clusterjit::core {

// Hyperthreads that the kernel's folder `root` lists as siblings count once.
int CountPhysicalCores(const cpu_set_t& cpus, const char* root = "/sys/devices/system/cpu");

// The tightest CPU quota, in cores rounded up, of the control groups listed in the file `groups`
// and of their parents under the mount point `root`. Reads both versions of the interface.
std::optional<int> CoreQuota(const char* groups = "/proc/self/cgroup",
                             const char* root = "/sys/fs/cgroup");

}  // namespace clusterjit::core

#endif  // CLUSTERJIT_RUNTIME_CORE_CORE_COUNT_H_
