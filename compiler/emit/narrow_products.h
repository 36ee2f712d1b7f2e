#ifndef CLUSTERJIT_COMPILER_EMIT_NARROW_PRODUCTS_H_
#define CLUSTERJIT_COMPILER_EMIT_NARROW_PRODUCTS_H_

#include <vector>

#include "compiler/codegen/emitter.h"
#include "compiler/emit/frame.h"
#include "compiler/emit/point.h"
#include "compiler/loops/loop_ir.h"

// The CPU's instructions for dot products of narrow numbers.
namespace clusterjit::emit {

// Which of the numbers in a lane an instruction multiplies.
enum class DotProduct : uint8_t {
  kWhole,  // All. For bytes without VNNI, the sum of each pair of products must fit in int16.
  kEvenBytes,
  kOddBytes,
};

// What the instruction takes of `x`, whose lanes are filled with numbers of type `narrow`.
Val FactorOf(DotProduct form, Val x, DType narrow);
// Adds to each lane of `sum` the products of that lane of the factors `a` and `b`. `narrow` is the
// type that `a` was made of. Beside bytes, `b` has those of the other sign.
Val AddProducts(DotProduct form, Val sum, Val a, Val b, DType narrow);

// The sums of a register tile of a contraction with `code_bits`. `tile` has a point for each, row
// by row, with `vectors` to a row.
Vals SumBlockProducts(Frame& frame, const compiler::Stage& stage, const std::vector<Point>& tile,
                      int vectors);

}  // namespace clusterjit::emit

#endif  // CLUSTERJIT_COMPILER_EMIT_NARROW_PRODUCTS_H_
