#ifndef CLUSTERJIT_COMPILER_TILING_KERNEL_FUSION_H_
#define CLUSTERJIT_COMPILER_TILING_KERNEL_FUSION_H_

#include <vector>

#include "compiler/loops/context.h"
#include "compiler/loops/kernel.h"
#include "compiler/loops/loop_ir.h"

namespace clusterjit::compiler {

// Groups stages so that what one writes is still in cache when the next reads it. Softmax, the
// normalisations and attention all come from this one rule. Marks the buffers that become local.
Phases<Kernel> FuseKernels(std::vector<Stage> stages, Context& context);

// The bytes that one point of `shared` touches in `access`'s buffer.
double BytesPerPoint(const Access& access, const Stage& stage, const std::vector<Var>& shared,
                     const Context& context);

// Whether one point of `shared` has enough of a contraction's rows to make a tile by itself.
bool FillsRegisterTiles(const Stage& stage, const std::vector<Var>& shared, const Context& context);

}  // namespace clusterjit::compiler

#endif  // CLUSTERJIT_COMPILER_TILING_KERNEL_FUSION_H_
