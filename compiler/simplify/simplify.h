#ifndef CLUSTERJIT_COMPILER_SIMPLIFY_SIMPLIFY_H_
#define CLUSTERJIT_COMPILER_SIMPLIFY_SIMPLIFY_H_

#include "compiler/loops/context.h"
#include "ir/prim.h"

namespace clusterjit::compiler {

// Cheaper forms of a program's arithmetic. Besides bfloat16, if allowed, only one changes rounding:
// dividing a row by its own sum or deviation becomes multiplying by the reciprocal. See also
// contraction_rewrites.h.
prim::Program Simplify(const prim::Program& program, Context& context);

}  // namespace clusterjit::compiler

#endif  // CLUSTERJIT_COMPILER_SIMPLIFY_SIMPLIFY_H_
