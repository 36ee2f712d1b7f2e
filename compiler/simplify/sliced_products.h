#ifndef CLUSTERJIT_COMPILER_SIMPLIFY_SLICED_PRODUCTS_H_
#define CLUSTERJIT_COMPILER_SIMPLIFY_SLICED_PRODUCTS_H_

#include "ir/prim.h"

namespace clusterjit::compiler {

// Computes only the rows of a contraction that a slice of it keeps, such as a prompt's last logits.
prim::Program SliceBeforeProducts(const prim::Program& program);

}  // namespace clusterjit::compiler

#endif  // CLUSTERJIT_COMPILER_SIMPLIFY_SLICED_PRODUCTS_H_
