#ifndef CLUSTERJIT_RUNTIME_BASE_FILE_LOCK_H_
#define CLUSTERJIT_RUNTIME_BASE_FILE_LOCK_H_

#include <string>

#include "absl/functional/function_ref.h"

namespace clusterjit {

// Saves threads and processes from doing the same work at once. It only ever saves work: one that
// does not get the lock goes on without it.
//
// The lock is a file, which is deleted on release. The kernel releases the lock of a holder that
// dies, and the child of a fork has none of its parent's.
class FileLock {
 public:
  // Nobody waits for a holder that has taken longer, since it may be stopped or hung.
  static constexpr int kPatienceSeconds = 60;

  FileLock() = default;
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock() { Release(); }

  // Waits for the lock. False if the file cannot be locked, patience runs out, or `give_up`, which
  // is polled while another has the lock, says so.
  bool Acquire(const std::string& path, absl::FunctionRef<bool()> give_up);
  void Release();

 private:
  bool Open(const std::string& path);
  void Close();
  static void CloseAllInChild();

  std::string path_;
  int descriptor_ = -1;
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_BASE_FILE_LOCK_H_
