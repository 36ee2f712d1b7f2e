#ifndef CLUSTERJIT_COMPILER_SIMPLIFY_ROUNDING_TO_BYTES_H_
#define CLUSTERJIT_COMPILER_SIMPLIFY_ROUNDING_TO_BYTES_H_

#include "ir/prim.h"

namespace clusterjit::compiler {

// Spells each quantisation of float32 to bytes in fewer instructions. Bytes that are only widened
// again stay floats. The results are the same, except that the sums of an integer product are
// multiplied by the reciprocal of their new scale, which may move one by a step.
prim::Program ShortenRoundingToBytes(const prim::Program& program);

}  // namespace clusterjit::compiler

#endif  // CLUSTERJIT_COMPILER_SIMPLIFY_ROUNDING_TO_BYTES_H_
