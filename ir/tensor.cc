#include "ir/tensor.h"

#include <cstdlib>
#include <cstring>
#include <new>
#include <utility>

#include "absl/log/check.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "ir/half.h"
#include "ir/memory_budget.h"

namespace clusterjit {
namespace {

constexpr int64_t kAlignment = 64;
// Leaves room to multiply a count by any element size without overflow.
constexpr int64_t kMaxElements = int64_t{1} << 56;

template <typename T>
T Read(const void* data, int64_t i) {
  T value;
  std::memcpy(&value, static_cast<const char*>(data) + i * sizeof(T), sizeof(T));
  return value;
}

int64_t BytesHeld(DType dtype, int64_t size) {
  const int64_t width = dtype == DType::kString ? sizeof(std::string) : ByteSize(dtype);
  return (size * width / kAlignment + 1) * kAlignment;
}

absl::StatusOr<Tensor> AllocateCharged(DType dtype, Extents shape, int64_t size,
                                       MemoryBudget::Charge charge) {
  std::shared_ptr<const void> owner;
  if (dtype == DType::kString) {
    owner = std::shared_ptr<std::string[]>(new (std::nothrow) std::string[size]);
  } else {
    owner =
        std::shared_ptr<void>(std::aligned_alloc(kAlignment, BytesHeld(dtype, size)), std::free);
  }
  const void* data = owner.get();
  Tensor tensor = Tensor::Borrow(dtype, std::move(shape), data,
                                 WithCharge(std::move(owner), std::move(charge)));
  if (data == nullptr) {
    return absl::ResourceExhaustedError(absl::StrCat("out of memory for ", tensor.TypeString()));
  }
  return tensor;
}

}  // namespace

absl::StatusOr<int64_t> CountElements(const Extents& shape) {
  int64_t nonzero = 1;
  bool empty = false;
  for (int64_t extent : shape) {
    empty |= extent == 0;
    if (extent < 0 || (extent > 0 && __builtin_mul_overflow(nonzero, extent, &nonzero)) ||
        nonzero > kMaxElements) {
      return absl::InvalidArgumentError(absl::StrCat("shape [", absl::StrJoin(shape, ","), "] is ",
                                                     extent < 0 ? "negative" : "too large"));
    }
  }
  return empty ? 0 : nonzero;
}

absl::StatusOr<Tensor> Tensor::Allocate(DType dtype, Extents shape) {
  ABSL_ASSIGN_OR_RETURN(const int64_t size, CountElements(shape));
  absl::StatusOr<MemoryBudget::Charge> charge = MemoryBudget::TakeInScope(BytesHeld(dtype, size));
  // A scalar is never refused, so that callers may count on it.
  if (!charge.ok() && !shape.empty()) return charge.status();
  return AllocateCharged(dtype, std::move(shape), size, std::move(charge).value_or(nullptr));
}

Tensor Tensor::AllocateExactly(DType dtype, Extents shape, size_t size) {
  CHECK(CountElements(shape).value_or(-1) == static_cast<int64_t>(size));
  absl::StatusOr<Tensor> tensor = AllocateCharged(dtype, std::move(shape), size, nullptr);
  if (!tensor.ok()) throw std::bad_alloc();  // As the vector that it copies would have.
  return *std::move(tensor);
}

Tensor Tensor::Borrow(DType dtype, Extents shape, const void* data,
                      std::shared_ptr<const void> owner) {
  Tensor tensor;
  tensor.dtype_ = dtype;
  tensor.size_ = 1;
  for (int64_t extent : shape) tensor.size_ *= extent;
  tensor.shape_ = std::move(shape);
  tensor.data_ = data;
  tensor.owner_ = std::move(owner);
  return tensor;
}

Tensor Tensor::Reshaped(Extents shape) const {
  Tensor tensor = Borrow(dtype_, std::move(shape), data_, owner_);
  CHECK(tensor.size_ == size_);
  return tensor;
}

absl::StatusOr<Tensor> Tensor::Clone() const {
  absl::StatusOr<Tensor> copy = Allocate(dtype_, shape_);
  if (!copy.ok() || size_ == 0) return copy;
  if (dtype_ == DType::kString) {
    std::copy_n(data<std::string>(), size_, copy->mutable_data<std::string>());
  } else {
    std::memcpy(copy->mutable_data(), data_, bytes());
  }
  return copy;
}

absl::StatusOr<Tensor> Tensor::Aligned() const {
  const int alignment = std::max(ByteSize(dtype_), 1);
  if (reinterpret_cast<uintptr_t>(data_) % alignment == 0) return *this;
  return Clone();
}

double Tensor::DoubleAt(int64_t i) const {
  switch (dtype_) {
    case DType::kF32:
      return Read<float>(data_, i);
    case DType::kF64:
      return Read<double>(data_, i);
    case DType::kF16:
      return F16ToFloat(Read<uint16_t>(data_, i));
    case DType::kBF16:
      return BF16ToFloat(Read<uint16_t>(data_, i));
    case DType::kU64:
      return static_cast<double>(Read<uint64_t>(data_, i));
    default:
      return static_cast<double>(IntAt(i));
  }
}

int64_t Tensor::IntAt(int64_t i) const {
  CHECK(dtype_ != DType::kString && i >= 0 && i < size_);
  if (IsFloat(dtype_)) {
    const double value = DoubleAt(i);
    if (value != value) return 0;
    return value >= 0x1p63 ? INT64_MAX : static_cast<int64_t>(std::max(value, -0x1p63));
  }
  switch (dtype_) {
    case DType::kI8:
      return Read<int8_t>(data_, i);
    case DType::kI16:
      return Read<int16_t>(data_, i);
    case DType::kU16:
      return Read<uint16_t>(data_, i);
    case DType::kI32:
      return Read<int32_t>(data_, i);
    case DType::kU32:
      return Read<uint32_t>(data_, i);
    case DType::kI64:
    case DType::kU64:
      return Read<int64_t>(data_, i);
    default:
      return Read<uint8_t>(data_, i);
  }
}

std::string Tensor::TypeString() const {
  return absl::StrCat(DTypeName(dtype_), "[", absl::StrJoin(shape_, ","), "]");
}

}  // namespace clusterjit
