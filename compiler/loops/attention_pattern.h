#ifndef CLUSTERJIT_COMPILER_LOOPS_ATTENTION_PATTERN_H_
#define CLUSTERJIT_COMPILER_LOOPS_ATTENTION_PATTERN_H_

#include <vector>

#include "compiler/loops/context.h"
#include "ir/prim.h"

namespace clusterjit::compiler {

// A product, a softmax and a product, whichever ops spelled them, once the softmax's division has
// moved to the end. Each field is a value of the program.
struct Attention {
  prim::Id products = -1;  // Of queries and keys.
  prim::Id scores = -1;    // What scales, masks and views make of those.
  prim::Id maximum = -1;   // Of each query's scores.
  prim::Id total = -1;     // Of each query's exp(score - maximum).
  prim::Id output = -1;    // The sum of the values, weighted by those powers.
  // From `scores` back to `products`, both included. Each has the next as an operand.
  std::vector<prim::Id> chain;
  // The values that have an element for each query and key, and so are never stored.
  std::vector<prim::Id> inner;
  bool shows_maximum = false;  // Something else needs it.
};

// Those that are worth running in tiles.
std::vector<Attention> FindAttentions(const prim::Program& program, Context& context);

}  // namespace clusterjit::compiler

#endif  // CLUSTERJIT_COMPILER_LOOPS_ATTENTION_PATTERN_H_
