#ifndef CLUSTERJIT_COMPILER_MATH_SCALAR_OPS_H_
#define CLUSTERJIT_COMPILER_MATH_SCALAR_OPS_H_

#include "compiler/codegen/emitter.h"
#include "ir/prim.h"

// The elementwise primitives, with the results that ir/prim.h promises for every input.
namespace clusterjit::emit {

// Any but kCheckIndex. `dtype` is the result's.
Val Elementwise(prim::Op op, DType dtype, const Vals& operands);

// The bits of `x / divisor` for a float32 vector and a scalar, mostly without the slow divider.
// Needs FMA. `x` must come from an integer of up to 32 bits: checking the range of any other costs
// more than dividing.
Val DivideWholeNumbers(Val x, Val divisor);

Val Combine(prim::Reducer reducer, Val accumulated, Val next);
Val Identity(Emitter& emitter, prim::Reducer reducer, DType dtype, int lanes);
// Combines halves until `lanes` are left.
Val FoldLanes(prim::Reducer reducer, Val x, int lanes);

}  // namespace clusterjit::emit

#endif  // CLUSTERJIT_COMPILER_MATH_SCALAR_OPS_H_
