#ifndef CLUSTERJIT_COMPILER_TILING_LOOP_FUSION_H_
#define CLUSTERJIT_COMPILER_TILING_LOOP_FUSION_H_

#include "compiler/loops/context.h"
#include "compiler/loops/kernel.h"

namespace clusterjit::compiler {

// Merges each map stage into the next stage if that runs over the same points, so that values pass
// in registers. This gives maps with several outputs, and reductions that store what they read.
Phases<Kernel> FuseLoops(Phases<Kernel> kernels, Context& context);

}  // namespace clusterjit::compiler

#endif  // CLUSTERJIT_COMPILER_TILING_LOOP_FUSION_H_
