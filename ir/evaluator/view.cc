#include "ir/evaluator/view.h"

#include <algorithm>
#include <utility>

#include "absl/status/status_macros.h"

namespace clusterjit::eval {
namespace {

Extents DenseStrides(DType dtype, const Extents& shape) {
  Extents strides(shape.size());
  if (std::ranges::find(shape, 0) != shape.end()) return strides;
  int64_t stride = ElementSize(dtype);
  for (size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride *= shape[axis];
  }
  return strides;
}

}  // namespace

int64_t ElementSize(DType dtype) {
  return dtype == DType::kString ? int64_t{sizeof(std::string)} : ByteSize(dtype);
}

View View::Of(const Tensor& tensor) {
  return {.dtype = tensor.dtype(),
          .shape = tensor.shape(),
          .strides = DenseStrides(tensor.dtype(), tensor.shape()),
          .data = const_cast<char*>(tensor.data<char>()),
          .owner = tensor.owner()};
}

absl::StatusOr<View> View::Allocate(DType dtype, const Extents& shape) {
  ABSL_ASSIGN_OR_RETURN(const Tensor tensor, Tensor::Allocate(dtype, shape));
  return Of(tensor);
}

int64_t View::size() const {
  uint64_t product = 1;
  for (int64_t extent : shape) product *= extent;
  return static_cast<int64_t>(product);
}

bool View::IsDense() const {
  if (size() == 0) return true;
  int64_t stride = ElementSize(dtype);
  for (int axis = rank() - 1; axis >= 0; --axis) {
    if (shape[axis] != 1 && strides[axis] != stride) return false;
    stride *= shape[axis];
  }
  return true;
}

void View::Narrow(int axis, int64_t start, int64_t count, int64_t step) {
  if (count > 0) data += start * strides[axis];
  if (count > 1) strides[axis] *= step;
  shape[axis] = count;
}

View View::Spread(const Extents& target, absl::Span<const int64_t> axes) const {
  View spread{dtype, target, Extents(target.size()), data, owner};
  for (int axis = 0; axis < rank(); ++axis) {
    if (axes[axis] >= 0 && shape[axis] != 1) spread.strides[axes[axis]] += strides[axis];
  }
  return spread;
}

void CopyRow(DType dtype, Cursor source, Cursor destination, int64_t length) {
  VisitStorage(dtype, [=]<typename T>(T*) {
    constexpr int64_t kSize = sizeof(T);
    T* const dense = &As<T>(destination.data);
    if (destination.stride == kSize && source.stride == kSize) {
      std::copy_n(&As<T>(source.data), length, dense);
    } else if (destination.stride == kSize && source.stride == 0) {
      std::fill_n(dense, length, T(As<T>(source.data)));
    } else {
      for (int64_t i = 0; i < length; ++i) As<T>(destination.at(i)) = As<T>(source.at(i));
    }
  });
}

void Copy(const View& source, const View& destination) {
  for (Rows rows({&source, &destination}); rows.Next();) {
    CopyRow(source.dtype, rows[0], rows[1], rows.length());
  }
}

absl::StatusOr<View> Clone(const View& view) {
  ABSL_ASSIGN_OR_RETURN(View clone, View::Allocate(view.dtype, view.shape));
  Copy(view, clone);
  return clone;
}

absl::StatusOr<View> Filled(const View& scalar, const Extents& shape) {
  return Clone(scalar.Spread(shape, {}));
}

absl::StatusOr<View> Reshape(const View& view, const Extents& shape) {
  View result = view;
  if (!view.IsDense()) {
    // Strides survive if only axes of extent 1 come and go.
    Extents strides(shape.size());
    int from = 0;
    bool survive = true;
    for (size_t to = 0; to < shape.size() && survive; ++to) {
      if (shape[to] == 1) continue;
      while (view.shape[from] == 1) ++from;
      survive = view.shape[from] == shape[to];
      strides[to] = view.strides[from++];
    }
    if (survive) return View{view.dtype, shape, std::move(strides), view.data, view.owner};
    ABSL_ASSIGN_OR_RETURN(result, Clone(view));
  }
  result.shape = shape;
  result.strides = DenseStrides(view.dtype, shape);
  return result;
}

absl::StatusOr<Tensor> ToTensor(const View& view) {
  ABSL_ASSIGN_OR_RETURN(const View dense, view.IsDense() ? view : Clone(view));
  return Tensor::Borrow(dense.dtype, dense.shape, dense.data, dense.owner).Aligned();
}

Rows::Rows(absl::Span<const View* const> views, int64_t max_length) : max_length_(max_length) {
  const View& first = *views[0];
  const bool empty = first.size() == 0;
  for (int axis = first.rank() - 1; axis >= 0 && !empty; --axis) {
    if (first.shape[axis] == 1) continue;
    Axis next{.extent = first.shape[axis], .position = 0};
    bool continues = !axes_.empty();
    for (size_t i = 0; i < views.size(); ++i) {
      next.strides.push_back(views[i]->strides[axis]);
      continues = continues && next.strides[i] == axes_.back().strides[i] * axes_.back().extent;
    }
    if (continues) {
      axes_.back().extent *= next.extent;
    } else {
      axes_.push_back(std::move(next));
    }
  }
  if (axes_.empty()) axes_.push_back({empty ? 0 : 1, 0, std::vector<int64_t>(views.size())});
  for (size_t i = 0; i < views.size(); ++i) {
    cursors_.push_back({views[i]->data, axes_[0].strides[i]});
  }
}

void Rows::Move(Axis& axis, int64_t steps) {
  axis.position += steps;
  for (size_t i = 0; i < cursors_.size(); ++i) cursors_[i].data += steps * axis.strides[i];
}

bool Rows::Next() {
  int64_t steps = length_;
  for (Axis& axis : axes_) {
    if (axis.position + steps < axis.extent) {
      Move(axis, steps);
      length_ = std::min(max_length_, axes_[0].extent - axes_[0].position);
      return true;
    }
    Move(axis, -axis.position);
    steps = 1;
  }
  return false;
}

}  // namespace clusterjit::eval
