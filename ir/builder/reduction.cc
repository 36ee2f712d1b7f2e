// Reductions, windows and contractions.

#include <algorithm>
#include <map>
#include <utility>

#include "ir/builder/support.h"

namespace clusterjit {
namespace {

using build::AxesToString;
using build::Invalid;
using build::TypeOf;
using build::Widen;
using prim::Op;
using prim::Reducer;

// Appends `instruction` as a reduction of `x`, whose type it gets.
Value AppendReduction(prim::Instruction instruction, Value x, Reducer reducer) {
  const DType dtype = x.dtype();
  if (!build::IsNumericOrBool(dtype) || reducer == Reducer::kReplace) {
    return Invalid(x.builder(), {dtype, instruction.type.shape},
                   absl::StrCat("cannot take the ", prim::ReducerName(reducer), " of ", TypeOf(x)));
  }
  x = Widen(x);
  instruction.type.dtype = x.dtype();
  instruction.operands = {x.id()};
  instruction.reducer = build::ReducerFor(reducer, dtype);
  return Convert(x.builder().Append(std::move(instruction)), dtype);
}

// Appends `instruction` as a sum of products of `lhs` and `rhs`, which decide its type.
Value AppendProduct(prim::Instruction instruction, Value lhs, Value rhs) {
  const auto is_narrow = [](Value x) { return IsInteger(x.dtype()) && ByteSize(x.dtype()) <= 2; };
  const bool widens = is_narrow(lhs) && is_narrow(rhs) &&
                      (lhs.dtype() != rhs.dtype() || lhs.dtype() == DType::kI16);
  const DType dtype = widens ? DType::kI32 : lhs.dtype();
  if ((lhs.dtype() != rhs.dtype() && !widens) || !build::IsNumeric(dtype)) {
    return Invalid(lhs.builder(), {dtype, instruction.type.shape},
                   absl::StrCat("cannot multiply ", TypeOf(lhs), " by ", TypeOf(rhs)));
  }
  instruction.type.dtype = IsHalf(dtype) ? DType::kF32 : dtype;
  instruction.operands = {Widen(lhs).id(), Widen(rhs).id()};
  return Convert(lhs.builder().Append(std::move(instruction)), dtype);
}

// Keeps positions in a padded input far from overflow.
constexpr int64_t kMaxWindowStep = int64_t{1} << 30;

bool AreSteps(const Axes& steps, int64_t count) {
  return std::ssize(steps) == count &&
         std::ranges::all_of(steps, [](int64_t n) { return n >= 1 && n <= kMaxWindowStep; });
}

bool WindowFits(Value x, const Window& window) {
  const int64_t spatial = x.rank() - 2;
  ShapeEnv& env = x.builder().env();
  return AreSteps(window.strides, spatial) && AreSteps(window.dilations, spatial) &&
         std::ssize(window.output) == spatial && std::ssize(window.padding_before) == spatial &&
         std::ranges::all_of(window.padding_before, [&](const Dim& padding) {
           return env.Example(padding).value_or(0) <= kMaxWindowStep &&
                  build::ExpectAtMost(env, 0, padding);
         });
}

prim::Instruction WindowInstruction(Op op, Value x, const Dim& channels, const Window& window) {
  prim::Instruction instruction{.op = op,
                                .type = {x.dtype(), {x.dim(0), channels}},
                                .strides = window.strides,
                                .dilations = window.dilations,
                                .dims = window.padding_before};
  Shape& shape = instruction.type.shape;
  shape.insert(shape.end(), window.output.begin(), window.output.end());
  return instruction;
}

Value RefuseWindow(Value x, const prim::Type& type, const Window& window) {
  return Invalid(x.builder(), type,
                 absl::StrCat("a window with strides ", AxesToString(window.strides),
                              ", dilations ", AxesToString(window.dilations), " and padding ",
                              ToString(window.padding_before), " does not suit ", TypeOf(x)));
}

// Where a label of a contraction is found.
struct Label {
  int64_t number = -1;
  int64_t lhs_axis = -1;
  int64_t rhs_axis = -1;
};

// Drops the axes of `x`, of extent 1, whose number is -1.
Value DropUnnumbered(Value x, Axes& numbers) {
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (numbers[axis] >= 0) shape.push_back(x.dim(axis));
  }
  std::erase(numbers, -1);
  return Reshape(x, shape);
}

}  // namespace

Value Reduce(Value x, Reducer reducer, const Axes& axes, bool keep_dims) {
  if (!build::AreDistinctAxes(axes, x.rank())) {
    return Invalid(x.builder(), x.type(),
                   absl::StrCat("cannot reduce axes ", AxesToString(axes), " of ", TypeOf(x)));
  }
  if (axes.empty()) return x;
  prim::Instruction reduce{.op = Op::kReduce};
  Shape kept = x.shape();
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::find(axes, axis) == axes.end()) {
      reduce.type.shape.push_back(kept[axis]);
    } else {
      reduce.axes.push_back(axis);
      kept[axis] = 1;
    }
  }
  const Value result = AppendReduction(std::move(reduce), x, reducer);
  return keep_dims ? Reshape(result, kept) : result;
}

Value Scan(Value x, Reducer reducer, int64_t axis) {
  if (!build::AreDistinctAxes({axis}, x.rank())) return build::NoSuchAxis(x, axis);
  return AppendReduction({.op = Op::kScan, .type = x.type(), .axes = {axis}}, x, reducer);
}

Value ArgSort(Value x, bool descending) {
  const prim::Type type{DType::kI64, x.shape()};
  if (x.rank() == 0 || !build::IsNumericOrBool(x.dtype())) {
    return Invalid(x.builder(), type, absl::StrCat("cannot sort ", TypeOf(x)));
  }
  return x.builder().Append({.op = Op::kArgSort,
                             .type = type,
                             .operands = {Widen(x).id()},
                             .number = descending ? 1 : 0});
}

Value ReduceWindow(Value x, Reducer reducer, const Window& window) {
  prim::Instruction pool = WindowInstruction(Op::kReduceWindow, x, x.dim(1), window);
  if (!WindowFits(x, window) || !AreSteps(window.size, x.rank() - 2)) {
    return RefuseWindow(x, pool.type, window);
  }
  pool.window = window.size;
  return AppendReduction(std::move(pool), x, reducer);
}

Value Convolve(Value x, Value filter, const Window& window, int64_t groups) {
  ShapeEnv& env = x.builder().env();
  prim::Instruction convolution = WindowInstruction(Op::kConvolution, x, filter.dim(0), window);
  convolution.number = groups;
  if (!WindowFits(x, window)) return RefuseWindow(x, convolution.type, window);
  if (filter.rank() != x.rank() || !AreSteps({groups}, 1) ||
      !env.ExpectEqual(x.dim(1), filter.dim(1) * groups) ||
      !env.ExpectEqual(Mod(filter.dim(0), groups), 0)) {
    return Invalid(x.builder(), convolution.type,
                   absl::StrCat("cannot convolve ", TypeOf(x), " with ", TypeOf(filter), " in ",
                                groups, groups == 1 ? " group" : " groups"));
  }
  return AppendProduct(std::move(convolution), x, filter);
}

Value Contract(Value lhs, const Axes& lhs_labels, Value rhs, const Axes& rhs_labels,
               const Axes& result) {
  Builder& builder = lhs.builder();
  const int64_t rank = std::ssize(result);
  prim::Instruction contraction{.op = Op::kContraction,
                                .type = {lhs.dtype(), Shape(rank, 1)},
                                .axes = Axes(lhs.rank(), -1),
                                .rhs_axes = Axes(rhs.rank(), -1)};
  const auto refuse = [&](std::string_view cause) {
    return Invalid(builder, contraction.type,
                   absl::StrCat("cannot multiply ", TypeOf(lhs), " by ", TypeOf(rhs), ": ", cause));
  };

  std::map<int64_t, Label> labels;
  const auto place = [&](const Axes& names, int64_t Label::* position) {
    for (int64_t i = 0; i < std::ssize(names); ++i) {
      if (std::exchange(labels[names[i]].*position, i) >= 0) return false;
    }
    return true;
  };
  if (std::ssize(lhs_labels) != lhs.rank() || std::ssize(rhs_labels) != rhs.rank() ||
      !place(result, &Label::number) || !place(lhs_labels, &Label::lhs_axis) ||
      !place(rhs_labels, &Label::rhs_axis)) {
    return refuse("each axis needs a label of its own");
  }
  int64_t next_number = rank;
  for (int64_t name : lhs_labels) {
    if (labels[name].number < 0) labels[name].number = next_number++;
  }

  for (const auto& [name, label] : labels) {
    const bool in_lhs = label.lhs_axis >= 0, in_rhs = label.rhs_axis >= 0;
    const bool summed = label.number < 0 || label.number >= rank;
    if (summed ? !(in_lhs && in_rhs) : !(in_lhs || in_rhs)) return refuse("a label is unmatched");
    const Dim a = in_lhs ? lhs.dim(label.lhs_axis) : 1;
    const Dim b = in_rhs ? rhs.dim(label.rhs_axis) : 1;
    build::Stretch stretch;
    if (summed) {
      if (!builder.env().ExpectEqual(a, b)) return refuse("the summed extents differ");
    } else if (auto both = build::BroadcastExtents(builder.env(), a, b)) {
      stretch = *std::move(both);
      contraction.type.shape[label.number] = stretch.extent;
    } else {
      return refuse("the batch extents do not broadcast");
    }
    if (in_lhs && !stretch.first) contraction.axes[label.lhs_axis] = label.number;
    if (in_rhs && !stretch.second) contraction.rhs_axes[label.rhs_axis] = label.number;
  }
  lhs = DropUnnumbered(lhs, contraction.axes);
  rhs = DropUnnumbered(rhs, contraction.rhs_axes);
  return AppendProduct(std::move(contraction), lhs, rhs);
}

Value MatMul(Value a, Value b) {
  if (a.rank() == 0 || b.rank() == 0) {
    return Invalid(
        a.builder(), a.type(),
        absl::StrCat("a matrix product takes no scalar: ", TypeOf(a), " by ", TypeOf(b)));
  }
  const int64_t batch = std::max({a.rank(), b.rank(), 2}) - 2;
  const int64_t row = batch, column = batch + 1, depth = batch + 2;
  const auto batch_labels = [&](Value x) {
    const int64_t count = std::max(x.rank(), 2) - 2;
    return build::AxisRange(count, batch - count);
  };
  Axes lhs = batch_labels(a), rhs = batch_labels(b), result = build::AxisRange(batch);
  if (a.rank() > 1) {
    lhs.push_back(row);
    result.push_back(row);
  }
  lhs.push_back(depth);
  rhs.push_back(depth);
  if (b.rank() > 1) {
    rhs.push_back(column);
    result.push_back(column);
  }
  return Contract(a, lhs, b, rhs, result);
}

}  // namespace clusterjit
