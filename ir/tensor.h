#ifndef CLUSTERJIT_IR_TENSOR_H_
#define CLUSTERJIT_IR_TENSOR_H_

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>
#include <type_traits>
#include <vector>

#include "absl/status/statusor.h"
#include "ir/dtype.h"

namespace clusterjit {

using Extents = std::vector<int64_t>;

template <typename T>
constexpr DType DTypeOf() {
  if (std::is_same_v<T, float>) return DType::kF32;
  if (std::is_same_v<T, double>) return DType::kF64;
  if (std::is_same_v<T, bool>) return DType::kBool;
  if (std::is_same_v<T, std::string>) return DType::kString;
  if (sizeof(T) == 1) return std::is_signed_v<T> ? DType::kI8 : DType::kU8;
  if (sizeof(T) == 2) return std::is_signed_v<T> ? DType::kI16 : DType::kU16;
  if (sizeof(T) == 4) return std::is_signed_v<T> ? DType::kI32 : DType::kU32;
  return std::is_signed_v<T> ? DType::kI64 : DType::kU64;
}

// The product of `shape`, or an error if an extent is negative or the product overflows.
absl::StatusOr<int64_t> CountElements(const Extents& shape);

// A dense row-major array. Copies share the elements, which are written only by whoever allocated
// them, before sharing. The elements of a string tensor are std::string.
class Tensor {
 public:
  // An absent tensor, of type kUnknown.
  Tensor() = default;

  // Uninitialised, aligned to 64 bytes. Fails if the size overflows or memory runs out.
  static absl::StatusOr<Tensor> Allocate(DType dtype, Extents shape);

  // Refers to `data` without copying and keeps `owner` alive. `shape` must pass CountElements.
  static Tensor Borrow(DType dtype, Extents shape, const void* data,
                       std::shared_ptr<const void> owner = nullptr);

  // Copies `values`, of which there must be as many as `shape` holds.
  template <typename T>
  static Tensor Of(Extents shape, const std::vector<T>& values) {
    Tensor tensor = AllocateExactly(DTypeOf<T>(), std::move(shape), values.size());
    std::copy(values.begin(), values.end(), tensor.mutable_data<T>());
    return tensor;
  }

  bool present() const { return dtype_ != DType::kUnknown; }
  DType dtype() const { return dtype_; }
  const Extents& shape() const { return shape_; }
  int rank() const { return static_cast<int>(shape_.size()); }
  int64_t size() const { return size_; }
  int64_t bytes() const { return size_ * ByteSize(dtype_); }

  // Weights borrowed from a model file may be misaligned: call Aligned() before typed access.
  template <typename T = void>
  const T* data() const {
    return static_cast<const T*>(data_);
  }
  template <typename T = void>
  T* mutable_data() {
    return static_cast<T*>(const_cast<void*>(data_));
  }
  const std::shared_ptr<const void>& owner() const { return owner_; }

  // The same elements under a shape of the same size.
  Tensor Reshaped(Extents shape) const;
  absl::StatusOr<Tensor> Clone() const;
  // This tensor if its elements are naturally aligned, else a copy.
  absl::StatusOr<Tensor> Aligned() const;

  // Element `i` of a bool, integer or float tensor, at any alignment.
  double DoubleAt(int64_t i) const;
  int64_t IntAt(int64_t i) const;

  // For example "float32[2,3]".
  std::string TypeString() const;

 private:
  static Tensor AllocateExactly(DType dtype, Extents shape, size_t size);

  DType dtype_ = DType::kUnknown;
  Extents shape_;
  int64_t size_ = 0;
  const void* data_ = nullptr;
  std::shared_ptr<const void> owner_;
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_IR_TENSOR_H_
