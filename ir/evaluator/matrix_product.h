#ifndef CLUSTERJIT_IR_EVALUATOR_MATRIX_PRODUCT_H_
#define CLUSTERJIT_IR_EVALUATOR_MATRIX_PRODUCT_H_

#include <cstdint>
#include <vector>

#include "ir/dtype.h"

namespace clusterjit::eval {

// One loop of a contraction, with the bytes by which each step moves through each array.
struct ProductAxis {
  int64_t extent = 1;
  int64_t lhs = 0;
  int64_t rhs = 0;
  int64_t result = 0;
};

// result[batch, row, column] = the sum over depth of lhs[batch, row, depth] * rhs[batch, depth,
// column], where each of the four indices runs over any number of axes.
struct MatrixProduct {
  DType dtype;  // Of all three arrays: float32, float64, uint32 or uint64.
  const char* lhs;
  const char* rhs;
  char* result;
  std::vector<ProductAxis> batch, rows, columns, depth;
};

// Float32 sums are taken in short runs, which are added in float64.
void Compute(MatrixProduct product);

}  // namespace clusterjit::eval

#endif  // CLUSTERJIT_IR_EVALUATOR_MATRIX_PRODUCT_H_
