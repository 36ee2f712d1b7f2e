#ifndef CLUSTERJIT_COMPILER_EMIT_NEON_PRODUCTS_H_
#define CLUSTERJIT_COMPILER_EMIT_NEON_PRODUCTS_H_

#include "compiler/codegen/emitter.h"

// NEON's products of signed bytes. Factors are one register of int32 lanes, filled with them.
// `a` is the one that repeats a lane.
namespace clusterjit::emit {

// Adds each lane's four products to that lane of `sum`.
Val AddSignedQuads(Val sum, Val a, Val b);
// Each product alone, as int16.
Val MultiplySignedBytes(Val a, Val b);
// Adds the four of those `words` that belong to each lane of `sum`. Any two must fit in int16.
Val AddWordQuads(Val sum, Val words);
// AddSignedQuads() without its instruction: `halves` has two neighbouring lanes for each sum.
Val AddSignedPairs(Val halves, Val a, Val b);
Val JoinHalves(Val halves);

}  // namespace clusterjit::emit

#endif  // CLUSTERJIT_COMPILER_EMIT_NEON_PRODUCTS_H_
