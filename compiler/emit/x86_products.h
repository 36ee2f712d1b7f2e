#ifndef CLUSTERJIT_COMPILER_EMIT_X86_PRODUCTS_H_
#define CLUSTERJIT_COMPILER_EMIT_X86_PRODUCTS_H_

#include "compiler/codegen/emitter.h"

// The dot products of SSSE3, AVX2 and AVX-512. Factors are int32 lanes, filled with narrow numbers.
namespace clusterjit::emit {

// Of the unsigned bytes of `a` and the signed ones of `b`, added in pairs to int16, which
// saturates.
Val MultiplyBytePairs(Val a, Val b);
// Of int16, added in pairs to int32.
Val MultiplyWordPairs(Val a, Val b);
// Adds to `sum` the products of numbers of 8 bits, of which those of `a` are unsigned, or of 16.
Val AddMixedProducts(Val sum, Val a, Val b, int bits);
Val AddBfloat16Pairs(Val sum, Val a, Val b);

}  // namespace clusterjit::emit

#endif  // CLUSTERJIT_COMPILER_EMIT_X86_PRODUCTS_H_
