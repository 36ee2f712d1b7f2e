#include "runtime/base/background.h"

#include <pthread.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <condition_variable>
#include <cstdlib>
#include <deque>
#include <exception>
#include <map>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/strings/str_cat.h"
#include "runtime/base/cores.h"
#include "runtime/base/fork_gate.h"
#include "runtime/warnings.h"

namespace clusterjit {
namespace {

constexpr int kLowPriority = 10;  // Added to the thread's niceness.

// What all instances share. One mutex serves them all, so that a fork can hold it.
struct Registry {
  std::mutex mutex;
  std::condition_variable thread_ended;
  std::vector<std::weak_ptr<void>> states;
  bool stopped = false;
};

Registry& TheRegistry() {
  static absl::NoDestructor<Registry> registry;
  return *registry;
}

thread_local const void* current_state = nullptr;

// It also waits for compiles on threads that are not ours, such as Python's daemon threads.
void StopJobsAndCompiles() {
  Background::StopAll();
  ForkGate::Close();
  ForkGate::Reopen();
}

// Jobs must end before LLVM's statics are destroyed. A handler for exit runs only before those
// that were made before it was registered, but the exiting thread's own objects go first of all.
void StopJobsAtExit() {
  struct Stopper {
    ~Stopper() { StopJobsAndCompiles(); }
  };
  if (syscall(SYS_gettid) == getpid()) {
    [[maybe_unused]] thread_local const Stopper stopper;
  }
  [[maybe_unused]] static const int registered = std::atexit(StopJobsAndCompiles);
}

void RunGuarded(const Background::Job& job) { WarnIfThrown("background work", job); }

void RunGivingWay(const Background::Job& job) {
  // On Linux, niceness belongs to a thread.
  setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + kLowPriority);
  const ForkGate::Hold no_fork;
  job();
}

}  // namespace

struct Background::State : std::enable_shared_from_this<State> {
  std::atomic<bool> stopping = false;
  struct Jobs {
    std::deque<Job> waiting;
    bool draining = false;
  };
  std::map<Queue, Jobs> queues;
  int threads = 0;

  // Needs the registry's lock.
  bool StartThread(Job body) {
    if (stopping) return false;
    try {
      const AllCoresScope unpinned;
      std::thread([self = shared_from_this(), body = std::move(body)]() mutable {
        current_state = self.get();
        RunGuarded(body);
        body = nullptr;
        const std::scoped_lock lock(TheRegistry().mutex);
        --self->threads;
        TheRegistry().thread_ended.notify_all();
      }).detach();
    } catch (const std::system_error&) {
      return false;
    }
    ++threads;
    return true;
  }

  void Drain(Queue which) {
    while (true) {
      std::unique_lock lock(TheRegistry().mutex);
      auto& [queue, draining] = queues[which];
      draining = !queue.empty();
      if (!draining) return;
      const Job job = std::move(queue.front());
      queue.pop_front();
      lock.unlock();
      const ForkGate::Hold no_fork;
      RunGuarded(job);
    }
  }

  void Wait(std::unique_lock<std::mutex>& lock) const {
    if (current_state == this) return;
    TheRegistry().thread_ended.wait(lock, [&] { return threads == 0; });
  }

  // Needs the registry's lock.
  static std::vector<std::shared_ptr<State>> All() {
    std::vector<std::shared_ptr<State>> all;
    for (const std::weak_ptr<void>& weak : TheRegistry().states) {
      if (auto state = weak.lock()) all.push_back(std::static_pointer_cast<State>(state));
    }
    return all;
  }

  // The gate closes first, since those that hold it may need the registry.
  static void BeforeFork() {
    ForkGate::Close();
    TheRegistry().mutex.lock();
  }

  static void AfterFork() {
    TheRegistry().mutex.unlock();
    ForkGate::Reopen();
  }

  static void ForgetParentsThreads() {
    for (const std::shared_ptr<State>& state : All()) {
      state->queues.clear();
      state->threads = 0;
    }
    std::construct_at(&TheRegistry().thread_ended);
    TheRegistry().mutex.unlock();
    ForkGate::ReopenInChild();
  }
};

Background::Background() : state_(std::make_shared<State>()) {
  [[maybe_unused]] static const int registered =
      pthread_atfork(State::BeforeFork, State::AfterFork, State::ForgetParentsThreads);
  StopJobsAtExit();
  Registry& registry = TheRegistry();
  const std::scoped_lock lock(registry.mutex);
  std::erase_if(registry.states, [](const std::weak_ptr<void>& state) { return state.expired(); });
  registry.states.push_back(state_);
  state_->stopping = registry.stopped;
}

bool Background::Enqueue(Job job, Queue queue) {
  const std::scoped_lock lock(TheRegistry().mutex);
  if (state_->stopping) return false;
  State::Jobs& jobs = state_->queues[queue];
  if (!jobs.draining) {
    if (!state_->StartThread([state = state_.get(), queue] { state->Drain(queue); })) return false;
    jobs.draining = true;
  }
  jobs.waiting.push_back(std::move(job));
  return true;
}

bool Background::StartAtLowPriority(Job job) {
  const std::scoped_lock lock(TheRegistry().mutex);
  return state_->StartThread([job = std::move(job)] { RunGivingWay(job); });
}

bool RunAtLowPriority(const Background::Job& job) {
  const ForkGate::Pause may_fork;
  try {
    std::thread([&] { RunGuarded([&] { RunGivingWay(job); }); }).join();
  } catch (const std::system_error&) {
    return false;
  }
  return true;
}

const std::atomic<bool>& Background::stopping() const { return state_->stopping; }

bool Background::IsCurrent() const { return current_state == state_.get(); }

bool Background::IsIdle() const {
  const std::scoped_lock lock(TheRegistry().mutex);
  return state_->threads == 0;
}

void Background::WaitUntilIdle() {
  std::unique_lock lock(TheRegistry().mutex);
  state_->Wait(lock);
}

void Background::Stop() {
  state_->stopping = true;
  WaitUntilIdle();
}

void Background::StopAll() {
  std::unique_lock lock(TheRegistry().mutex);
  TheRegistry().stopped = true;
  const std::vector<std::shared_ptr<State>> all = State::All();
  for (const std::shared_ptr<State>& state : all) state->stopping = true;
  for (const std::shared_ptr<State>& state : all) state->Wait(lock);
}

}  // namespace clusterjit
