#ifndef CLUSTERJIT_FRONTEND_OPS_SHARED_ELIMINATION_H_
#define CLUSTERJIT_FRONTEND_OPS_SHARED_ELIMINATION_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "ir/builder.h"

// Gauss-Jordan elimination with partial pivoting.
namespace clusterjit {

// The last two axes of `x` as float64 [batch, n, n]. `name` is what an error calls `x`.
absl::StatusOr<Value> SquareMatrices(Value x, std::string_view name);

struct Diagonalized {
  Value matrices;
  Value determinants;  // [batch, 1, 1].
};
// Combines and exchanges the rows of [batch, n, n or more] until the first n columns are diagonal.
Diagonalized Diagonalize(Value matrices);

}  // namespace clusterjit

#endif  // CLUSTERJIT_FRONTEND_OPS_SHARED_ELIMINATION_H_
