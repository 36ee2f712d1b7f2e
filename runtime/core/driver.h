#ifndef CLUSTERJIT_RUNTIME_CORE_DRIVER_H_
#define CLUSTERJIT_RUNTIME_CORE_DRIVER_H_

#include <cstdint>
#include <span>

#include "compiler/target/kernel_abi.h"

namespace clusterjit::core {

// A general kernel: a program in the format of compiler/target/driver_abi.h, and what it calls.
struct Driver {
  std::span<const int64_t> words;
  const KernelFunction* routines;
};

// A KernelFunction. Its first buffer is a Driver, and the step's buffers follow.
int64_t RunDriver(void* const* buffers, const int64_t* symbols, void* scratch, int64_t begin,
                  int64_t end);

}  // namespace clusterjit::core

#endif  // CLUSTERJIT_RUNTIME_CORE_DRIVER_H_
