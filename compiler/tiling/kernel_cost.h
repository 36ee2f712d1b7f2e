#ifndef CLUSTERJIT_COMPILER_TILING_KERNEL_COST_H_
#define CLUSTERJIT_COMPILER_TILING_KERNEL_COST_H_

#include "compiler/loops/context.h"
#include "compiler/loops/kernel.h"

namespace clusterjit::compiler {

// For profiles, and for the runtime's choice of how many threads to use.
KernelCost EstimateCost(const Kernel& kernel, const Context& context);

}  // namespace clusterjit::compiler

#endif  // CLUSTERJIT_COMPILER_TILING_KERNEL_COST_H_
