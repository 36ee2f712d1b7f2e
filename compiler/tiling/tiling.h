#ifndef CLUSTERJIT_COMPILER_TILING_TILING_H_
#define CLUSTERJIT_COMPILER_TILING_TILING_H_

#include "compiler/loops/context.h"
#include "compiler/loops/kernel.h"

namespace clusterjit::compiler {

// Schedules each stage's loops, and cuts each kernel into tasks of one tile. Of a local buffer,
// only that tile is kept, in scratch.
Phases<TiledKernel> TileKernels(Phases<Kernel> kernels, Context& context);

}  // namespace clusterjit::compiler

#endif  // CLUSTERJIT_COMPILER_TILING_TILING_H_
