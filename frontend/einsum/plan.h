#ifndef CLUSTERJIT_FRONTEND_EINSUM_PLAN_H_
#define CLUSTERJIT_FRONTEND_EINSUM_PLAN_H_

#include <cstddef>
#include <vector>

#include "absl/types/span.h"
#include "frontend/einsum/order.h"

// Turns an einsum into steps on one or two terms each. Nothing here touches a tensor.
namespace clusterjit {

// Terms are numbered: the operands, then each step's result.
struct EinsumStep {
  int lhs = 0;
  int rhs = -1;   // None if the step takes diagonals, sums or transposes.
  Labels result;  // In the order of its memory.
  double flops = 0;

  friend bool operator==(const EinsumStep&, const EinsumStep&) = default;
};

struct EinsumPlan {
  // The last gives the result. In a product, no term repeats a label, each summed label is in both
  // terms, and `rhs` has the result's last label.
  std::vector<EinsumStep> steps;
  double flops = 0;
  double cycles = 0;                // The cost model's estimate.
  double largest_intermediate = 0;  // In elements; the result is not one.
  double peak_elements = 0;         // Of the intermediates and the result that are live together.
};

// The cost model chooses among the plans that have at most this many times the fewest FLOPs.
inline constexpr double kMaxExtraFlops = 1.1;

// Up to `count` plans that follow one of `orders`: the model's choice, then the others by cost.
std::vector<EinsumPlan> PlanEinsum(const EinsumProblem& problem,
                                   absl::Span<const EinsumOrder> orders, size_t count);

// The model's choice among the orders that the search finds.
EinsumPlan PlanEinsum(const EinsumProblem& problem);

// The labels of each of the plan's terms.
std::vector<Labels> TermsOf(const EinsumProblem& problem, const EinsumPlan& plan);

// Of one loop nest over all the labels.
double NaiveFlops(const EinsumProblem& problem);

}  // namespace clusterjit

#endif  // CLUSTERJIT_FRONTEND_EINSUM_PLAN_H_
