#ifndef CLUSTERJIT_COMPILER_SIMPLIFY_QUANTIZED_VALUES_H_
#define CLUSTERJIT_COMPILER_SIMPLIFY_QUANTIZED_VALUES_H_

#include <optional>

#include "compiler/loops/context.h"
#include "compiler/simplify/program_writer.h"

// Keeps quantised values in bytes, by moving their scales and zero points past what only picks
// among their elements.
namespace clusterjit::compiler {

// Whether its reciprocal, and its products with bytes, are normal and positive.
inline bool IsModerateScale(double scale) { return scale > 1e-30 && scale < 1e30; }

// The integer `bytes - zero_point`, which has not wrapped. Both have the value's shape.
struct Centered {
  prim::Id bytes;
  std::optional<prim::Id> zero_point;
};
std::optional<Centered> AsCentered(const ProgramWriter& out, prim::Id id);

// The float32 `(bytes - zero_point) * scale`.
struct Dequantized {
  Centered steps;
  prim::Id scale;
};
std::optional<Dequantized> AsDequantized(const ProgramWriter& out, prim::Id id);

// Writes a view, gather, concat or maximum pool of dequantised values as that of their bytes. A
// gather also goes before the widening of a table.
std::optional<prim::Id> DequantizeLater(const prim::Instruction& instruction, ProgramWriter& out,
                                        Context& context);

// The bytes that `convert` gives back, if it ends a quantisation that undoes a dequantisation.
std::optional<prim::Id> FindRoundTrip(const prim::Instruction& convert, const ProgramWriter& out);

}  // namespace clusterjit::compiler

#endif  // CLUSTERJIT_COMPILER_SIMPLIFY_QUANTIZED_VALUES_H_
