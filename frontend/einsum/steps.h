#ifndef CLUSTERJIT_FRONTEND_EINSUM_STEPS_H_
#define CLUSTERJIT_FRONTEND_EINSUM_STEPS_H_

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "frontend/einsum/plan.h"
#include "ir/graph.h"

namespace clusterjit {

// A complex tensor is held as one of `dtype` with a last axis for its two parts.
struct EinsumElement {
  DType dtype = DType::kUnknown;
  bool is_complex = false;
};

inline constexpr int kEinsumStepsOpset = 18;

// A graph with an Einsum node for each step of `plan`, which pins its order and layouts. It names
// neither sizes nor the user's letters, so that plans with the same steps share their code.
absl::StatusOr<Graph> GraphOfSteps(const EinsumProblem& problem, const EinsumPlan& plan,
                                   absl::Span<const EinsumElement> operands, EinsumElement result);

}  // namespace clusterjit

#endif  // CLUSTERJIT_FRONTEND_EINSUM_STEPS_H_
