#ifndef CLUSTERJIT_COMPILER_LOOPS_ACCESS_PATTERNS_H_
#define CLUSTERJIT_COMPILER_LOOPS_ACCESS_PATTERNS_H_

#include <cstdint>
#include <vector>

#include "compiler/loops/context.h"
#include "compiler/loops/loop_ir.h"

// Reads a stage's strides, to choose layouts, loop orders and the vector axis.
namespace clusterjit::compiler {

// Splits variables that indices divide, as those of reshapes do, so that strides become regular.
void SplitDividedVars(Stage& stage, Context& context);

// Those of `vars` along which `access` moves.
std::vector<Var> VarsOf(const Access& access, const std::vector<Var>& vars, const Stage& stage,
                        const Context& context);

// The load that reads the most memory, or null.
const Access* DominantLoad(const Stage& stage, const Context& context);

// Roughly how far `access` moves per step of `var`; huge if not at all, or irregularly.
int64_t StrideEstimate(const Access& access, int var, const Context& context);
// Puts the variable with the shortest stride last.
void SortByStride(std::vector<Var>& vars, const Access& access, const Context& context);

// An axis order for the buffer that `stage` writes at `index`, which follows its dominant load.
// The axis that holds the variable `innermost`, if any, comes last.
std::vector<int64_t> ChooseOrder(const Stage& stage, const Shape& index, int innermost,
                                 const Context& context);

// Whether a copy of what `load` reads, in a better order, would cost little beside the stage.
bool IsWorthRepacking(const Access& load, const Stage& stage, const Context& context);

// The lanes of a register for the widest type that varies in the stage.
int RegisterLanes(const Stage& stage, const Context& context);
// How many of a contraction's factors one instruction multiplies and adds in each lane.
int GroupSize(const Stage& stage, const Target& target);
// The rows of a micro-kernel that is `vectors` wide.
int RegisterTileRows(int vectors, DType sum_type, const Target& target);
// The usual number of neighbours that a reduction takes together to share their loads.
inline constexpr int kSharingJam = 4;
// Roughly the instructions for one point of the stage.
int64_t PointCost(const Stage& stage);

// The variable of a light map whose few values alternate in every store as `vector_var` advances,
// as in enlarging an image; or null.
const Var* InterleavedVar(const Stage& stage, int vector_var, const Context& context);
// The cheapest variable to vectorise, or -1 if scalar code is cheaper than any.
int ChooseVectorVar(const Stage& stage, const Context& context, bool may_repack);

}  // namespace clusterjit::compiler

#endif  // CLUSTERJIT_COMPILER_LOOPS_ACCESS_PATTERNS_H_
