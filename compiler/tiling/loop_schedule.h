#ifndef CLUSTERJIT_COMPILER_TILING_LOOP_SCHEDULE_H_
#define CLUSTERJIT_COMPILER_TILING_LOOP_SCHEDULE_H_

#include <cstdint>
#include <vector>

#include "compiler/loops/context.h"
#include "compiler/loops/kernel.h"
#include "compiler/loops/loop_ir.h"

// Shapes the loops of stages whose accesses are linear.
namespace clusterjit::compiler {

// Merges pairs of variables that together walk memory like one, in every stage that has them.
void CollapseVars(Kernel& kernel, Context& context);

// Merges a contraction's row variables into one, dividing indices where it must, and sets `row`.
void FlattenRows(Stage& stage, Context& context);

// Chooses the loop order, the vector axis and the unrolling of a stage that is no contraction.
void ScheduleLoops(Stage& stage, Context& context);

// Sets a contraction's `block`.
void ChooseBlock(Stage& stage, const Context& context);

}  // namespace clusterjit::compiler

#endif  // CLUSTERJIT_COMPILER_TILING_LOOP_SCHEDULE_H_
