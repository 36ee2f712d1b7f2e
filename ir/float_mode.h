#ifndef CLUSTERJIT_IR_FLOAT_MODE_H_
#define CLUSTERJIT_IR_FLOAT_MODE_H_

#include <xmmintrin.h>

#include <cstdint>

namespace clusterjit {

// How a thread rounds, whether it flushes denormals, and what it traps. A new thread starts with
// its creator's.
class FloatMode {
 public:
  // Rounds to nearest and traps nothing.
  static FloatMode Standard(bool flush_denormals = false) {
    constexpr uint32_t kFlushes = 0x8040;  // Results and operands.
    return FloatMode(_MM_MASK_MASK | (flush_denormals ? kFlushes : 0));
  }
  static FloatMode OfThisThread() { return FloatMode(_mm_getcsr() & ~_MM_EXCEPT_MASK); }

  void SetOnThisThread() const {
    if (OfThisThread().bits_ != bits_) _mm_setcsr(bits_);
  }

 private:
  explicit FloatMode(uint32_t bits) : bits_(bits) {}

  uint32_t bits_;
};

// Sets this thread's mode while it lives, so that the caller's changes no result.
class FloatModeScope {
 public:
  explicit FloatModeScope(FloatMode mode = FloatMode::Standard()) { mode.SetOnThisThread(); }
  FloatModeScope(const FloatModeScope&) = delete;
  FloatModeScope& operator=(const FloatModeScope&) = delete;
  ~FloatModeScope() { before_.SetOnThisThread(); }

 private:
  FloatMode before_ = FloatMode::OfThisThread();
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_IR_FLOAT_MODE_H_
