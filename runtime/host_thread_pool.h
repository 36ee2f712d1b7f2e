#ifndef CLUSTERJIT_RUNTIME_HOST_THREAD_POOL_H_
#define CLUSTERJIT_RUNTIME_HOST_THREAD_POOL_H_

#include "absl/functional/function_ref.h"

namespace clusterjit {

// The host's own threads, on which kernels then run in place of ours.
class HostThreadPool {
 public:
  virtual ~HostThreadPool() = default;

  // How many calls it can make at once, counting the caller's thread. Asked once for each session.
  virtual int threads() const = 0;

  // Calls `work` with each index in [0, count), and returns when all calls have. They never wait
  // for one another, so they may run in any order, or all on the calling thread. It is called by
  // the threads that run the session, and by the background compiler when it packs weights.
  virtual void ParallelFor(int count, absl::FunctionRef<void(int index)> work) = 0;
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_HOST_THREAD_POOL_H_
