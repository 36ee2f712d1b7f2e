#ifndef CLUSTERJIT_RUNTIME_BASE_CORES_H_
#define CLUSTERJIT_RUNTIME_BASE_CORES_H_

#include <optional>
#include <string>

namespace clusterjit {

// The cores that this process may use: those of its affinity mask, within its CPU quota.
int UsableCores();

// The tightest CPU quota, in cores rounded up, of the control groups listed in the file `groups`
// and of their parents under the mount point `root`. Reads both versions of the interface.
std::optional<int> CoreQuota(const std::string& groups = "/proc/self/cgroup",
                             const std::string& root = "/sys/fs/cgroup");

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_BASE_CORES_H_
