// Broadcasts, reshapes, transposes and slices. A broadcast is kept in one form, whose operand has
// no axis of constant extent 1 and is not itself a broadcast.

#include <algorithm>
#include <utility>

#include "ir/builder/support.h"

namespace clusterjit {
namespace {

using build::AxesToString;
using build::Invalid;
using build::OperandOf;
using build::Producer;
using build::TypeOf;
using prim::Op;

// The axes whose extent is not the constant 1.
Axes LongAxes(const Shape& shape) {
  Axes axes;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] != 1) axes.push_back(axis);
  }
  return axes;
}

template <typename T>
std::vector<T> Pick(const std::vector<T>& values, const Axes& positions) {
  std::vector<T> picked;
  for (int64_t position : positions) picked.push_back(values[position]);
  return picked;
}

// Rearranging a broadcast scalar only changes its shape.
bool IsSplat(Value x) { return Producer(x).op == Op::kBroadcast && Producer(x).axes.empty(); }
Value Resplat(Value x, const Shape& shape) { return BroadcastInDim(OperandOf(x, 0), shape, {}); }

// Reshape, for a shape that is known to be as large.
Value ReshapeUnchecked(Value x, const Shape& shape) {
  if (x.shape() == shape) return x;
  if (Producer(x).op == Op::kReshape) return ReshapeUnchecked(OperandOf(x, 0), shape);
  if (IsSplat(x)) return Resplat(x, shape);
  if (Producer(x).op == Op::kBroadcast) {
    const Axes before = LongAxes(x.shape()), after = LongAxes(shape);
    if (Pick(x.shape(), before) == Pick(shape, after)) {
      Axes axes = Producer(x).axes;
      for (int64_t& axis : axes) axis = after[std::ranges::find(before, axis) - before.begin()];
      return BroadcastInDim(OperandOf(x, 0), shape, axes);
    }
  }
  Builder& builder = x.builder();
  if (Producer(x).op == Op::kConstant && IsStatic(shape) &&
      CountElements(Evaluate(shape)).value_or(-1) == Producer(x).literal.size()) {
    return builder.Constant(Producer(x).literal.Reshaped(Evaluate(shape)));
  }
  return builder.Append({.op = Op::kReshape, .type = {x.dtype(), shape}, .operands = {x.id()}});
}

bool SliceFits(ShapeEnv& env, const Dim& extent, const Dim& start, const Dim& size,
               int64_t stride) {
  const Dim last = start + (size - 1) * stride;
  const Dim& low = stride > 0 ? start : last;
  const Dim& high = stride > 0 ? last : start;
  return (build::ExpectAtMost(env, 0, low) && build::ExpectAtMost(env, high + 1, extent)) ||
         env.Equal(size, 0);
}

// The same slice of one part of the concatenation `x`, if it provably lies within one.
Value SliceOfPart(Value x, Shape starts, const Shape& sizes, const Axes& strides) {
  const int64_t axis = Producer(x).axes[0];
  if (strides[axis] != 1) return {};
  for (size_t i = 0; i < Producer(x).operands.size() && ProvablyAtMost(0, starts[axis]); ++i) {
    const Value part = OperandOf(x, i);
    if (ProvablyAtMost(starts[axis] + sizes[axis], part.dim(axis))) {
      // One level only, since chains of concatenations may be long.
      return Producer(part).op == Op::kConcat ? Value() : Slice(part, starts, sizes, strides);
    }
    starts[axis] = starts[axis] - part.dim(axis);
  }
  return {};
}

}  // namespace

Shape BroadcastShapes(Builder& builder, const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  for (size_t i = 1; i <= std::min(a.size(), b.size()); ++i) {
    if (auto stretch = build::BroadcastExtents(builder.env(), a[a.size() - i], b[b.size() - i])) {
      result[result.size() - i] = std::move(stretch->extent);
    } else {
      builder.Fail(absl::StrCat("shapes ", ToString(a), " and ", ToString(b), " do not broadcast"));
    }
  }
  return result;
}

Value BroadcastTo(Value x, const Shape& shape) {
  return BroadcastInDim(x, shape, build::AxisRange(x.rank(), std::ssize(shape) - x.rank()));
}

Value BroadcastInDim(Value x, const Shape& shape, const Axes& axes) {
  Builder& builder = x.builder();
  const auto refuse = [&] {
    return Invalid(builder, {x.dtype(), shape},
                   absl::StrCat("cannot broadcast ", TypeOf(x), " to ", ToString(shape)));
  };
  if (std::ssize(axes) != x.rank() || !std::ranges::is_sorted(axes) ||
      !build::AreDistinctAxes(axes, std::ssize(shape))) {
    return refuse();
  }
  Axes kept;  // Of x: the axes that do not repeat.
  for (int64_t axis : LongAxes(x.shape())) {
    const Dim& target = shape[axes[axis]];
    if (builder.env().ExpectEqual(x.shape()[axis], target)) {
      if (target != 1) kept.push_back(axis);
    } else if (!builder.env().Equal(x.shape()[axis], 1)) {
      return refuse();
    }
  }
  Axes targets = Pick(axes, kept);
  if (targets == LongAxes(shape)) {
    return x.rank() == std::ssize(shape) ? x : ReshapeUnchecked(x, shape);
  }
  x = ReshapeUnchecked(x, Pick(x.shape(), kept));
  if (Producer(x).op == Op::kBroadcast) {
    targets = Pick(targets, Producer(x).axes);
    x = OperandOf(x, 0);
  }
  return builder.Append(
      {.op = Op::kBroadcast, .type = {x.dtype(), shape}, .operands = {x.id()}, .axes = targets});
}

Value Reshape(Value x, const Shape& shape) {
  if (x.shape() == shape) return x;
  if (!x.builder().env().ExpectEqual(Product(x.shape()), Product(shape))) {
    return Invalid(x.builder(), {x.dtype(), shape},
                   absl::StrCat("cannot reshape ", TypeOf(x), " to ", ToString(shape)));
  }
  return ReshapeUnchecked(x, shape);
}

Value Transpose(Value x, const Axes& permutation) {
  if (std::ssize(permutation) != x.rank() || !build::AreDistinctAxes(permutation, x.rank())) {
    return Invalid(
        x.builder(), x.type(),
        absl::StrCat(AxesToString(permutation), " does not permute the axes of ", TypeOf(x)));
  }
  const Shape shape = Pick(x.shape(), permutation);
  if (std::ranges::is_sorted(Pick(permutation, LongAxes(shape)))) return ReshapeUnchecked(x, shape);
  const prim::Instruction& producer = Producer(x);
  if (producer.op == Op::kTranspose) {
    return Transpose(OperandOf(x, 0), Pick(producer.axes, permutation));
  }
  if (producer.op == Op::kBroadcast) {
    Axes inner, targets;
    for (int64_t axis = 0; axis < x.rank(); ++axis) {
      const auto source = std::ranges::find(producer.axes, permutation[axis]);
      if (source == producer.axes.end()) continue;
      inner.push_back(source - producer.axes.begin());
      targets.push_back(axis);
    }
    return BroadcastInDim(Transpose(OperandOf(x, 0), inner), shape, targets);
  }
  return x.builder().Append({.op = Op::kTranspose,
                             .type = {x.dtype(), shape},
                             .operands = {x.id()},
                             .axes = permutation});
}

Value Slice(Value x, const Shape& starts, const Shape& sizes, const Axes& strides) {
  Builder& builder = x.builder();
  bool fits = std::ssize(starts) == x.rank() && std::ssize(sizes) == x.rank() &&
              std::ssize(strides) == x.rank();
  bool whole = true;
  prim::Instruction slice{.op = Op::kSlice, .type = {x.dtype(), sizes}, .dims = starts};
  for (int axis = 0; fits && axis < x.rank(); ++axis) {
    const int64_t stride = sizes[axis] == 0 || sizes[axis] == 1 ? 1 : strides[axis];
    slice.strides.push_back(stride);
    fits = stride != 0 && SliceFits(builder.env(), x.dim(axis), starts[axis], sizes[axis], stride);
    whole = whole && starts[axis] == 0 && sizes[axis] == x.dim(axis) && stride == 1;
  }
  if (!fits) {
    return Invalid(builder, slice.type,
                   absl::StrCat("a slice of ", ToString(sizes), " from ", ToString(starts), " by ",
                                AxesToString(strides), " does not fit in ", TypeOf(x)));
  }
  if (whole) return x;
  if (IsSplat(x)) return Resplat(x, sizes);
  const prim::Instruction& producer = Producer(x);
  if (producer.op == Op::kConcat) {
    if (const Value part = SliceOfPart(x, starts, sizes, slice.strides)) return part;
  }
  if (producer.op == Op::kSlice) {
    for (int axis = 0; axis < x.rank(); ++axis) {
      slice.dims[axis] = producer.dims[axis] + starts[axis] * producer.strides[axis];
      slice.strides[axis] = (Dim(slice.strides[axis]) * producer.strides[axis]).constant();
    }
    x = OperandOf(x, 0);
  }
  slice.operands = {x.id()};
  return builder.Append(std::move(slice));
}

Value SliceAxis(Value x, int64_t axis, const Dim& start, const Dim& size, int64_t stride) {
  if (!build::AreDistinctAxes({axis}, x.rank())) return build::NoSuchAxis(x, axis);
  Shape starts(x.rank(), 0), sizes = x.shape();
  Axes strides(x.rank(), 1);
  starts[axis] = start;
  sizes[axis] = size;
  strides[axis] = stride;
  return Slice(x, starts, sizes, strides);
}

}  // namespace clusterjit
