#ifndef CLUSTERJIT_IR_FLOAT_MODE_H_
#define CLUSTERJIT_IR_FLOAT_MODE_H_

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

#include <cstdint>

namespace clusterjit {

// How a thread rounds, whether it flushes denormals, and what it traps. A new thread starts with
// its creator's.
class FloatMode {
 public:
  // Rounds to nearest and traps nothing.
  static FloatMode Standard(bool flush_denormals = false) {
    return FloatMode(kStandard | (flush_denormals ? kFlushes : 0));
  }
  static FloatMode OfThisThread() { return FloatMode(Read()); }

  void SetOnThisThread() const {
    if (Read() != bits_) Write(bits_);
  }

 private:
#if defined(__x86_64__)
  static constexpr uint32_t kStandard = _MM_MASK_MASK;
  static constexpr uint32_t kFlushes = 0x8040;  // Results and operands.
  static uint32_t Read() { return _mm_getcsr() & ~_MM_EXCEPT_MASK; }
  static void Write(uint32_t bits) { _mm_setcsr(bits); }
#else
  static constexpr uint32_t kStandard = 0;
  static constexpr uint32_t kFlushes = 1 << 24;
  static uint32_t Read() { return __builtin_arm_rsr64("fpcr"); }
  static void Write(uint32_t bits) { __builtin_arm_wsr64("fpcr", bits); }
#endif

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
