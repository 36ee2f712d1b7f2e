#ifndef CLUSTERJIT_IR_EVALUATOR_VIEW_H_
#define CLUSTERJIT_IR_EVALUATOR_VIEW_H_

#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ir/tensor.h"

namespace clusterjit::eval {

// A strided array, so that broadcasts, transposes and slices cost nothing. It may be misaligned.
struct View {
  DType dtype = DType::kUnknown;
  Extents shape;
  Extents strides;  // In bytes.
  char* data = nullptr;
  std::shared_ptr<const void> owner;

  static View Of(const Tensor& tensor);
  // Dense, aligned and uninitialised.
  static absl::StatusOr<View> Allocate(DType dtype, const Extents& shape);

  int rank() const { return static_cast<int>(shape.size()); }
  int64_t size() const;
  bool IsDense() const;

  // Keeps `count` elements of `axis`, `step` apart, from `start` on.
  void Narrow(int axis, int64_t start, int64_t count, int64_t step = 1);
  // A view of shape `target` in which axis i lies along axes[i], or stays at 0 where that is -1.
  // Axes of extent 1, and those of `target` that `axes` lacks, repeat their elements.
  View Spread(const Extents& target, absl::Span<const int64_t> axes) const;
};

int64_t ElementSize(DType dtype);

// `source` and `destination` have one shape and type.
void Copy(const View& source, const View& destination);
absl::StatusOr<View> Clone(const View& view);
// A dense view of `shape` whose elements all equal `scalar`.
absl::StatusOr<View> Filled(const View& scalar, const Extents& shape);
// These two copy only if they must. The tensor is naturally aligned.
absl::StatusOr<View> Reshape(const View& view, const Extents& shape);
absl::StatusOr<Tensor> ToTensor(const View& view);

// One view's part of a row: the address of its first element, and the bytes to the next.
struct Cursor {
  char* data;
  int64_t stride;

  char* at(int64_t i) const { return data + i * stride; }
};

void CopyRow(DType dtype, Cursor source, Cursor destination, int64_t length);

// Walks views of one shape together, in row-major order, by rows as long as their strides allow:
//   for (Rows rows({&a, &b}); rows.Next();) CopyRow(dtype, rows[0], rows[1], rows.length());
class Rows {
 public:
  explicit Rows(absl::Span<const View* const> views, int64_t max_length = INT64_MAX);

  bool Next();
  int64_t length() const { return length_; }
  Cursor operator[](size_t view) const { return cursors_[view]; }

 private:
  struct Axis {
    int64_t extent;
    int64_t position;
    std::vector<int64_t> strides;  // By view.
  };

  void Move(Axis& axis, int64_t steps);

  std::vector<Axis> axes_;  // Innermost first.
  std::vector<Cursor> cursors_;
  int64_t max_length_;
  int64_t length_ = 0;
};

template <typename T>
T Load(const char* address) {
  T value;
  std::memcpy(&value, address, sizeof(T));
  return value;
}

template <int kSize>
struct Bytes {
  char bytes[kSize];
};

// Calls `visit` with a null pointer to a type that can be assigned to move an element of `dtype`.
template <typename Visitor>
void VisitStorage(DType dtype, Visitor visit) {
  switch (ByteSize(dtype)) {
    case 1:
      return visit(static_cast<Bytes<1>*>(nullptr));
    case 2:
      return visit(static_cast<Bytes<2>*>(nullptr));
    case 4:
      return visit(static_cast<Bytes<4>*>(nullptr));
    case 8:
      return visit(static_cast<Bytes<8>*>(nullptr));
    default:
      return visit(static_cast<std::string*>(nullptr));
  }
}

template <typename T>
T& As(char* address) {
  return *reinterpret_cast<T*>(address);
}

}  // namespace clusterjit::eval

#endif  // CLUSTERJIT_IR_EVALUATOR_VIEW_H_
