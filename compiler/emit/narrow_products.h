#ifndef CLUSTERJIT_COMPILER_EMIT_NARROW_PRODUCTS_H_
#define CLUSTERJIT_COMPILER_EMIT_NARROW_PRODUCTS_H_

#include <vector>

#include "compiler/codegen/emitter.h"
#include "compiler/emit/frame.h"
#include "compiler/emit/point.h"
#include "compiler/loops/loop_ir.h"

// Dot products of narrow numbers, on whichever instructions the CPU has.
namespace clusterjit::emit {

// Which of the numbers in a lane an instruction multiplies.
enum class DotProduct : uint8_t {
  kWhole,  // All. Where bytes are added in pairs, each pair of products must fit in int16.
  kEvenBytes,
  kOddBytes,
};

// What the instruction takes of `x`, whose lanes are filled with numbers of type `narrow`.
Val FactorOf(DotProduct form, Val x, DType narrow);
// Zero, in the form in which sums of `lanes` lanes are kept until FinishProducts().
Val StartProducts(Emitter& e, DType sum_type, int lanes);
// Adds to each lane of `sum` the products of that lane of the factors `a` and `b`. `narrow` is the
// type that `a` was made of. Beside bytes, `b` has those that the CPU multiplies them by.
Val AddProducts(DotProduct form, Val sum, Val a, Val b, DType narrow);
Val FinishProducts(Val sum, int lanes);
// Whether `a` can be one lane of a register at no cost, for bytes.
bool HasProductsByLane(const Target& target);

// The sums of a register tile of a contraction with `code_bits`. `tile` has a point for each, row
// by row, with `vectors` to a row.
Vals SumBlockProducts(Frame& frame, const compiler::Stage& stage, const std::vector<Point>& tile,
                      int vectors);

}  // namespace clusterjit::emit

#endif  // CLUSTERJIT_COMPILER_EMIT_NARROW_PRODUCTS_H_
