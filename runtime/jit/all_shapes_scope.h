#ifndef CLUSTERJIT_RUNTIME_JIT_ALL_SHAPES_SCOPE_H_
#define CLUSTERJIT_RUNTIME_JIT_ALL_SHAPES_SCOPE_H_

namespace clusterjit {

// While one lives, its thread's runs stand for every shape: `auto` and `async` get symbolic code
// for them, as `dynamic` does, and do not specialise on shapes that may never come again.
class AllShapesScope {
 public:
  AllShapesScope() { ++depth_; }
  AllShapesScope(const AllShapesScope&) = delete;
  AllShapesScope& operator=(const AllShapesScope&) = delete;
  ~AllShapesScope() { --depth_; }

  static bool IsActive() { return depth_ > 0; }

 private:
  static inline thread_local int depth_ = 0;
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_JIT_ALL_SHAPES_SCOPE_H_
