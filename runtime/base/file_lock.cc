#include "runtime/base/file_lock.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <ctime>
#include <mutex>
#include <utility>
#include <vector>

#include "absl/base/no_destructor.h"
#include "runtime/base/fork_gate.h"

namespace clusterjit {
namespace {

using Clock = std::chrono::steady_clock;

// A new holder of a dead one's file has this long to update its time.
constexpr auto kShortestWait = std::chrono::milliseconds(200);

// The locks with an open file. It changes only under a ForkGate::Hold.
struct OpenLocks {
  std::mutex mutex;
  std::vector<FileLock*> locks;
};

OpenLocks& TheOpenLocks() {
  static absl::NoDestructor<OpenLocks> open;
  return *open;
}

bool IsAt(int descriptor, const std::string& path) {
  struct stat opened{}, named{};
  return fstat(descriptor, &opened) == 0 && lstat(path.c_str(), &named) == 0 &&
         opened.st_dev == named.st_dev && opened.st_ino == named.st_ino;
}

bool IsOverdue(int descriptor, Clock::duration waited) {
  struct stat info{};
  if (waited < kShortestWait) return false;
  return waited > std::chrono::seconds(FileLock::kPatienceSeconds) ||
         fstat(descriptor, &info) != 0 ||
         std::time(nullptr) - info.st_mtime > FileLock::kPatienceSeconds;
}

}  // namespace

bool FileLock::Acquire(const std::string& path, absl::FunctionRef<bool()> give_up) {
  Release();
  const Clock::time_point start = Clock::now();
  while (Open(path)) {
    while (flock(descriptor_, LOCK_EX | LOCK_NB) != 0) {
      if (errno != EWOULDBLOCK || give_up() || IsOverdue(descriptor_, Clock::now() - start)) {
        Close();
        return false;
      }
      SleepBriefly();
    }
    // The last holder deleted the file that it had, and someone may have made another.
    if (IsAt(descriptor_, path)) {
      futimens(descriptor_, nullptr);
      path_ = path;
      return true;
    }
    Close();
    if (Clock::now() - start > std::chrono::seconds(kPatienceSeconds)) break;
  }
  return false;
}

void FileLock::Release() {
  if (descriptor_ < 0) return;
  if (IsAt(descriptor_, path_)) unlink(path_.c_str());
  flock(descriptor_, LOCK_UN);
  Close();
}

bool FileLock::Open(const std::string& path) {
  const ForkGate::Hold no_fork;
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, CloseAllInChild);
  constexpr int kFlags = O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK;
  // NFS locks only files that are open for writing, which another user's cannot be.
  descriptor_ = open(path.c_str(), O_RDWR | O_CREAT | kFlags, 0644);
  if (descriptor_ < 0 && errno == EACCES) descriptor_ = open(path.c_str(), O_RDONLY | kFlags);
  if (descriptor_ < 0) return false;
  const std::scoped_lock lock(TheOpenLocks().mutex);
  TheOpenLocks().locks.push_back(this);
  return true;
}

void FileLock::Close() {
  const ForkGate::Hold no_fork;
  close(std::exchange(descriptor_, -1));
  const std::scoped_lock lock(TheOpenLocks().mutex);
  std::erase(TheOpenLocks().locks, this);
}

// A copy of the descriptor would keep the lock alive after the parent's death.
void FileLock::CloseAllInChild() {
  for (FileLock* lock : TheOpenLocks().locks) close(std::exchange(lock->descriptor_, -1));
  TheOpenLocks().locks.clear();
}

}  // namespace clusterjit
