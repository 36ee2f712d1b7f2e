#include <algorithm>
#include <vector>

#include "absl/status/status_macros.h"
#include "ir/evaluator/arithmetic.h"
#include "ir/evaluator/convert.h"
#include "ir/evaluator/kernels.h"

namespace clusterjit::eval {
namespace {

// Pairs each element of `walked` with the element of `indexed` that `axes` and `indices` name, as
// kGather defines it, and calls `visit(in_indexed, in_walked, length)` on runs of such pairs.
template <typename Visitor>
absl::Status WalkIndexed(const View& indexed, const View& walked, const std::vector<int64_t>& axes,
                         absl::Span<const View* const> indices, Visitor visit) {
  if (walked.size() == 0) return absl::OkStatus();
  if (indexed.size() == 0) return absl::InvalidArgumentError("an empty tensor cannot be indexed");

  std::vector<int> indexed_axes;
  for (int axis = 0; axis < indexed.rank(); ++axis) {
    if (axes[axis] < 0) indexed_axes.push_back(axis);
  }
  const View base = indexed.Spread(walked.shape, axes);
  std::vector<const View*> views(indices.begin(), indices.end());
  views.insert(views.end(), {&base, &walked});

  const size_t count = indices.size();
  for (Rows rows(views); rows.Next();) {
    bool same_indices = true;
    for (size_t k = 0; k < count; ++k) same_indices = same_indices && rows[k].stride == 0;
    const int64_t run = same_indices ? rows.length() : 1;
    for (int64_t i = 0; i < rows.length(); i += run) {
      char* address = rows[count].at(i);
      for (size_t k = 0; k < count; ++k) {
        const int axis = indexed_axes[k];
        const auto index = Load<int64_t>(rows[k].at(i));
        address += std::clamp<int64_t>(index, 0, indexed.shape[axis] - 1) * indexed.strides[axis];
      }
      visit(Cursor{address, rows[count].stride},
            Cursor{rows[count + 1].at(i), rows[count + 1].stride}, run);
    }
  }
  return absl::OkStatus();
}

template <typename T>
void CombineRow(prim::Reducer reducer, Cursor target, Cursor updates, int64_t length) {
  VisitReducer<T>(reducer, [=](auto combine) {
    for (int64_t i = 0; i < length; ++i) {
      T& element = As<T>(target.at(i));
      element = combine(element, Load<T>(updates.at(i)));
    }
  });
}

}  // namespace

absl::StatusOr<View> Concat(const Call& call) {
  const int axis = static_cast<int>(call.instruction.axes[0]);
  ABSL_ASSIGN_OR_RETURN(View result, View::Allocate(call.dtype(), call.shape));
  int64_t start = 0;
  for (const View* part : call.operands) {
    View place = result;
    place.Narrow(axis, start, part->shape[axis]);
    Copy(*part, place);
    start += part->shape[axis];
  }
  return result;
}

absl::StatusOr<View> Pad(const View& operand, const View& fill, const Extents& before,
                         const Extents& shape) {
  ABSL_ASSIGN_OR_RETURN(View result, Filled(fill, shape));
  View inside = result;
  for (int axis = 0; axis < operand.rank(); ++axis) {
    inside.Narrow(axis, before[axis], operand.shape[axis]);
  }
  Copy(operand, inside);
  return result;
}

absl::StatusOr<View> Gather(const Call& call) {
  ABSL_ASSIGN_OR_RETURN(View result, View::Allocate(call.dtype(), call.shape));
  ABSL_RETURN_IF_ERROR(WalkIndexed(
      call.operand(0), result, call.instruction.axes, absl::MakeSpan(call.operands).subspan(1),
      [&](Cursor from, Cursor to, int64_t length) { CopyRow(result.dtype, from, to, length); }));
  return result;
}

absl::StatusOr<View> Scatter(const Call& call) {
  const prim::Reducer reducer = call.instruction.reducer;
  const bool replaces = reducer == prim::Reducer::kReplace;
  const DType dtype =
      replaces || call.dtype() == DType::kF32 ? call.dtype() : WideType(call.dtype());
  ABSL_ASSIGN_OR_RETURN(const View result, Convert(call.operand(0), dtype));
  ABSL_ASSIGN_OR_RETURN(const View updates, WithType(call.operand(1), dtype));
  const auto merge = [&](Cursor to, Cursor from, int64_t length) {
    if (replaces) return CopyRow(dtype, from, to, length);
    if (dtype == DType::kF32) return CombineRow<float>(reducer, to, from, length);
    VisitWide(dtype, [&]<typename T>(T) { CombineRow<T>(reducer, to, from, length); });
  };
  ABSL_RETURN_IF_ERROR(WalkIndexed(result, updates, call.instruction.axes,
                                   absl::MakeSpan(call.operands).subspan(2), merge));
  return WithType(result, call.dtype());
}

}  // namespace clusterjit::eval
