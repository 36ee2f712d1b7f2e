#ifndef CLUSTERJIT_FRONTEND_EINSUM_COST_H_
#define CLUSTERJIT_FRONTEND_EINSUM_COST_H_

#include "frontend/einsum/order.h"

// Estimates the cycles that generated code takes for one step of an einsum, from the layouts of its
// terms. The figures are those of one core with 64-byte vectors, whatever the target: a plan then
// depends on the shapes alone, and the ranking changes little between CPUs.
namespace clusterjit {

// A term that a step reads.
struct EinsumFactor {
  const Labels& labels;
  bool has_free_layout = false;  // It is yet to be laid out, and will suit the step.
};

struct ProductCost {
  double cycles = 0;
  // The labels, all from one factor, that are best taken as one axis: the columns of a matrix
  // product, which is then transposed unless the result ends with them. Empty for other steps.
  Labels columns;
};

ProductCost EstimateProduct(const EinsumProblem& problem, EinsumFactor lhs, EinsumFactor rhs,
                            const Labels& result);

// Of taking diagonals, summing and transposing.
double EstimateReduction(const EinsumProblem& problem, const Labels& operand, const Labels& result);

}  // namespace clusterjit

#endif  // CLUSTERJIT_FRONTEND_EINSUM_COST_H_
