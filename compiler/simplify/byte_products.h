#ifndef CLUSTERJIT_COMPILER_SIMPLIFY_BYTE_PRODUCTS_H_
#define CLUSTERJIT_COMPILER_SIMPLIFY_BYTE_PRODUCTS_H_

#include <map>
#include <optional>

#include "compiler/loops/context.h"
#include "compiler/simplify/product_labels.h"
#include "compiler/simplify/program_writer.h"
#include "compiler/simplify/quantized_values.h"

namespace clusterjit::compiler {

inline constexpr int64_t kMaxByteTerms = 32768;  // So many times 255 squared fit in int32.

// Rewrites contractions and convolutions of quantised values as those of bytes with the signs
// that the CPU multiplies four to a lane. Zero points and scales come off afterwards:
// sum((a - p) * (b - q)) = sum(a * b) - p * sum(b) - q * sum(a - p).
class ByteProducts {
 public:
  ByteProducts(ProgramWriter& out, Context& context) : out_(out), context_(context) {}

  // `product` has dequantised operands, or integer ones that are bytes less a zero point.
  std::optional<prim::Id> Rewrite(const prim::Instruction& product);
  // Values of a loop's body may not be used outside it.
  void CrossLoopEdge() { flipped_.clear(); }

 private:
  struct Operand {
    prim::Id bytes;
    std::optional<Kept> zero_point;  // Of int32.
  };

  std::optional<prim::Id> RewriteDequantized(const prim::Instruction& product);
  std::optional<prim::Id> Multiply(prim::Instruction product, const Centered& lhs,
                                   const Centered& rhs);
  void ChangeSign(Operand& operand, DType dtype);
  prim::Id Widened(const prim::Instruction& product, int side, const Operand& operand, DType dtype);
  Kept SumsOf(const prim::Instruction& product, int side, prim::Id operand);
  prim::Id WindowSums(const prim::Instruction& convolution, prim::Id image);
  prim::Id Pad(prim::Id x, const Shape& before, const Shape& shape, prim::Id fill);
  void PadWithZeroPoint(prim::Instruction& convolution, const std::optional<Kept>& zero_point,
                        int64_t multiple);
  void PadToGroups(prim::Instruction& contraction);
  prim::Id Times(const Kept& a, const Kept& b, const Shape& shape);

  ProgramWriter& out_;
  Context& context_;
  std::map<prim::Id, prim::Id> flipped_;  // Bytes with their top bit inverted.
};

// Whether a convolution's groups are too small for byte dot products, as depthwise ones are.
bool HasSmallGroups(const ProgramWriter& out, const prim::Instruction& product);

}  // namespace clusterjit::compiler

#endif  // CLUSTERJIT_COMPILER_SIMPLIFY_BYTE_PRODUCTS_H_
