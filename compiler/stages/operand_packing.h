#ifndef CLUSTERJIT_COMPILER_STAGES_OPERAND_PACKING_H_
#define CLUSTERJIT_COMPILER_STAGES_OPERAND_PACKING_H_

#include <optional>
#include <string>
#include <vector>

#include "compiler/loops/context.h"
#include "compiler/loops/loop_ir.h"

// Copies operands into the order in which a stage reads them. The copies are appended to `stages`,
// and those of weights belong to the prologue.
namespace clusterjit::compiler {

// Gives a stage that sums the products of the loads `a` and `b` to the micro-kernel, unless vectors
// along the sum serve it better. `preferred` lists the variables that may become its columns, those
// that suit the result's layout first.
// Returns what it fell short of and why, or nothing.
std::string UseMicroKernel(Stage& stage, ExprId a, ExprId b, const std::vector<Var>& preferred,
                           Context& context, std::vector<Stage>& stages);

// Makes small, often-read operands contiguous along the best vector axis, which it returns.
int RepackSmallOperands(Stage& stage, Context& context, std::vector<Stage>& stages);

// With fewer columns, most lanes of the micro-kernel would idle.
inline constexpr int64_t kMinColumns = 4;

void ChooseRegisterTile(Contraction& contraction, const Dim& columns, DType sum_type,
                        const Context& context);
// Packs what the load `rhs` reads as [batch..., panel, reduced..., column in panel, (`group`)].
void PackPanels(Stage& stage, ExprId rhs, const std::optional<Var>& group, Context& context,
                std::vector<Stage>& stages);

}  // namespace clusterjit::compiler

#endif  // CLUSTERJIT_COMPILER_STAGES_OPERAND_PACKING_H_
