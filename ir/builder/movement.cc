// Data movement that is more than a view: joining, padding, gathering and scattering.

#include <algorithm>
#include <utility>

#include "ir/builder/support.h"

namespace clusterjit {
namespace {

using build::Invalid;
using build::TypeOf;
using prim::Op;

// Adds `indices`, as int64 tensors of `shape`, to the operands of a gather or scatter on `x`.
// False if they and the instruction's axes do not address `x`.
bool AddIndices(prim::Instruction& instruction, Value x, const Shape& shape,
                const std::vector<Value>& indices) {
  const Axes& axes = instruction.axes;
  if (std::ssize(axes) != x.rank() || std::ranges::count(axes, -1) != std::ssize(indices)) {
    return false;
  }
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axes[axis] == -1) continue;
    if (axes[axis] < 0 || axes[axis] >= std::ssize(shape) ||
        !build::ExpectAtMost(x.builder().env(), shape[axes[axis]], x.dim(axis))) {
      return false;
    }
  }
  for (Value index : indices) {
    if (!IsInteger(index.dtype())) return false;
    instruction.operands.push_back(BroadcastTo(Convert(index, DType::kI64), shape).id());
  }
  return true;
}

}  // namespace

Value Concat(const std::vector<Value>& parts, int64_t axis) {
  const Value first = parts.at(0);
  Builder& builder = first.builder();
  if (!build::AreDistinctAxes({axis}, first.rank())) return build::NoSuchAxis(first, axis);
  prim::Instruction concat{.op = Op::kConcat, .type = first.type(), .axes = {axis}};
  Shape& shape = concat.type.shape;
  shape[axis] = 0;
  for (Value part : parts) {
    bool fits = part.dtype() == first.dtype() && part.rank() == first.rank();
    for (int other = 0; fits && other < first.rank(); ++other) {
      if (other == axis) continue;
      fits = builder.env().ExpectEqual(shape[other], part.dim(other));
      shape[other] = build::Simpler(shape[other], part.dim(other));
    }
    if (!fits) {
      return Invalid(
          builder, first.type(),
          absl::StrCat("cannot join ", TypeOf(first), " and ", TypeOf(part), " along axis ", axis));
    }
    shape[axis] += part.dim(axis);
    if (part.dim(axis) != 0) concat.operands.push_back(part.id());
  }
  if (concat.operands.empty()) return first;
  if (concat.operands.size() == 1) return {&builder, concat.operands[0]};
  return builder.Append(std::move(concat));
}

Value Pad(Value x, Value fill, const Shape& before, const Shape& after) {
  Builder& builder = x.builder();
  if (std::ssize(before) != x.rank() || std::ssize(after) != x.rank() ||
      fill.dtype() != x.dtype()) {
    return Invalid(builder, x.type(),
                   absl::StrCat("cannot pad ", TypeOf(x), " by ", ToString(before), " and ",
                                ToString(after), " with ", TypeOf(fill)));
  }
  fill = Reshape(fill, {});
  prim::Instruction pad{.op = Op::kPad, .type = x.type(), .operands = {x.id(), fill.id()}};
  Shape starts, sizes;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const auto added = [&](const Dim& amount) {
      return builder.env().AtMost(0, amount) ? amount : 0;
    };
    pad.dims.push_back(added(before[axis]));
    pad.type.shape[axis] += pad.dims[axis] + added(after[axis]);
    starts.push_back(pad.dims[axis] - before[axis]);
    sizes.push_back(x.dim(axis) + before[axis] + after[axis]);
  }
  const Value padded = pad.type == x.type() ? x : builder.Append(std::move(pad));
  return Slice(padded, starts, sizes, Axes(x.rank(), 1));
}

Value Gather(Value x, const Shape& shape, const Axes& axes, const std::vector<Value>& indices) {
  prim::Instruction gather{
      .op = Op::kGather, .type = {x.dtype(), shape}, .operands = {x.id()}, .axes = axes};
  if (!AddIndices(gather, x, shape, indices)) {
    return Invalid(x.builder(), gather.type,
                   absl::StrCat("cannot gather ", ToString(shape), " from ", TypeOf(x)));
  }
  return x.builder().Append(std::move(gather));
}

Value Scatter(Value x, Value updates, const Axes& axes, const std::vector<Value>& indices,
              prim::Reducer reducer, bool is_cleared_cache) {
  const DType dtype = x.dtype();
  const bool replaces = reducer == prim::Reducer::kReplace;
  if (!replaces && IsHalf(dtype) && updates.dtype() == dtype) {
    return Convert(Scatter(build::Widen(x), build::Widen(updates), axes, indices, reducer), dtype);
  }
  prim::Instruction scatter{.op = Op::kScatter,
                            .type = x.type(),
                            .operands = {x.id(), updates.id()},
                            .number = is_cleared_cache ? 1 : 0,
                            .reducer = build::ReducerFor(reducer, dtype),
                            .axes = axes};
  // An empty result would be folded away, and the check of its indices with it.
  const bool has_room =
      Product(x.shape()) != 0 || x.builder().env().ExpectEqual(Product(updates.shape()), 0);
  if (!has_room || updates.dtype() != dtype || !(replaces || build::IsNumericOrBool(dtype)) ||
      !AddIndices(scatter, x, updates.shape(), indices)) {
    return Invalid(x.builder(), x.type(),
                   absl::StrCat("cannot scatter ", TypeOf(updates), " into ", TypeOf(x)));
  }
  return Product(updates.shape()) == 0 ? x : x.builder().Append(std::move(scatter));
}

Value Take(Value x, int64_t axis, Value index) {
  if (!build::AreDistinctAxes({axis}, x.rank())) return build::NoSuchAxis(x, axis);
  Shape shape = x.shape();
  shape.insert(shape.erase(shape.begin() + axis), index.shape().begin(), index.shape().end());

  const std::optional<Tensor> known = x.builder().PeekConstant(index);
  if (known && IsInteger(index.dtype()) && Product(index.shape()) == 1) {
    const int64_t position = known->IntAt(0);
    if (position >= 0 && ProvablyAtMost(position, x.dim(axis) - 1)) {
      return Reshape(SliceAxis(x, axis, position, 1), shape);
    }
  }
  Axes axes = build::AxisRange(x.rank());
  for (int64_t later = axis + 1; later < x.rank(); ++later) axes[later] += index.rank() - 1;
  axes[axis] = -1;
  if (IsInteger(index.dtype())) index = Convert(index, DType::kI64);
  return Gather(x, shape, axes,
                {BroadcastInDim(index, shape, build::AxisRange(index.rank(), axis))});
}

}  // namespace clusterjit
