#include "frontend/ops/families.h"
#include "frontend/ops/op_context.h"
#include "frontend/ops/shared/numeric.h"
#include "frontend/ops/shared/window.h"

namespace clusterjit {
namespace {

using prim::Op;
using prim::Reducer;

// How many elements each window averages.
Value WindowCounts(Value x, const PlacedWindow& window, bool counts_padding) {
  Window counting = static_cast<const Window&>(window);
  Shape counted = {1, 1};
  bool all_inside = true;
  for (int i = 0; i < window.size.size(); ++i) {
    Dim extent = x.dim(2 + i);
    if (counts_padding) {
      extent += window.padding_before[i] + window.padding_after[i];
      counting.padding_before[i] = 0;
    }
    const Dim end =
        (window.output[i] - 1) * window.strides[i] + (window.size[i] - 1) * window.dilations[i] + 1;
    all_inside = all_inside && counting.padding_before[i] == 0 && ProvablyAtMost(end, extent);
    counted.push_back(extent);
  }
  if (all_inside) return DimLike(x, Product(ToShape(window.size)));
  return ReduceWindow(Filled(x.builder(), x.dtype(), counted, 1), Reducer::kSum, counting);
}

absl::Status LowerAveragePool(OpContext& c) {
  const Value x = c.input(0);
  ABSL_RETURN_IF_ERROR(RequireFloat(x, "X"));
  ABSL_ASSIGN_OR_RETURN(const PlacedWindow window, PlaceWindow(c, x));
  const bool counts_padding = c.Int("count_include_pad", 0) != 0;
  // Before opset 19, ONNX Runtime counts all of a window that is larger than the padded input.
  const Value counts = counts_padding && c.opset() < 19 && c.Int("ceil_mode", 0) == 0
                           ? DimLike(x, Product(ToShape(window.size)))
                           : WindowCounts(x, window, counts_padding);
  return c.Return(ReduceWindow(x, Reducer::kSum, window) / Maximum(counts, 1));
}

// The position of each element of a tensor in row-major order, given one index for each axis.
Value RowMajor(const std::vector<Value>& indices, const Shape& shape) {
  Value position = indices[0];
  for (int i = 1; i < indices.size(); ++i) {
    position = position * position.builder().DimValue(shape[i]) + indices[i];
  }
  return position;
}

// The row-major position in `x` of each window's first element that equals its maximum.
Value MaximumPositions(Value x, Value maxima, const Window& window) {
  Builder& builder = x.builder();
  const int rank = x.rank();
  const Shape taps = Joined(maxima.shape(), ToShape(window.size));
  std::vector<Value> indices;
  Value found = builder.Scalar(DType::kBool, 1);
  for (int i = 0; i < rank - 2; ++i) {
    const Value index = builder.Iota(taps, 2 + i) * builder.DimValue(window.strides[i]) +
                        builder.Iota(taps, rank + i) * builder.DimValue(window.dilations[i]) -
                        builder.DimValue(window.padding_before[i]);
    found = And(found, And(Ge(index, 0), Lt(index, builder.DimValue(x.dim(2 + i)))));
    indices.push_back(index);
  }
  const Value elements = Gather(x, taps, Joined({0, 1}, Axes(rank - 2, -1)), indices);
  found = And(found, Or(Eq(elements, AlignAt(maxima, 0, 2 * rank - 2)), Ne(elements, elements)));
  const Value positions =
      RowMajor(Joined({builder.Iota(taps, 0), builder.Iota(taps, 1)}, indices), x.shape());
  return Reduce(Select(found, positions, builder.DimValue(Product(x.shape()))), Reducer::kMin,
                AxisRange(rank, 2 * rank - 2), false);
}

// Renumbers row-major positions so that the first spatial axis varies fastest.
Value ToColumnMajor(Value positions, const Shape& shape) {
  Builder& builder = positions.builder();
  std::vector<Value> indices;
  Shape extents = {1};
  for (size_t axis = shape.size() - 1; axis >= 2; --axis) {
    indices.push_back(Binary(Op::kRem, positions, builder.DimValue(shape[axis])));
    extents.push_back(shape[axis]);
    positions = positions / builder.DimValue(shape[axis]);
  }
  return RowMajor(Joined({positions}, indices), extents);
}

absl::Status LowerMaxPool(OpContext& c) {
  const Value x = c.input(0);
  ABSL_ASSIGN_OR_RETURN(const PlacedWindow window, PlaceWindow(c, x));
  const int64_t order = c.Int("storage_order", 0);
  CLUSTERJIT_REQUIRE(order == 0 || order == 1, "storage_order must be 0 or 1, not ", order);
  const Value y = ReduceWindow(x, Reducer::kMax, window);
  if (c.wants_output(1)) {
    const Value positions = MaximumPositions(x, y, window);
    c.SetOutput(1, order == 0 ? positions : ToColumnMajor(positions, x.shape()));
  }
  return c.Return(y);
}

// The p-norm, in which `sum` does the adding.
absl::StatusOr<Value> Norm(const OpContext& c, const std::function<Value(Value)>& sum) {
  const Value x = c.input(0);
  ABSL_RETURN_IF_ERROR(RequireFloat(x, "X"));
  const double p = c.opset() < 2 ? c.Float("p", 2) : static_cast<double>(c.Int("p", 2));
  CLUSTERJIT_REQUIRE(p > 0, "p must be positive, not ", p);
  if (p == 1) return sum(Abs(x));
  if (p == 2) return Sqrt(sum(x * x));
  return Binary(Op::kPow, sum(Binary(Op::kPow, Abs(x), p)), 1 / p);
}

absl::Status LowerLpPool(OpContext& c) {
  ABSL_ASSIGN_OR_RETURN(const PlacedWindow window, PlaceWindow(c, c.input(0)));
  ABSL_ASSIGN_OR_RETURN(const Value y,
                        Norm(c, [&](Value x) { return ReduceWindow(x, Reducer::kSum, window); }));
  return c.Return(y);
}

OpDefinition GlobalPool(const char* name,
                        absl::StatusOr<Value> (*pool)(const OpContext&, const Axes&)) {
  return {.name = name,
          .lower = [pool](OpContext& c) -> absl::Status {
            ABSL_RETURN_IF_ERROR(RequireMinRank(c.input(0), 2, "X"));
            ABSL_ASSIGN_OR_RETURN(const Value y, pool(c, AxisRange(2, c.input(0).rank())));
            return c.Return(y);
          },
          .flops = PerInputElement(1)};
}

// The indices count within `output_shape`, or else the shape that the attributes imply.
absl::Status LowerMaxUnpool(OpContext& c) {
  const Value x = c.input(0);
  ABSL_ASSIGN_OR_RETURN(const WindowAttributes window, ReadWindow(c, x));
  ABSL_RETURN_IF_ERROR(RequireShape(c.input(1), x.shape(), "I"));
  Shape shape = DimRange(x, 0, 2);
  if (c.input(2)) {
    ABSL_RETURN_IF_ERROR(RequireShape(c.input(2), {x.rank()}, "output_shape"));
    ABSL_ASSIGN_OR_RETURN(shape, ReadDims(c.input(2), "output_shape"));
    ABSL_RETURN_IF_ERROR(CheckExtents(c.env(), shape));
  }
  for (int i = 0; !c.input(2) && i < window.rank(); ++i) {
    shape.push_back((x.dim(2 + i) - 1) * window.strides[i] + window.size[i] -
                    window.pads_before[i] - window.pads_after[i]);
    CLUSTERJIT_REQUIRE(c.env().AtMost(0, shape.back()), "the pads leave axis ", 2 + i,
                       " with extent ", shape.back());
  }
  const Dim size = Product(shape);
  const Value flat = Scatter(Filled(c.builder(), x.dtype(), {size}, 0), x, {-1},
                             {CheckIndex(c.input(1), size)}, Reducer::kReplace);
  return c.Return(Reshape(flat, shape));
}

Dim PoolFlops(const OpContext& c) {
  return PerOutputElement(1)(c) * Product(ToShape(c.Ints("kernel_shape")));
}

}  // namespace

void AddPoolingOps(OpTable& table) {
  table.Add({.name = "AveragePool", .lower = LowerAveragePool, .flops = PoolFlops});
  table.Add({.name = "LpPool", .lower = LowerLpPool, .flops = PoolFlops});
  table.Add({.name = "MaxPool", .lower = LowerMaxPool, .flops = PoolFlops});
  table.Add({.name = "MaxUnpool", .lower = LowerMaxUnpool, .constant_inputs = {2}});

  using Result = absl::StatusOr<Value>;
  table.Add(GlobalPool("GlobalAveragePool", [](const OpContext& c, const Axes& axes) -> Result {
    return MeanOver(c.input(0), axes);
  }));
  table.Add(GlobalPool("GlobalLpPool", [](const OpContext& c, const Axes& axes) {
    return Norm(c, [&](Value x) { return SumOver(x, axes); });
  }));
  table.Add(GlobalPool("GlobalMaxPool", [](const OpContext& c, const Axes& axes) -> Result {
    return Reduce(c.input(0), Reducer::kMax, axes, true);
  }));
}

}  // namespace clusterjit
