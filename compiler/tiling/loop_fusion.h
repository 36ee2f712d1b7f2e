#ifndef CLUSTERJIT_COMPILER_TILING_LOOP_FUSION_H_
#define CLUSTERJIT_COMPILER_TILING_LOOP_FUSION_H_

#include "compiler/tiling/kernel_fusion.h"

namespace clusterjit::compiler {

// Merges each map stage into the next stage if that runs over the same points, so that values pass
// in registers. This gives maps with several outputs, and reductions that store what they read.
void FuseLoops(Kernel& kernel);

}  // namespace clusterjit::compiler

#endif  // CLUSTERJIT_COMPILER_TILING_LOOP_FUSION_H_
