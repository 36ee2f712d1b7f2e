#ifndef CLUSTERJIT_COMPILER_SIMPLIFY_CONTRACTION_REWRITES_H_
#define CLUSTERJIT_COMPILER_SIMPLIFY_CONTRACTION_REWRITES_H_

#include <optional>

#include "compiler/loops/context.h"
#include "compiler/simplify/program_writer.h"

namespace clusterjit::compiler {

// Writes a form of a contraction or convolution in which work on an operand has moved to the
// result, if there is one: a softmax's division, or the scales and zero points of quantised values.
// That may leave a contraction of a byte pair to int32, which only the compiler knows.
std::optional<prim::Id> RewriteContraction(const prim::Instruction& contraction, ProgramWriter& out,
                                           Context& context);

}  // namespace clusterjit::compiler

#endif  // CLUSTERJIT_COMPILER_SIMPLIFY_CONTRACTION_REWRITES_H_
