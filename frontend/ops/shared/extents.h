#ifndef CLUSTERJIT_FRONTEND_OPS_SHARED_EXTENTS_H_
#define CLUSTERJIT_FRONTEND_OPS_SHARED_EXTENTS_H_

#include <optional>
#include <string_view>

#include "frontend/ops/op_context.h"

// Reading and comparing the extents, offsets and indices that data-movement ops take as inputs.
// `what` names the input in errors.
namespace clusterjit {

// The elements of an integer vector, a scalar or a matrix of one row.
absl::StatusOr<Shape> ReadDims(Value value, std::string_view what);
absl::StatusOr<Axes> ReadInts(Value value, std::string_view what);
// Input `input` if the node has it, else the attribute `name` of the op's older versions.
absl::StatusOr<Shape> ReadDimsOrAttribute(const OpContext& c, int input, std::string_view name);
absl::StatusOr<Axes> ReadIntsOrAttribute(const OpContext& c, int input, std::string_view name);

// A tensor of one element, as a scalar.
absl::StatusOr<Value> ReadScalar(Value value, std::string_view what);
// A scalar's value as an expression, if it is an integer, a float cast from one, or a float
// constant with no fraction.
absl::StatusOr<std::optional<Dim>> ReadWholeNumber(Value scalar);

// Fails if an extent is negative, or a tensor of this shape is too large to address.
absl::Status CheckExtents(ShapeEnv& env, const Shape& shape);

// min(bound, extent) and max(value, 0). They return one of their operands under a guard, which
// keeps later shapes simple, except where that guard would admit only a few small extents.
Dim LimitTo(ShapeEnv& env, const Dim& bound, const Dim& extent);
Dim AtLeastZero(ShapeEnv& env, const Dim& value);

// 0, 1, ... `count` - 1.
Axes FirstAxes(int64_t count);
// `shape[begin:end]`, and `a` followed by `b`.
Shape SubShape(const Shape& shape, int64_t begin, int64_t end);
Shape JoinShapes(Shape a, const Shape& b);

// A vector laid along `axis` of a tensor of rank `rank`, ready to broadcast.
Value AlongAxis(Value vector, int64_t axis, int64_t rank);
// The int64 positions below `extent`, laid out likewise.
Value Positions(Builder& builder, const Dim& extent, int64_t axis = 0, int64_t rank = 1);
// `x` at one position of `axis`, without that axis.
Value ElementAt(Value x, int64_t axis, const Dim& position);
// `value` modulo a positive `period`, never negative.
Value WrapAround(Value value, Value period);
// Like CheckIndex, but a negative position fails too.
Value CheckPosition(Value position, const Dim& extent);
// The scalar 0, false or "".
Value ZeroOf(Builder& builder, DType dtype);

}  // namespace clusterjit

#endif  // CLUSTERJIT_FRONTEND_OPS_SHARED_EXTENTS_H_
