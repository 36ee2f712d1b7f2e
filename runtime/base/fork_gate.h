#ifndef CLUSTERJIT_RUNTIME_BASE_FORK_GATE_H_
#define CLUSTERJIT_RUNTIME_BASE_FORK_GATE_H_

namespace clusterjit {

// Keeps a fork from happening while another thread is inside the compiler, the linker or our own
// locks, which would stay locked in the child.
class ForkGate {
 public:
  // A fork on another thread waits for the end of its scope. Holds nest.
  class Hold {
   public:
    Hold();
    Hold(const Hold&) = delete;
    Hold& operator=(const Hold&) = delete;
    ~Hold();
  };

  // Lifts this thread's holds, if any, for its scope. It belongs around every wait and every call
  // to the host, which may need a lock that the forking thread has, such as Python's.
  class Pause {
   public:
    Pause();
    Pause(const Pause&) = delete;
    Pause& operator=(const Pause&) = delete;
    ~Pause();

   private:
    int lifted_;
  };

  // For a thread that helps one with a hold, which may pause while the helper works on.
  static void HoldUntilThreadEnds();

  // Waits until no other thread has a hold, and admits no new one until the gate is reopened.
  static void Close();
  static void Reopen();
  static void ReopenInChild();
};

// Sleeps between two polls, without holding up a fork.
void SleepBriefly();

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_BASE_FORK_GATE_H_
