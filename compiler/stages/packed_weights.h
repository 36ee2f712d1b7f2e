#ifndef CLUSTERJIT_COMPILER_STAGES_PACKED_WEIGHTS_H_
#define CLUSTERJIT_COMPILER_STAGES_PACKED_WEIGHTS_H_

#include <string>
#include <vector>

#include "compiler/loops/context.h"
#include "compiler/loops/loop_ir.h"

// Products whose weight is a function of narrower data, which stays narrow.
namespace clusterjit::compiler {

// Whether `lhs` is signed bytes times a scale, and `weight` an unsigned byte or nibble, less a zero
// point, times a scale. Integer instructions can then multiply the two.
bool IsProductOfBlocks(const Stage& stage, ExprId lhs, ExprId weight);

// As UseMicroKernel(). `lhs` is a load, unless IsProductOfBlocks().
std::string UseDecodingMicroKernel(Stage& stage, ExprId lhs, ExprId weight,
                                   const std::vector<Var>& preferred, Context& context,
                                   std::vector<Stage>& stages);

}  // namespace clusterjit::compiler

#endif  // CLUSTERJIT_COMPILER_STAGES_PACKED_WEIGHTS_H_
