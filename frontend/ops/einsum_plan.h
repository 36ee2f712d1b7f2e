#ifndef CLUSTERJIT_FRONTEND_OPS_EINSUM_PLAN_H_
#define CLUSTERJIT_FRONTEND_OPS_EINSUM_PLAN_H_

#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"

// Reads einsum equations and orders their contractions. Nothing here touches a tensor.
namespace clusterjit {

// One label for each axis of a tensor.
using Labels = std::vector<int64_t>;

// Labels are numbered from 0: first the axes under the ellipsis, then the letters as they appear.
struct EinsumEquation {
  std::vector<Labels> operands;
  Labels result;
  std::vector<char> letters;  // By label; '.' for an axis under the ellipsis.
};

// Takes NumPy's grammar. `ranks` are those of the operands.
absl::StatusOr<EinsumEquation> ParseEinsum(std::string_view equation, absl::Span<const int> ranks);

// Contracts two terms into a new one. Terms are numbered: the operands, then each step's result.
struct EinsumStep {
  int lhs = 0;
  int rhs = 0;
  Labels result;
};

struct EinsumPlan {
  // Each operand's labels after taking diagonals and summing those that nothing else has.
  std::vector<Labels> operands;
  // The last gives the equation's result, in its order. There are none for a single operand.
  std::vector<EinsumStep> steps;
  double multiplications = 0;
};

// Up to this many operands the plan has the fewest multiplications; above, it is greedy.
inline constexpr int kMaxOptimalOperands = 10;

// `extents` is indexed by label.
EinsumPlan PlanEinsum(const EinsumEquation& equation, absl::Span<const double> extents);

}  // namespace clusterjit

#endif  // CLUSTERJIT_FRONTEND_OPS_EINSUM_PLAN_H_
