#ifndef CLUSTERJIT_FRONTEND_OPS_SHARED_NUMERIC_H_
#define CLUSTERJIT_FRONTEND_OPS_SHARED_NUMERIC_H_

#include <cstdint>
#include <limits>
#include <string_view>

#include "absl/status/statusor.h"
#include "frontend/ops/op_context.h"
#include "frontend/ops/shared/extents.h"

// Small pieces of arithmetic, and checks, that many ops share.
namespace clusterjit {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

// first, first + 1, ..., end - 1.
Axes AxisRange(int64_t first, int64_t end);
// The extents of `x` along [first, end).
Shape DimRange(Value x, int64_t first, int64_t end);
// `a`, then `b`.
template <typename T>
std::vector<T> Joined(std::vector<T> a, const std::vector<T>& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

Value Filled(Builder& builder, DType dtype, const Shape& shape, double value);
// `dim` as a scalar of `like`'s type.
Value DimLike(Value like, const Dim& dim);
// Appends axes of extent 1, so that `x` broadcasts along `axis` onwards of a tensor of `rank`.
Value AlignAt(Value x, int64_t axis, int64_t rank);
Value Reverse(Value x, int64_t axis);

// Float32 for a 16-bit float; anything else, an absent value included, as it is.
Value Widen(Value x);
// Float64 for an integer, for formulas that need fractions.
Value AsReal(Value x);
// Multiplies, unless `factor` is 1.
Value Scaled(Value x, double factor);

inline Value Tanh(Value x) { return Unary(prim::Op::kTanh, x); }
inline Value Logistic(Value x) { return Unary(prim::Op::kLogistic, x); }

// Cuts `axis` to `extent`, or pads its end with `fill`.
Value ResizeAxis(Value x, int64_t axis, const Dim& extent, double fill = 0);

// These keep the reduced axes, which are ascending.
Value SumOver(Value x, const Axes& axes);
Value MeanOver(Value x, const Axes& axes);
Value Softmax(Value x, const Axes& axes);
Value LogSoftmax(Value x, const Axes& axes);
// The first or last position of the extreme that `reducer` picks. NaN is the most extreme.
Value ArgExtreme(Value x, prim::Reducer reducer, int64_t axis, bool last);

// The FLOP formula of a matrix product whose left operand is the first input.
Dim MatMulFlops(const OpContext& c);

// In these `name` is what the error calls `x`, and an absent `x` passes.
absl::Status RequireFloat(Value x, std::string_view name);
absl::Status RequireRank(Value x, int rank, std::string_view name);
absl::Status RequireMinRank(Value x, int rank, std::string_view name);
absl::Status RequireShape(Value x, const Shape& shape, std::string_view name);
// The only element of one of the op's `constant_inputs`.
absl::StatusOr<int64_t> OnlyInt(Value x, std::string_view name);
absl::StatusOr<Dim> OnlyDim(Value x, std::string_view name);
// The value of an extent that decides the program's structure.
absl::StatusOr<int64_t> FixedExtent(ShapeEnv& env, const Dim& dim, std::string_view name);

}  // namespace clusterjit

#endif  // CLUSTERJIT_FRONTEND_OPS_SHARED_NUMERIC_H_
