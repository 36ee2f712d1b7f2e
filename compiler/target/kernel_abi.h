#ifndef CLUSTERJIT_COMPILER_TARGET_KERNEL_ABI_H_
#define CLUSTERJIT_COMPILER_TARGET_KERNEL_ABI_H_

#include <cstdint>

namespace clusterjit {

// Arena slots, scratch and the buffers that an executable owns start on this boundary.
// Parameters and results need no alignment.
inline constexpr int64_t kBufferAlignment = 64;

// Runs tasks [begin, end) of a step, on the step's `buffers`. Any split of the tasks among threads
// gives the same bits, but neighbouring tasks share data, so long runs are best. `scratch` belongs
// to the calling thread. A kernel that meets an index out of range stays within its buffers and
// returns 1 plus a position in the step's `checks`; otherwise it returns 0.
using KernelFunction = int64_t (*)(void* const* buffers, const int64_t* symbols, void* scratch,
                                   int64_t begin, int64_t end);

}  // namespace clusterjit

#endif  // CLUSTERJIT_COMPILER_TARGET_KERNEL_ABI_H_
