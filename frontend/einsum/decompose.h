#ifndef CLUSTERJIT_FRONTEND_EINSUM_DECOMPOSE_H_
#define CLUSTERJIT_FRONTEND_EINSUM_DECOMPOSE_H_

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "frontend/einsum/plan.h"
#include "ir/graph.h"

// Writes an einsum as Transpose, Reshape, MatMul, Mul and ReduceSum. A diagonal adds a Slice, an
// empty operand a ConstantOfShape, a type that runtimes cannot multiply a Cast, and extents that
// are not declared add the nodes that compute shapes.
//
// The graph's inputs are the operands, and a node makes its one output. Its names are unique only
// within it.
namespace clusterjit {

inline constexpr int kOldestDecompositionOpset = 10;

// Plans the Einsum `node`, whose inputs have these types. Fails, with the reason, if the node is
// invalid or a rank or element type is unknown.
absl::StatusOr<Graph> DecomposeEinsum(const Node& node, absl::Span<const ValueType> inputs);

// Follows `plan`, which was made for `equation` without its axes of extent 1. Operands of other
// types than `dtype` are cast.
absl::StatusOr<Graph> DecomposeEinsum(const EinsumEquation& equation,
                                      absl::Span<const ValueType> inputs, DType dtype,
                                      const EinsumPlan& plan, int opset);

}  // namespace clusterjit

#endif  // CLUSTERJIT_FRONTEND_EINSUM_DECOMPOSE_H_
