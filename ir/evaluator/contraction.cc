#include <algorithm>
#include <map>
#include <utility>

#include "absl/status/status_macros.h"
#include "ir/evaluator/convert.h"
#include "ir/evaluator/kernels.h"
#include "ir/evaluator/matrix_product.h"

namespace clusterjit::eval {
namespace {

// Unsigned arithmetic gives the same low bits as signed.
DType ProductType(DType dtype) {
  if (IsFloat(dtype)) return dtype;
  return ByteSize(dtype) == 8 ? DType::kU64 : DType::kU32;
}

// Pads the spatial axes with zeros, so that every window lies inside.
absl::StatusOr<View> PadForWindows(const Call& call, const View& input, const View& filter) {
  Extents before(input.rank()), shape = input.shape;
  for (int axis = 2; axis < input.rank(); ++axis) {
    before[axis] = call.dims[axis - 2];
    const int64_t reach = (call.shape[axis] - 1) * call.instruction.strides[axis - 2] +
                          (filter.shape[axis] - 1) * call.instruction.dilations[axis - 2] + 1;
    shape[axis] = std::max(reach, before[axis] + input.shape[axis]);
  }
  if (shape == input.shape) return input;
  const Tensor zero = prim::ReducerIdentity(prim::Reducer::kSum, input.dtype);
  return Pad(input, View::Of(zero), before, shape);
}

}  // namespace

absl::StatusOr<View> Contraction(const Call& call) {
  const DType dtype = ProductType(call.dtype());
  ABSL_ASSIGN_OR_RETURN(const View lhs, WithType(call.operand(0), dtype));
  ABSL_ASSIGN_OR_RETURN(const View rhs, WithType(call.operand(1), dtype));
  ABSL_ASSIGN_OR_RETURN(const View result, View::Allocate(dtype, call.shape));

  struct Label {
    ProductAxis axis;
    bool in_lhs = false, in_rhs = false;
  };
  std::map<int64_t, Label> labels;
  for (int axis = 0; axis < lhs.rank(); ++axis) {
    labels[call.instruction.axes[axis]] = {{lhs.shape[axis], lhs.strides[axis]}, true};
  }
  for (int axis = 0; axis < rhs.rank(); ++axis) {
    Label& label = labels[call.instruction.rhs_axes[axis]];
    label.axis.extent = rhs.shape[axis];
    label.axis.rhs = rhs.strides[axis];
    label.in_rhs = true;
  }
  MatrixProduct product{dtype, lhs.data, rhs.data, result.data};
  for (auto& [number, label] : labels) {
    if (number >= result.rank()) {
      product.depth.push_back(label.axis);
      continue;
    }
    label.axis.result = result.strides[number];
    auto& group = !label.in_rhs ? product.rows : !label.in_lhs ? product.columns : product.batch;
    group.push_back(label.axis);
  }
  Compute(std::move(product));
  return WithType(result, call.dtype());
}

absl::StatusOr<View> Convolution(const Call& call) {
  const DType dtype = ProductType(call.dtype());
  ABSL_ASSIGN_OR_RETURN(const View filter, WithType(call.operand(1), dtype));
  ABSL_ASSIGN_OR_RETURN(View input, WithType(call.operand(0), dtype));
  ABSL_ASSIGN_OR_RETURN(input, PadForWindows(call, input, filter));
  ABSL_ASSIGN_OR_RETURN(const View result, View::Allocate(dtype, call.shape));

  const int64_t groups = call.instruction.number;
  const int64_t features = filter.shape[0] / groups;
  const int64_t channels = filter.shape[1];
  MatrixProduct product{.dtype = dtype,
                        .lhs = filter.data,
                        .rhs = input.data,
                        .result = result.data,
                        .batch = {{groups, features * filter.strides[0],
                                   channels * input.strides[1], features * result.strides[1]}},
                        .rows = {{features, filter.strides[0], 0, result.strides[1]}},
                        .columns = {{input.shape[0], 0, input.strides[0], result.strides[0]}},
                        .depth = {{channels, filter.strides[1], input.strides[1], 0}}};
  for (int axis = 2; axis < input.rank(); ++axis) {
    const int64_t stride = call.instruction.strides[axis - 2] * input.strides[axis];
    const int64_t dilation = call.instruction.dilations[axis - 2] * input.strides[axis];
    product.columns.push_back({result.shape[axis], 0, stride, result.strides[axis]});
    product.depth.push_back({filter.shape[axis], filter.strides[axis], dilation, 0});
  }
  Compute(std::move(product));
  return WithType(result, call.dtype());
}

}  // namespace clusterjit::eval
