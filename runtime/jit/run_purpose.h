#ifndef CLUSTERJIT_RUNTIME_JIT_RUN_PURPOSE_H_
#define CLUSTERJIT_RUNTIME_JIT_RUN_PURPOSE_H_

namespace clusterjit {

// While one lives, it says what its thread's runs are for.
template <typename Purpose>
class RunPurposeScope {
 public:
  RunPurposeScope() { ++depth_; }
  RunPurposeScope(const RunPurposeScope&) = delete;
  RunPurposeScope& operator=(const RunPurposeScope&) = delete;
  ~RunPurposeScope() { --depth_; }

  static bool IsActive() { return depth_ > 0; }

 private:
  static inline thread_local int depth_ = 0;
};

// They stand for every shape: `auto` and `async` get symbolic code for them, as `dynamic` does, and
// do not specialise on shapes that may never come again.
using AllShapesScope = RunPurposeScope<struct AllShapes>;
// Their shapes will come again: `auto` and `async` do not settle for general code.
using BestCodeScope = RunPurposeScope<struct BestCode>;

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_JIT_RUN_PURPOSE_H_
