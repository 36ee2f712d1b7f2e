#ifndef CLUSTERJIT_COMPILER_SIMPLIFY_PRODUCT_LABELS_H_
#define CLUSTERJIT_COMPILER_SIMPLIFY_PRODUCT_LABELS_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "compiler/simplify/program_writer.h"

// Contractions and convolutions in one language: an operand's axis has the number of the result's
// axis that it becomes, or a higher one if it is summed.
namespace clusterjit::compiler {

using Labels = std::vector<int64_t>;

// Of the left operand for `side` 0, and of the right one for 1.
inline Labels LabelsOf(const prim::Instruction& product, int side) {
  if (product.op == prim::Op::kContraction) return side == 0 ? product.axes : product.rhs_axes;
  Labels labels(product.type.rank(), product.type.rank());
  labels[0] = side;
  return labels;
}

// A value that is the same all along a product's sum, and the result's axes that it has.
struct Kept {
  prim::Id value;
  Labels labels;
};

// What the broadcast `id`, of the shape of an operand, repeats, if it does so all along the sum.
inline std::optional<Kept> KeptBy(const ProgramWriter& out, const prim::Instruction& product,
                                  int side, prim::Id id) {
  if (out[id].op != prim::Op::kBroadcast) return std::nullopt;
  const Labels labels = LabelsOf(product, side);
  Kept kept{out[id].operands[0], {}};
  for (int64_t axis : out[id].axes) {
    if (labels[axis] >= product.type.rank()) return std::nullopt;
    kept.labels.push_back(labels[axis]);
  }
  return kept;
}

// The axes of an operand that are summed, and the labels of the others.
struct OperandAxes {
  std::vector<int64_t> summed;
  Labels kept;
};

inline OperandAxes AxesOf(const prim::Instruction& product, int side) {
  const Labels labels = LabelsOf(product, side);
  OperandAxes axes;
  for (int64_t axis = 0; axis < std::ssize(labels); ++axis) {
    if (labels[axis] >= product.type.rank()) {
      axes.summed.push_back(axis);
    } else {
      axes.kept.push_back(labels[axis]);
    }
  }
  return axes;
}

// The number of products in each sum.
inline Dim TermsOf(const ProgramWriter& out, const prim::Instruction& product) {
  Dim terms = 1;
  for (int64_t axis : AxesOf(product, 1).summed) terms *= out[product.operands[1]].type.shape[axis];
  return terms;
}

}  // namespace clusterjit::compiler

#endif  // CLUSTERJIT_COMPILER_SIMPLIFY_PRODUCT_LABELS_H_
