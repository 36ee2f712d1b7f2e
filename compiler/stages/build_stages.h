#ifndef CLUSTERJIT_COMPILER_STAGES_BUILD_STAGES_H_
#define CLUSTERJIT_COMPILER_STAGES_BUILD_STAGES_H_

#include <vector>

#include "compiler/loops/context.h"
#include "compiler/loops/loop_ir.h"
#include "compiler/stages/materialization.h"
#include "ir/prim.h"

namespace clusterjit::compiler {

// Turns a program into stages, in an order in which they can run. Layout assignment, operand
// packing and Winograd are part of this step, since a result's layout follows its stage's vector
// axis, and the next stage follows that layout.
std::vector<Stage> BuildStages(const prim::Program& program, const Materialization& placement,
                               Context& context);

}  // namespace clusterjit::compiler

#endif  // CLUSTERJIT_COMPILER_STAGES_BUILD_STAGES_H_
