#ifndef CLUSTERJIT_COMPILER_MATH_ELEMENTARY_H_
#define CLUSTERJIT_COMPILER_MATH_ELEMENTARY_H_

#include "compiler/codegen/emitter.h"
#include "ir/prim.h"

namespace clusterjit::emit {

// A function from kExp to kAtanh of a float32 or float64 value.
// Results are within 4 ULP, and each lane's bits do not depend on the other lanes.
Val Elementary(prim::Op op, Val x);
// The same for kPow. Either operand may be a scalar.
Val Power(Val base, Val exponent);

}  // namespace clusterjit::emit

#endif  // CLUSTERJIT_COMPILER_MATH_ELEMENTARY_H_
