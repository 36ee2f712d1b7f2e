#ifndef CLUSTERJIT_COMPILER_SIMPLIFY_SPLIT_SUMS_H_
#define CLUSTERJIT_COMPILER_SIMPLIFY_SPLIT_SUMS_H_

#include "compiler/loops/context.h"
#include "ir/prim.h"

namespace clusterjit::compiler {

// Takes a long reduction or contraction with too few results to share among threads in parts, and
// then merges those. The parts depend on the shapes alone, so the bits do not depend on threads.
prim::Program SplitSums(const prim::Program& program, Context& context);

}  // namespace clusterjit::compiler

#endif  // CLUSTERJIT_COMPILER_SIMPLIFY_SPLIT_SUMS_H_
