#ifndef CLUSTERJIT_RUNTIME_BASE_CORES_H_
#define CLUSTERJIT_RUNTIME_BASE_CORES_H_

#include <sched.h>

#include <optional>

namespace clusterjit {

// The physical cores that this process may use, within its CPU quota. They are those of this
// thread, those of the main thread, and the places among which an OpenMP runtime has pinned them.
int UsableCores();
// Those cores, with their hyperthreads and whatever the quota.
std::optional<cpu_set_t> CoresOfProcess();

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

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_BASE_CORES_H_
