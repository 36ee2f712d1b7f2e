#ifndef CLUSTERJIT_IR_EVALUATOR_KERNELS_H_
#define CLUSTERJIT_IR_EVALUATOR_KERNELS_H_

#include <vector>

#include "absl/status/statusor.h"
#include "ir/evaluator/view.h"
#include "ir/prim.h"

namespace clusterjit::eval {

// An instruction with values for its operands and symbols. Its result is not empty.
struct Call {
  const prim::Instruction& instruction;
  std::vector<const View*> operands;
  Extents shape;
  Extents dims;

  DType dtype() const { return instruction.type.dtype; }
  const View& operand(size_t i) const { return *operands[i]; }
};

absl::StatusOr<View> Elementwise(const Call& call);

absl::StatusOr<View> Concat(const Call& call);
absl::StatusOr<View> Pad(const View& operand, const View& fill, const Extents& before,
                         const Extents& shape);
absl::StatusOr<View> Gather(const Call& call);
absl::StatusOr<View> Scatter(const Call& call);

absl::StatusOr<View> Reduce(const Call& call);
absl::StatusOr<View> ReduceWindow(const Call& call);
absl::StatusOr<View> Scan(const Call& call);
absl::StatusOr<View> ArgSort(const Call& call);

absl::StatusOr<View> Contraction(const Call& call);
absl::StatusOr<View> Convolution(const Call& call);

}  // namespace clusterjit::eval

#endif  // CLUSTERJIT_IR_EVALUATOR_KERNELS_H_
