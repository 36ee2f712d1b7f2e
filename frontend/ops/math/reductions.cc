// Ops that work along axes: reductions, softmax, running totals and TopK.

#include <algorithm>

#include "frontend/ops/families.h"
#include "frontend/ops/op_context.h"
#include "frontend/ops/shared/numeric.h"

namespace clusterjit {
namespace {

using prim::Reducer;
// Keeps the reduced axes.
using Reduction = Value (*)(Value, const Axes&);

template <Reducer kReducer>
Value ReduceBy(Value x, const Axes& axes) {
  return Reduce(x, kReducer, axes, true);
}

Value LogSumExp(Value input, const Axes& axes) {
  const Value x = AsReal(input);
  const Value largest = Reduce(x, Reducer::kMax, axes, true);
  const Value shift = Select(Lt(Abs(largest), kInfinity), largest, 0);
  return Log(SumOver(Exp(x - shift), axes)) + shift;
}

Value DropAxes(Value x, const Axes& axes) {
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!std::ranges::binary_search(axes, axis)) shape.push_back(x.dim(axis));
  }
  return Reshape(x, shape);
}

absl::StatusOr<Axes> ReducedAxes(const OpContext& c) {
  const int rank = c.input(0).rank();
  Axes axes = c.Ints("axes");
  if (c.input(1)) {
    ABSL_ASSIGN_OR_RETURN(axes, c.builder().AsInts(c.input(1)));
  }
  // PyTorch lets a scalar be reduced along axis 0 or -1, and exports that.
  if (rank == 0 && std::ranges::all_of(axes, [](int64_t axis) { return axis == 0 || axis == -1; }))
    return Axes();
  if (axes.empty() && c.Int("noop_with_empty_axes", 0) == 0) return AxisRange(0, rank);
  for (int64_t& axis : axes) {
    ABSL_ASSIGN_OR_RETURN(axis, NormalizeAxis(axis, rank));
  }
  std::ranges::sort(axes);
  axes.erase(std::unique(axes.begin(), axes.end()), axes.end());
  return axes;
}

OpDefinition ReduceOp(const char* name, Reduction reduction) {
  return {.name = name,
          .lower = [reduction](OpContext& c) -> absl::Status {
            ABSL_ASSIGN_OR_RETURN(const Axes axes, ReducedAxes(c));
            const Value y = Convert(reduction(c.input(0), axes), c.input(0).dtype());
            return c.Return(c.Int("keepdims", 1) != 0 ? y : DropAxes(y, axes));
          },
          .flops = PerInputElement(1),
          .constant_inputs = {1}};
}

template <Reducer kReducer>
absl::Status LowerArgExtreme(OpContext& c) {
  const Value x = c.input(0);
  ABSL_ASSIGN_OR_RETURN(const int64_t axis, NormalizeAxis(c.Int("axis", 0), std::max(x.rank(), 1)));
  if (x.rank() == 0) return c.Return(c.builder().IntScalar(DType::kI64, 0));
  CLUSTERJIT_REQUIRE(c.env().Less(0, x.dim(axis)), "axis ", axis, " is empty");
  const Value y = ArgExtreme(x, kReducer, axis, c.Int("select_last_index", 0) != 0);
  return c.Return(c.Int("keepdims", 1) != 0 ? y : DropAxes(y, {axis}));
}

// `axes` are adjacent.
Value Hardmax(Value x, const Axes& axes) {
  const int64_t axis = axes.front();
  const int64_t end = axes.back() + 1;
  const Value rows =
      Reshape(x, Joined(Joined(DimRange(x, 0, axis), {Product(DimRange(x, axis, end))}),
                        DimRange(x, end, x.rank())));
  const Value first = ArgExtreme(rows, Reducer::kMax, axis, /*last=*/false);
  return Reshape(Convert(Eq(x.builder().Iota(rows.shape(), axis), first), x.dtype()), x.shape());
}

OpDefinition SoftmaxOp(const char* name, Reduction function) {
  return {.name = name,
          .lower = [function](OpContext& c) -> absl::Status {
            const Value x = c.input(0);
            // Before opset 13, all the axes from `axis` on formed one row.
            const bool flattens = c.opset() < 13;
            ABSL_ASSIGN_OR_RETURN(const int64_t axis,
                                  NormalizeAxis(c.Int("axis", flattens ? 1 : -1), x.rank()));
            return c.Return(function(x, AxisRange(axis, flattens ? x.rank() : axis + 1)));
          },
          .flops = PerOutputElement(3)};
}

template <Reducer kReducer>
absl::Status LowerCumulative(OpContext& c) {
  Value x = c.input(0);
  ABSL_ASSIGN_OR_RETURN(int64_t axis, OnlyInt(c.input(1), "axis"));
  ABSL_ASSIGN_OR_RETURN(axis, NormalizeAxis(axis, x.rank()));
  const bool reverse = c.Int("reverse", 0) != 0;
  if (reverse) x = Reverse(x, axis);
  if (c.Int("exclusive", 0) != 0) {
    const Shape none(x.rank(), 0);
    Shape before = none;
    before[axis] = 1;
    const Value identity = c.builder().Scalar(x.dtype(), kReducer == Reducer::kSum ? 0 : 1);
    x = SliceAxis(Pad(x, identity, before, none), axis, 0, x.dim(axis));
  }
  x = Scan(x, kReducer, axis);
  return c.Return(reverse ? Reverse(x, axis) : x);
}

// One shift cannot serve every prefix, so each step adds its element in the logarithmic domain.
absl::Status LowerLogCumSumExp(OpContext& c) {
  const Value input = c.input(0);
  ABSL_RETURN_IF_ERROR(RequireFloat(input, "X"));
  ABSL_ASSIGN_OR_RETURN(const int64_t axis, NormalizeAxis(c.Int("axis", 0), input.rank()));
  if (Product(input.shape()) == 0) return c.Return(input);
  const Shape others = Joined(DimRange(input, 0, axis), DimRange(input, axis + 1, input.rank()));
  const auto add_element = [&](Value step, const std::vector<Value>& states) {
    const Value x = Convert(Take(input, axis, step), DType::kF64);
    const Value gap = Select(Eq(states[0], x), 0, Abs(states[0] - x));
    const Value total = Maximum(states[0], x) + Unary(prim::Op::kLog1p, Exp(-gap));
    return LoopValues{{total}, {Convert(total, input.dtype())}};
  };
  const LoopValues loop =
      CountedLoop(c.builder(), input.dim(axis),
                  {Filled(c.builder(), DType::kF64, others, -kInfinity)}, add_element);
  Axes order = AxisRange(1, input.rank());
  order.insert(order.begin() + axis, 0);
  return c.Return(Transpose(loop.stacked[0], order));
}

absl::Status LowerTopK(OpContext& c) {
  const Value x = c.input(0);
  ABSL_ASSIGN_OR_RETURN(const int64_t axis, NormalizeAxis(c.Int("axis", -1), x.rank()));
  ABSL_ASSIGN_OR_RETURN(const Dim k, c.input(1) ? OnlyDim(c.input(1), "K") : Dim(c.Int("k", 0)));
  CLUSTERJIT_REQUIRE(c.env().AtMost(0, k) && c.env().AtMost(k, x.dim(axis)), "K is ", k,
                     ", but axis ", axis, " has extent ", x.dim(axis));
  const int last = x.rank() - 1;
  Axes swap = AxisRange(0, x.rank());
  std::swap(swap[axis], swap[last]);
  const Value order = ArgSort(Transpose(x, swap), /*descending=*/c.Int("largest", 1) != 0);
  const Value indices = Transpose(SliceAxis(order, last, 0, k), swap);
  Axes read_at = AxisRange(0, x.rank());
  read_at[axis] = -1;
  c.SetOutput(1, indices);
  return c.Return(Gather(x, indices.shape(), read_at, {indices}));
}

}  // namespace

void AddReductionOps(OpTable& table) {
  table.Add(ReduceOp("ReduceL1", [](Value x, const Axes& axes) { return SumOver(Abs(x), axes); }));
  table.Add(ReduceOp("ReduceL2", [](Value x, const Axes& axes) {
    return Sqrt(SumOver(AsReal(x) * AsReal(x), axes));
  }));
  table.Add(ReduceOp("ReduceLogSum",
                     [](Value x, const Axes& axes) { return Log(SumOver(AsReal(x), axes)); }));
  table.Add(ReduceOp("ReduceLogSumExp", LogSumExp));
  table.Add(ReduceOp("ReduceMax", ReduceBy<Reducer::kMax>));
  table.Add(ReduceOp("ReduceMean", MeanOver));
  table.Add(ReduceOp("ReduceMin", ReduceBy<Reducer::kMin>));
  table.Add(ReduceOp("ReduceProd", ReduceBy<Reducer::kProduct>));
  table.Add(ReduceOp("ReduceSum", SumOver));
  table.Add(
      ReduceOp("ReduceSumSquare", [](Value x, const Axes& axes) { return SumOver(x * x, axes); }));

  table.Add(
      {.name = "ArgMax", .lower = LowerArgExtreme<Reducer::kMax>, .flops = PerInputElement(1)});
  table.Add(
      {.name = "ArgMin", .lower = LowerArgExtreme<Reducer::kMin>, .flops = PerInputElement(1)});

  table.Add(SoftmaxOp("Hardmax", Hardmax));
  table.Add(SoftmaxOp("LogSoftmax", LogSoftmax));
  table.Add(SoftmaxOp("Softmax", Softmax));

  for (const auto& [name, lower] :
       {std::pair("CumProd", &LowerCumulative<Reducer::kProduct>),
        std::pair("CumSum", &LowerCumulative<Reducer::kSum>), std::pair("TopK", &LowerTopK)}) {
    table.Add({.name = name, .lower = lower, .flops = PerInputElement(1), .constant_inputs = {1}});
  }
  table.Add({.name = "LogCumSumExp",
             .signatures = {{29, "X:T", "Y:T", "axis:int"}},
             .lower = LowerLogCumSumExp,
             .flops = PerInputElement(3)});
}

}  // namespace clusterjit
