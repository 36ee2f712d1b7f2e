#ifndef CLUSTERJIT_COMPILER_SIMPLIFY_SOFTMAX_PRODUCTS_H_
#define CLUSTERJIT_COMPILER_SIMPLIFY_SOFTMAX_PRODUCTS_H_

#include <optional>

#include "compiler/loops/context.h"
#include "compiler/simplify/program_writer.h"

namespace clusterjit::compiler {

// A softmax that only weights a contraction is divided by its total afterwards, which saves a pass.
std::optional<prim::Id> NormalizeAfterwards(prim::Instruction contraction, ProgramWriter& out,
                                            Context& context);

}  // namespace clusterjit::compiler

#endif  // CLUSTERJIT_COMPILER_SIMPLIFY_SOFTMAX_PRODUCTS_H_
