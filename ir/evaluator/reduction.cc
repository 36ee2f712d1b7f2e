#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "absl/status/status_macros.h"
#include "ir/evaluator/arithmetic.h"
#include "ir/evaluator/convert.h"
#include "ir/evaluator/kernels.h"

namespace clusterjit::eval {
namespace {

// Wide totals for the result of `call`, each at the reducer's identity.
absl::StatusOr<View> NewTotals(const Call& call) {
  const View identity = View::Of(prim::ReducerIdentity(call.instruction.reducer, call.dtype()));
  ABSL_ASSIGN_OR_RETURN(const View wide, Convert(identity, WideType(call.dtype())));
  return Filled(wide, call.shape);
}

template <typename T>
void AccumulateRow(prim::Reducer reducer, const T* values, Cursor totals, int64_t length) {
  VisitReducer<T>(reducer, [=](auto combine) {
    if (totals.stride == 0) {
      T total = As<T>(totals.data);
      for (int64_t i = 0; i < length; ++i) total = combine(total, values[i]);
      As<T>(totals.data) = total;
      return;
    }
    for (int64_t i = 0; i < length; ++i) {
      As<T>(totals.at(i)) = combine(As<T>(totals.at(i)), values[i]);
    }
  });
}

// Merges each value into the total at the same position. Several positions may share a total.
void Accumulate(prim::Reducer reducer, const View& values, const View& totals) {
  ChunkReader reader;
  for (Rows rows({&values, &totals}, kChunk); rows.Next();) {
    const void* row = reader.Read(values.dtype, rows[0], rows.length(), totals.dtype);
    VisitWide(totals.dtype, [&]<typename T>(T) {
      AccumulateRow(reducer, static_cast<const T*>(row), rows[1], rows.length());
    });
  }
}

// A float64 sum has no wider type to run in, so a long one is added pairwise.
absl::StatusOr<View> TotalsOf(const Call& call, const View& operand,
                              const std::vector<int64_t>& kept) {
  constexpr int64_t kMaxRun = 128;
  const prim::Reducer reducer = call.instruction.reducer;
  int64_t terms = operand.size() == 0 ? 0 : 1;
  for (const int64_t axis : call.instruction.axes) terms *= operand.shape[axis];
  if (call.dtype() != DType::kF64 || reducer != prim::Reducer::kSum || terms <= kMaxRun) {
    ABSL_ASSIGN_OR_RETURN(const View totals, NewTotals(call));
    Accumulate(reducer, operand, totals.Spread(operand.shape, kept));
    return totals;
  }
  const auto axis = static_cast<int>(*std::ranges::find_if(
      call.instruction.axes, [&](int64_t i) { return operand.shape[i] > 1; }));
  const int64_t half = operand.shape[axis] / 2;
  View first = operand, second = operand;
  first.Narrow(axis, 0, half);
  second.Narrow(axis, half, operand.shape[axis] - half);
  ABSL_ASSIGN_OR_RETURN(const View totals, TotalsOf(call, first, kept));
  ABSL_ASSIGN_OR_RETURN(const View rest, TotalsOf(call, second, kept));
  Accumulate(reducer, rest, totals);
  return totals;
}

int64_t DivideUp(int64_t a, int64_t b) { return CeilDiv(a, b).constant(); }

// Accumulates, for each position in the window along `axis` and the axes after it, the part of the
// input that the position sees.
void AccumulateTaps(const Call& call, int axis, const View& input, const View& totals) {
  const prim::Instruction& instruction = call.instruction;
  if (axis == input.rank()) return Accumulate(instruction.reducer, input, totals);
  const int spatial = axis - 2;
  const int64_t stride = instruction.strides[spatial];
  const int64_t dilation = instruction.dilations[spatial];
  const int64_t padding = call.dims[spatial];
  const int64_t outputs = totals.shape[axis];
  const int64_t first_tap =
      std::max<int64_t>(0, DivideUp(padding - (outputs - 1) * stride, dilation));
  const int64_t end_tap =
      std::min(instruction.window[spatial], DivideUp(input.shape[axis] + padding, dilation));
  for (int64_t tap = first_tap; tap < end_tap; ++tap) {
    const int64_t shift = tap * dilation - padding;
    const int64_t begin = std::max<int64_t>(0, DivideUp(-shift, stride));
    const int64_t end = std::min(outputs, DivideUp(input.shape[axis] - shift, stride));
    if (begin >= end) continue;
    View seen = input, reached = totals;
    seen.Narrow(axis, begin * stride + shift, end - begin, stride);
    reached.Narrow(axis, begin, end - begin);
    AccumulateTaps(call, axis + 1, seen, reached);
  }
}

}  // namespace

absl::StatusOr<View> Reduce(const Call& call) {
  std::vector<int64_t> kept;
  for (int axis = 0; axis < call.operand(0).rank(); ++axis) {
    if (!std::ranges::binary_search(call.instruction.axes, axis)) kept.push_back(axis);
  }
  ABSL_ASSIGN_OR_RETURN(const View totals, TotalsOf(call, call.operand(0), kept));
  return WithType(totals, call.dtype());
}

absl::StatusOr<View> ReduceWindow(const Call& call) {
  ABSL_ASSIGN_OR_RETURN(const View totals, NewTotals(call));
  AccumulateTaps(call, 2, call.operand(0), totals);
  return WithType(totals, call.dtype());
}

absl::StatusOr<View> Scan(const Call& call) {
  ABSL_ASSIGN_OR_RETURN(const View totals, Convert(call.operand(0), WideType(call.dtype())));
  const int axis = static_cast<int>(call.instruction.axes[0]);
  View earlier = totals, later = totals;
  earlier.Narrow(axis, 0, call.shape[axis] - 1);
  later.Narrow(axis, 1, call.shape[axis] - 1);
  // In row-major order, each earlier total is complete before it is read.
  VisitWide(totals.dtype, [&]<typename T>(T) {
    VisitReducer<T>(call.instruction.reducer, [&](auto combine) {
      for (Rows rows({&earlier, &later}); rows.Next();) {
        for (int64_t i = 0; i < rows.length(); ++i) {
          As<T>(rows[1].at(i)) = combine(As<T>(rows[0].at(i)), As<T>(rows[1].at(i)));
        }
      }
    });
  });
  return WithType(totals, call.dtype());
}

absl::StatusOr<View> ArgSort(const Call& call) {
  ABSL_ASSIGN_OR_RETURN(const View keys, Convert(call.operand(0), WideType(call.operand(0).dtype)));
  ABSL_ASSIGN_OR_RETURN(View result, View::Allocate(DType::kI64, call.shape));
  const int64_t length = call.shape.back();
  const bool descending = call.instruction.number == 1;
  VisitWide(keys.dtype, [&]<typename T>(T) {
    const auto precedes = [](T a, T b) { return a < b || (!std::isnan(a) && std::isnan(b)); };
    for (int64_t start = 0, size = result.size(); start < size; start += length) {
      const T* row = &As<T>(keys.data) + start;
      int64_t* positions = &As<int64_t>(result.data) + start;
      std::iota(positions, positions + length, int64_t{0});
      std::stable_sort(positions, positions + length, [&](int64_t i, int64_t j) {
        return descending ? precedes(row[j], row[i]) : precedes(row[i], row[j]);
      });
    }
  });
  return result;
}

}  // namespace clusterjit::eval
