// Writes the primitives that move data.

#include <algorithm>
#include <numeric>

#include "passes/rewrite/operands.h"
#include "passes/rewrite/prim_writer.h"

namespace clusterjit::rewrite {
namespace {

Ints AxesOfOne(const Shape& shape) {
  Ints axes;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] == 1) axes.push_back(axis);
  }
  return axes;
}

Shape WithoutOnes(Shape shape) {
  std::erase(shape, Dim(1));
  return shape;
}

// A constant target for Reshape that is right for all extents, 0 included.
std::optional<Ints> TargetForAllExtents(const Shape& from, const Shape& to) {
  Ints target;
  for (size_t i = 0; i < to.size(); ++i) {
    const bool is_fixed = to[i].is_constant() && to[i].constant() > 0;
    target.push_back(is_fixed ? to[i].constant() : i < from.size() && from[i] == to[i] ? 0 : -1);
  }
  const int64_t inferred = std::ranges::count(target, -1);
  const bool is_sure = inferred == 0 || (inferred == 1 && std::ranges::count(target, 0) == 0);
  return is_sure ? std::optional(target) : std::nullopt;
}

}  // namespace

Ref PrimWriter::Reshape(Ref x, const Shape& from, const Shape& to) {
  if (from == to) return x;
  if (WithoutOnes(from) == WithoutOnes(to)) {
    const Ints dropped = AxesOfOne(from), added = AxesOfOne(to);
    if (!dropped.empty()) x = w_.AddWithAxes("Squeeze", x, dropped, kFirstOpsetWithAxesInputs);
    return added.empty() ? x : w_.AddWithAxes("Unsqueeze", x, added, kFirstOpsetWithAxesInputs);
  }
  const std::optional<Ints> target = TargetForAllExtents(from, to);
  return target ? w_.Add("Reshape", {x, w_.Vector(*target)}) : w_.Reshape(x, ExtentVector(to));
}

Ref PrimWriter::Transpose(Ref x, const Ints& permutation) {
  if (std::ranges::is_sorted(permutation)) return x;
  return w_.Add("Transpose", {x}, {{"perm", permutation}});
}

PrimWriter::Compact PrimWriter::Align(Ref x, const Shape& from, const Ints& axes, int rank) {
  const int64_t first = axes.empty() ? rank : axes[0];
  Shape shape(rank - first, 1);
  for (size_t i = 0; i < axes.size(); ++i) shape[axes[i] - first] = from[i];
  return {Reshape(x, from, shape), shape};
}

Ref PrimWriter::Expand(const Compact& x, const Shape& shape) {
  Shape have = x.shape;
  have.insert(have.begin(), shape.size() - have.size(), 1);
  Shape repeats(shape.size(), 1);
  for (size_t i = 0; i < shape.size(); ++i) {
    if (have[i] == 1) repeats[i] = shape[i];
  }
  if (WithoutOnes(repeats).empty()) return Reshape(x.value, x.shape, have);
  return w_.Add("Expand", {x.value, ExtentVector(repeats)});
}

Ref PrimWriter::Arrange(Ref x, const Ints& axes, const Shape& shape) {
  Ints sorted = axes, permutation;
  std::ranges::sort(sorted);
  Shape extents;
  for (const int64_t axis : sorted) {
    permutation.push_back(std::ranges::find(axes, axis) - axes.begin());
    extents.push_back(shape[axis]);
  }
  return Expand(Align(Transpose(x, permutation), extents, sorted, std::ssize(shape)), shape);
}

Ref PrimWriter::Slice(Ref x, const Shape& from, const Shape& starts, const Shape& sizes,
                      const Ints& strides) {
  // ONNX counts a negative end from the back, so a reversal is a step of its own.
  Shape lows, ends;
  Ints axes, steps, reversed;
  for (int64_t axis = 0; axis < std::ssize(from); ++axis) {
    const int64_t step = std::abs(strides[axis]);
    const Dim low = strides[axis] > 0 ? starts[axis] : starts[axis] - (sizes[axis] - 1) * step;
    const Dim end = low + sizes[axis] * step;
    if (strides[axis] < 0) reversed.push_back(axis);
    if (low == 0 && end == from[axis] && step == 1) continue;
    axes.push_back(axis);
    lows.push_back(low);
    ends.push_back(end == from[axis] && ProvablyAtMost(0, low) ? Dim(INT64_MAX) : end);
    steps.push_back(step);
  }
  if (!axes.empty()) {
    x = w_.Add("Slice",
               {x, ExtentVector(lows), ExtentVector(ends), w_.Vector(axes), w_.Vector(steps)});
  }
  if (reversed.empty()) return x;
  const Ref back = w_.Vector(Ints(reversed.size(), -1));
  return w_.Add("Slice",
                {x, back, w_.Vector(Ints(reversed.size(), -INT64_MAX)), w_.Vector(reversed), back});
}

Ref PrimWriter::Pad(Ref x, Ref fill, const Shape& before, const Shape& after) {
  Shape amounts = before;
  amounts.insert(amounts.end(), after.begin(), after.end());
  if (amounts == Shape(amounts.size(), 0)) return x;
  const DType working = WorkingType(x.dtype);
  return w_.Cast(
      w_.Add("Pad", {w_.Cast(x, working), ExtentVector(amounts), w_.Cast(fill, working)}), x.dtype);
}

PrimWriter::Compact PrimWriter::FlatIndex(const Instruction& in, const Shape& shape,
                                          const Ints& addressed) {
  const Shape& extents = ShapeOf(in.operands[0]);
  auto next = in.operands.end() - std::ranges::count(in.axes, -1);
  std::optional<Compact> flat;
  for (const int64_t axis : addressed) {
    Compact index;
    if (const int64_t source = in.axes[axis]; source >= 0) {
      index = Align(Iota(shape[source]), {shape[source]}, {source}, std::ssize(shape));
    } else {
      Id origin = *next++;
      index = GetCompact(origin);
      while (prim::IsView(program_[origin].op)) origin = program_[origin].operands[0];
      if (program_[origin].op != prim::Op::kCheckIndex) {
        index.value = Extreme(false, Extreme(true, index.value, ExtentScalar(0)),
                              ExtentScalar(extents[axis] - 1));
      }
    }
    if (flat) {
      const Ref rows = w_.Add("Mul", {flat->value, ExtentScalar(extents[axis])});
      index = {w_.Add("Add", {rows, index.value}), JoinShapes(flat->shape, index.shape)};
    }
    flat = index;
  }
  return flat ? *flat : Compact{ExtentScalar(0)};
}

// The axes that the indices do not vary along are taken whole. The others become one.
Ref PrimWriter::Gather(const Instruction& in) {
  const Shape& shape = in.type.shape;
  const Shape& from = ShapeOf(in.operands[0]);
  Ints readers(shape.size());
  for (size_t i = 1; i < in.operands.size(); ++i) {
    const Instruction& index = program_[in.operands[i]];
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      const bool repeats =
          index.op == prim::Op::kBroadcast && std::ranges::count(index.axes, axis) == 0;
      readers[axis] += repeats || shape[axis] == 1 ? 0 : 1;
    }
  }
  for (const int64_t axis : in.axes) {
    if (axis >= 0) ++readers[axis];
  }
  Ints addressed, order, result_axes;
  Shape merged;
  int64_t position = 0;
  for (int64_t axis = 0; axis < std::ssize(from); ++axis) {
    const int64_t target = in.axes[axis];
    if (target < 0 || readers[target] > 1 || shape[target] != from[axis]) {
      if (addressed.empty()) position = std::ssize(order);
      addressed.push_back(axis);
      continue;
    }
    order.push_back(axis);
    result_axes.push_back(target);
    merged.push_back(from[axis]);
  }
  Dim count = 1;
  for (const int64_t axis : addressed) count *= from[axis];
  merged.insert(merged.begin() + position, count);
  order.insert(order.begin() + position, addressed.begin(), addressed.end());
  Shape ordered;
  for (const int64_t axis : order) ordered.push_back(from[axis]);
  const Ref x = Reshape(Transpose(Get(in.operands[0]), order), ordered, merged);

  const Compact index = FlatIndex(in, shape, addressed);
  Ints varying;
  for (int64_t i = 0; i < std::ssize(index.shape); ++i) {
    if (index.shape[i] != 1) varying.push_back(std::ssize(shape) - std::ssize(index.shape) + i);
  }
  result_axes.insert(result_axes.begin() + position, varying.begin(), varying.end());
  const Ref positions = Reshape(index.value, index.shape, WithoutOnes(index.shape));
  return Arrange(w_.Add("Gather", {x, positions}, {{"axis", position}}), result_axes, shape);
}

Ref PrimWriter::Scatter(const Instruction& in) {
  Attributes attributes;
  DType dtype = HeldType(in.type.dtype);
  if (in.reducer != prim::Reducer::kReplace) {
    const bool is_extreme = in.reducer == prim::Reducer::kMax || in.reducer == prim::Reducer::kMin;
    if (is_extreme && w_.opset() < 18) w_.Fail("it needs ScatterElements of opset 18", {});
    attributes["reduction"] = std::string(in.reducer == prim::Reducer::kSum       ? "add"
                                          : in.reducer == prim::Reducer::kProduct ? "mul"
                                          : in.reducer == prim::Reducer::kMax     ? "max"
                                                                                  : "min");
    dtype = WorkingType(dtype);
  }
  const auto flatten = [&](Ref x, const Shape& shape) {
    return Reshape(x, shape, {Product(shape)});
  };
  const Shape& shape = in.type.shape;
  const Shape& updates = ShapeOf(in.operands[1]);
  Ints all(shape.size());
  std::iota(all.begin(), all.end(), 0);
  const Ref flat = w_.Add("ScatterElements",
                          {flatten(w_.Cast(Get(in.operands[0]), dtype), shape),
                           flatten(Expand(FlatIndex(in, updates, all), updates), updates),
                           flatten(w_.Cast(Get(in.operands[1]), dtype), updates)},
                          attributes);
  return w_.Cast(Reshape(flat, {Product(shape)}, shape), HeldType(in.type.dtype));
}

}  // namespace clusterjit::rewrite
