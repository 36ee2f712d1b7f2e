#ifndef CLUSTERJIT_IR_BUILDER_ELEMENT_H_
#define CLUSTERJIT_IR_BUILDER_ELEMENT_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ir/prim.h"

namespace clusterjit::build {

// One element of a tensor that is computed from extents and constants.
//
// An integer or bool is `numerator`. A float is numerator / denominator, rounded, both of them
// small enough to be exact and neither negative. Any other value is `opaque`, a scalar.
struct Element {
  Dim numerator;
  Dim denominator = 1;
  Tensor opaque;
};

// The example values of `dims`, which are guarded to keep them.
absl::StatusOr<std::vector<int64_t>> Pin(ShapeEnv& env, absl::Span<const Dim> dims);

// Element `i` of a bool, integer or float tensor.
Element ElementAt(const Tensor& tensor, int64_t i);

// Applies the elementwise `op`, from operands of type `from` to a result of type `to`; the first
// operand of kSelect is bool. Symbols are pinned only where no expression gives the result.
absl::StatusOr<Element> ApplyToElements(ShapeEnv& env, prim::Op op, DType from, DType to,
                                        absl::Span<const Element> operands);

}  // namespace clusterjit::build

#endif  // CLUSTERJIT_IR_BUILDER_ELEMENT_H_
