#ifndef CLUSTERJIT_COMPILER_TARGET_DRIVER_ABI_H_
#define CLUSTERJIT_COMPILER_TARGET_DRIVER_ABI_H_

#include <cstdint>

// A general kernel has no machine code of its own. Its driver, a short interpreted program, runs
// its outer loops, works out addresses and extents, and calls routines, which many kernels share.
// A routine is a KernelFunction with one task, whose symbols are its parameters.
//
// A driver is a list of words: the number of its registers, then its instructions. Registers hold
// int64, addresses included, and only a loop's counter is written by more than one pass of the code
// that defines it.
namespace clusterjit::driver {

// These hold the kernel's arguments at the start.
inline constexpr int kBeginRegister = 0;
inline constexpr int kEndRegister = 1;
inline constexpr int kScratchRegister = 2;
inline constexpr int kFirstFreeRegister = 3;

// Each is followed by its words. `r` is the register of the result, and a, b and c are registers.
enum class Op : uint8_t {
  kConstant,  // r, value.
  kSymbol,    // r, id.
  kBuffer,    // r, position among the step's buffers.
  kMulAdd,    // r, a, b, c: a * b + c, which wraps.
  kFloorDiv,  // r, a, b, as for Dims.
  kMin,       // r, a, b.
  kMax,       // r, a, b.
  kLoop,      // r, a, b, n: runs the next n words with r in [a, b).
  kRequire,   // a, check: fails that check if a is negative.
  // routine, its first check, n, m, then the registers of n buffers and m parameters.
  kCall,
  kLoad,  // r, a: the int64 at the address a.
};

}  // namespace clusterjit::driver

#endif  // CLUSTERJIT_COMPILER_TARGET_DRIVER_ABI_H_
