#ifndef CLUSTERJIT_IR_BUILDER_SUPPORT_H_
#define CLUSTERJIT_IR_BUILDER_SUPPORT_H_

#include <optional>
#include <string>

#include "absl/strings/str_cat.h"
#include "ir/builder.h"

// What the builder's source files share.
namespace clusterjit::build {

// The `number` of the kParameter that stands in for a value that could not be built.
inline constexpr int64_t kInvalidValue = -1;

// Fails the builder, and returns a stand-in of `type`.
Value Invalid(Builder& builder, prim::Type type, const std::string& message);

inline const prim::Instruction& Producer(Value x) { return x.builder().instruction(x.id()); }
inline Value OperandOf(Value x, size_t i) { return {&x.builder(), Producer(x).operands[i]}; }
inline std::string TypeOf(Value x) { return x.type().ToString(); }

inline Value NoSuchAxis(Value x, int64_t axis) {
  return Invalid(x.builder(), x.type(), absl::StrCat(TypeOf(x), " has no axis ", axis));
}

constexpr bool IsNumeric(DType dtype) { return IsFloat(dtype) || IsInteger(dtype); }
constexpr bool IsNumericOrBool(DType dtype) { return IsNumeric(dtype) || dtype == DType::kBool; }

// 16-bit floats as float32; anything else as it is.
inline Value Widen(Value x) { return IsHalf(x.dtype()) ? Convert(x, DType::kF32) : x; }

// `reducer` as it applies to `dtype`: on bool, a sum is a maximum and a product a minimum.
prim::Reducer ReducerFor(prim::Reducer reducer, DType dtype);

// For what every valid model satisfies: without examples, it is taken to hold.
bool ExpectAtMost(ShapeEnv& env, const Dim& a, const Dim& b);
bool ExpectEqualShapes(ShapeEnv& env, const Shape& a, const Shape& b);

// The size of an expression; 0 for a constant.
int64_t Complexity(const Dim& dim);
// Of two equal extents, the one that tells the compiler more.
const Dim& Simpler(const Dim& a, const Dim& b);

// How two extents broadcast together.
struct Stretch {
  Dim extent;
  bool first = false;  // Whether the first is a 1 that repeats.
  bool second = false;
};
std::optional<Stretch> BroadcastExtents(ShapeEnv& env, const Dim& a, const Dim& b);

// Whether all of `axes` differ and lie in [0, rank).
bool AreDistinctAxes(const Axes& axes, int64_t rank);
// 0, 1... count - 1, each plus `first`.
Axes AxisRange(int64_t count, int64_t first = 0);
std::string AxesToString(const Axes& axes);

}  // namespace clusterjit::build

#endif  // CLUSTERJIT_IR_BUILDER_SUPPORT_H_
