#ifndef CLUSTERJIT_FRONTEND_EINSUM_ORDER_H_
#define CLUSTERJIT_FRONTEND_EINSUM_ORDER_H_

#include <cstdint>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "frontend/einsum/equation.h"

// Chooses the order in which an einsum's operands are multiplied, two at a time.
namespace clusterjit {

// An equation with its sizes, and without the axes of extent 1.
struct EinsumProblem {
  std::vector<Labels> operands;  // Each in the order of its memory.
  Labels result;
  std::vector<double> extents;  // By label.
  int element_bytes = 4;

  // The product of the extents, which saturates far short of infinity.
  double Size(const Labels& labels) const;
  // Each operand's labels after taking diagonals and summing those that nothing else has.
  std::vector<Labels> SharedLabels() const;
};

// The two terms of each product. Terms are numbered: the operands, then each product.
using EinsumOrder = std::vector<std::pair<int, int>>;

// Up to this many operands the search is exhaustive.
inline constexpr int kMaxOptimalOperands = 10;

// A few orders with the fewest FLOPs, or with small intermediates. Above kMaxOptimalOperands, each
// is greedy, and then improved subtree by subtree.
std::vector<EinsumOrder> SearchEinsumOrders(const EinsumProblem& problem);

EinsumOrder LeftToRight(int operands);

// Reads a path of numpy.einsum_path: each entry takes the terms at those positions out of the
// list, and appends their product.
absl::StatusOr<EinsumOrder> OrderFromPath(absl::Span<const std::vector<int64_t>> path,
                                          int operands);

}  // namespace clusterjit

#endif  // CLUSTERJIT_FRONTEND_EINSUM_ORDER_H_
