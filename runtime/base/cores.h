#ifndef CLUSTERJIT_RUNTIME_BASE_CORES_H_
#define CLUSTERJIT_RUNTIME_BASE_CORES_H_

#include <sched.h>

#include <optional>
#include <string>

namespace clusterjit {

// The physical cores that this process may use, within its CPU quota. They are those of this
// thread, those of the main thread, and the places among which an OpenMP runtime has pinned them.
int UsableCores();

// Lets this thread use all of those while it lives, and so the threads that it starts meanwhile.
class AllCoresScope {
 public:
  AllCoresScope();
  AllCoresScope(const AllCoresScope&) = delete;
  AllCoresScope& operator=(const AllCoresScope&) = delete;
  ~AllCoresScope();

 private:
  std::optional<cpu_set_t> pinned_;
};

// Hyperthreads that the kernel's folder `root` lists as siblings count once.
int CountPhysicalCores(const cpu_set_t& cpus, const std::string& root = "/sys/devices/system/cpu");

// The tightest CPU quota, in cores rounded up, of the control groups listed in the file `groups`
// and of their parents under the mount point `root`. Reads both versions of the interface.
std::optional<int> CoreQuota(const std::string& groups = "/proc/self/cgroup",
                             const std::string& root = "/sys/fs/cgroup");

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_BASE_CORES_H_
