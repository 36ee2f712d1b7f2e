#ifndef CLUSTERJIT_IR_EVALUATOR_H_
#define CLUSTERJIT_IR_EVALUATOR_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ir/prim.h"
#include "ir/tensor.h"

namespace clusterjit {

// Interprets `program`: the oracle for generated code, and the path for nodes outside clusters.
// `arguments` match the parameters and satisfy the guards. Results may share elements with
// arguments and literals. On failure, `failed_origin` gets the failing instruction's origin.
absl::StatusOr<std::vector<Tensor>> Evaluate(const prim::Program& program,
                                             absl::Span<const Tensor> arguments,
                                             int32_t* failed_origin = nullptr);

}  // namespace clusterjit

#endif  // CLUSTERJIT_IR_EVALUATOR_H_
