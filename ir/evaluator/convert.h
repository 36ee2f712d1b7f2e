#ifndef CLUSTERJIT_IR_EVALUATOR_CONVERT_H_
#define CLUSTERJIT_IR_EVALUATOR_CONVERT_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "ir/evaluator/view.h"

// Arithmetic is written for three wide types. Values are widened as they are read, a chunk at a
// time, and narrowed as they are stored, which gives narrow integers their wrapping.
namespace clusterjit::eval {

inline constexpr int64_t kChunk = 1024;

// The one of float64, uint64 and int64 that holds every value of `dtype`.
constexpr DType WideType(DType dtype) {
  if (IsFloat(dtype)) return DType::kF64;
  return dtype == DType::kU64 ? DType::kU64 : DType::kI64;
}

// Calls `visit` with a zero of WideType(dtype).
template <typename Visitor>
auto VisitWide(DType dtype, Visitor visit) {
  if (IsFloat(dtype)) return visit(double{});
  return dtype == DType::kU64 ? visit(uint64_t{}) : visit(int64_t{});
}

// Converts at most kChunk dense, aligned elements.
void ConvertChunk(DType from, const void* source, DType to, void* destination, int64_t length);

// Presents rows of at most kChunk elements as dense, aligned arrays of another type.
class ChunkReader {
 public:
  // The result is valid until the next call.
  const void* Read(DType from, Cursor row, int64_t length, DType to);

 private:
  alignas(64) char gathered_[kChunk * 8];
  alignas(64) char converted_[kChunk * 8];
};

// A dense copy of `view`, with elements of `dtype`.
absl::StatusOr<View> Convert(const View& view, DType dtype);

// The same, but `view` itself if it has that type.
inline absl::StatusOr<View> WithType(const View& view, DType dtype) {
  return view.dtype == dtype ? view : Convert(view, dtype);
}

}  // namespace clusterjit::eval

#endif  // CLUSTERJIT_IR_EVALUATOR_CONVERT_H_
