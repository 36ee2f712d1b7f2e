#ifndef CLUSTERJIT_COMPILER_MATH_ELEMENTARY_FLOAT64_H_
#define CLUSTERJIT_COMPILER_MATH_ELEMENTARY_FLOAT64_H_

#include "compiler/codegen/emitter.h"
#include "ir/prim.h"

namespace clusterjit::emit::f64 {

// Exponentials, logarithms, Tanh and Logistic are vectorised. The rest call libm on each lane.
Val Apply(prim::Op op, Val x);

}  // namespace clusterjit::emit::f64

#endif  // CLUSTERJIT_COMPILER_MATH_ELEMENTARY_FLOAT64_H_
