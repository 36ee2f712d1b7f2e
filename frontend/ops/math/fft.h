#ifndef CLUSTERJIT_FRONTEND_OPS_MATH_FFT_H_
#define CLUSTERJIT_FRONTEND_OPS_MATH_FFT_H_

#include <cstdint>

#include "ir/builder.h"

namespace clusterjit {

// The twiddle factors are literals of the program, which bounds the length.
inline constexpr int64_t kMaxFftLength = int64_t{1} << 24;

// The unnormalised discrete Fourier transform, in O(n log n) for every n. `x` is float32 or
// float64, shaped [parts, n, batch]: real, or real then imaginary. `n` is a constant from 1 to
// kMaxFftLength. The result is [2, n, batch].
Value Fft(Value x, bool inverse);

}  // namespace clusterjit

#endif  // CLUSTERJIT_FRONTEND_OPS_MATH_FFT_H_
