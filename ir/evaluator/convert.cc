#include "ir/evaluator/convert.h"

#include <cmath>
#include <limits>
#include <type_traits>

#include "absl/log/check.h"
#include "absl/status/status_macros.h"
#include "ir/half.h"

namespace clusterjit::eval {
namespace {

struct F16 {
  F16() = default;
  explicit F16(double value) : bits(FloatToF16(static_cast<float>(value))) {}
  explicit operator double() const { return F16ToFloat(bits); }
  uint16_t bits;
};

struct BF16 {
  BF16() = default;
  explicit BF16(double value) : bits(FloatToBF16(static_cast<float>(value))) {}
  explicit operator double() const { return BF16ToFloat(bits); }
  uint16_t bits;
};

template <typename Visitor>
void VisitNumeric(DType dtype, Visitor visit) {
  switch (dtype) {
    case DType::kBool:
      return visit(bool{});
    case DType::kI8:
      return visit(int8_t{});
    case DType::kI16:
      return visit(int16_t{});
    case DType::kI32:
      return visit(int32_t{});
    case DType::kI64:
      return visit(int64_t{});
    case DType::kU8:
      return visit(uint8_t{});
    case DType::kU16:
      return visit(uint16_t{});
    case DType::kU32:
      return visit(uint32_t{});
    case DType::kU64:
      return visit(uint64_t{});
    case DType::kF16:
      return visit(F16{});
    case DType::kBF16:
      return visit(BF16{});
    case DType::kF32:
      return visit(float{});
    default:
      CHECK(dtype == DType::kF64) << "no arithmetic on " << DTypeName(dtype);
      return visit(double{});
  }
}

template <typename To, typename From>
To ConvertScalar(From value) {
  if constexpr (std::is_class_v<To>) {
    return To(static_cast<double>(value));
  } else if constexpr (std::is_same_v<To, bool>) {
    return value != 0;
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    using Limits = std::numeric_limits<To>;
    if (std::isnan(value)) return 0;
    if (value <= static_cast<From>(Limits::min())) return Limits::min();
    return value >= static_cast<From>(Limits::max()) ? Limits::max() : static_cast<To>(value);
  } else {
    return static_cast<To>(value);
  }
}

template <typename From, typename To>
void ConvertAll(const void* source, void* destination, int64_t length) {
  const From* __restrict from = static_cast<const From*>(source);
  To* __restrict to = static_cast<To*>(destination);
  for (int64_t i = 0; i < length; ++i) to[i] = ConvertScalar<To>(from[i]);
}

void Widen(DType from, const void* source, void* destination, int64_t length) {
  VisitNumeric(from, [&]<typename T>(T) {
    // A caller's bool may be any byte.
    using Stored = std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>;
    using Wide = std::conditional_t<std::is_integral_v<T>, int64_t, double>;
    ConvertAll<Stored, Wide>(source, destination, length);
  });
}

}  // namespace

void ConvertChunk(DType from, const void* source, DType to, void* destination, int64_t length) {
  if (to == WideType(from)) return Widen(from, source, destination, length);
  alignas(64) char widened[kChunk * 8];
  if (from != WideType(from)) {
    Widen(from, source, widened, length);
    source = widened;
  }
  VisitWide(from, [&]<typename Wide>(Wide) {
    VisitNumeric(to, [&]<typename T>(T) { ConvertAll<Wide, T>(source, destination, length); });
  });
}

const void* ChunkReader::Read(DType from, Cursor row, int64_t length, DType to) {
  const int64_t size = ByteSize(from);
  const char* dense = row.data;
  if (row.stride != size || (reinterpret_cast<uintptr_t>(dense) & (size - 1)) != 0) {
    CopyRow(from, row, {gathered_, size}, length);
    dense = gathered_;
  }
  if (from == to) return dense;
  ConvertChunk(from, dense, to, converted_, length);
  return converted_;
}

absl::StatusOr<View> Convert(const View& view, DType dtype) {
  if (view.dtype == dtype) return Clone(view);
  ABSL_ASSIGN_OR_RETURN(View result, View::Allocate(dtype, view.shape));
  ChunkReader reader;
  for (Rows rows({&view, &result}, kChunk); rows.Next();) {
    const void* source = reader.Read(view.dtype, rows[0], rows.length(), view.dtype);
    ConvertChunk(view.dtype, source, dtype, rows[1].data, rows.length());
  }
  return result;
}

}  // namespace clusterjit::eval
