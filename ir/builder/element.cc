#include "ir/builder/element.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <optional>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "ir/builder/support.h"
#include "ir/evaluator/convert.h"
#include "ir/evaluator/kernels.h"

namespace clusterjit::build {
namespace {

using prim::Op;

// Larger expressions are pinned, since repeated arithmetic can make them grow exponentially.
constexpr int64_t kMaxComplexity = 128;

// Up to here integers are exact, and a rounded quotient of two never reaches the next integer.
// The 16-bit floats have no room to speak of, so they stay opaque.
int64_t ExactLimit(DType dtype) {
  if (IsHalf(dtype)) return -1;
  return int64_t{1} << (dtype == DType::kF32 ? 23 : 30);
}

bool Within(ShapeEnv& env, const Dim& dim, int64_t low, int64_t high) {
  return ExpectAtMost(env, low, dim) && ExpectAtMost(env, dim, high);
}

std::optional<Element> AsInteger(ShapeEnv& env, const Dim& value, DType dtype) {
  if (dtype == DType::kI64) return Element{value};
  if (dtype == DType::kBool) return Element{env.Equal(value, 0) ? 0 : 1};
  const int bits = std::min(8 * ByteSize(dtype) - (IsSigned(dtype) ? 1 : 0), 63);
  const int64_t high = INT64_MAX >> (63 - bits);
  if (!Within(env, value, IsSigned(dtype) ? -high - 1 : 0, high)) return std::nullopt;
  return Element{value};
}

std::optional<Element> AsFloat(ShapeEnv& env, const Dim& numerator, const Dim& denominator,
                               DType dtype) {
  const int64_t limit = ExactLimit(dtype);
  if (IsHalf(dtype) || !Within(env, numerator, 0, limit) || !Within(env, denominator, 1, limit)) {
    return std::nullopt;
  }
  return Element{numerator, denominator};
}

// Whether the float equals its quotient, with no rounding.
bool IsExact(const Element& x) {
  return x.denominator.is_constant() &&
         std::has_single_bit(static_cast<uint64_t>(x.denominator.constant()));
}

std::optional<bool> Decide(ShapeEnv& env, Op op, const Dim& a, const Dim& b) {
  switch (op) {
    case Op::kEq:
      return env.Equal(a, b);
    case Op::kNe:
      return !env.Equal(a, b);
    case Op::kLt:
      return env.Less(a, b);
    case Op::kLe:
      return env.AtMost(a, b);
    default:
      return std::nullopt;
  }
}

Dim TruncatedQuotient(ShapeEnv& env, const Dim& a, const Dim& b) {
  const int a_sign = env.AtMost(0, a) ? 1 : -1;
  if (env.AtMost(1, b)) return FloorDiv(a * a_sign, b) * a_sign;
  return env.Equal(b, 0) ? 0 : FloorDiv(a * a_sign, -b) * -a_sign;
}

// ONNX writes "no limit" as an end of int64, which an expression would carry along for ever.
Dim Extreme(ShapeEnv& env, bool largest, const Dim& a, const Dim& b) {
  const auto unlimited = [](const Dim& dim) {
    return dim.is_constant() && (dim.constant() > INT64_MAX / 2 || dim.constant() < INT64_MIN / 2);
  };
  if (unlimited(a) || unlimited(b)) return env.AtMost(a, b) == largest ? b : a;
  return largest ? Max(a, b) : Min(a, b);
}

std::optional<Dim> IntegerResult(ShapeEnv& env, Op op, const Dim& a, const Dim& b) {
  switch (op) {
    case Op::kConvert:
      return a;
    case Op::kNeg:
      return -a;
    case Op::kAbs:
      return env.AtMost(0, a) ? a : -a;
    case Op::kAdd:
      return a + b;
    case Op::kSub:
      return a - b;
    case Op::kMul:
      return a * b;
    case Op::kDiv:
      return TruncatedQuotient(env, a, b);
    case Op::kRem:
      return env.Equal(b, 0) ? 0 : a - b * TruncatedQuotient(env, a, b);
    case Op::kMax:
    case Op::kMin:
      return Extreme(env, op == Op::kMax, a, b);
    case Op::kPow:
      return b == 2 ? std::optional(a * a) : std::nullopt;
    default:
      return Decide(env, op, a, b);
  }
}

std::optional<Element> FloatResult(ShapeEnv& env, Op op, DType to, const Element& a,
                                   const Element& b) {
  const Dim floor = FloorDiv(a.numerator, a.denominator);
  if (op == Op::kFloor) return Element{floor};
  if (op == Op::kCeil) return Element{CeilDiv(a.numerator, a.denominator)};
  if (op == Op::kConvert && IsInteger(to)) return AsInteger(env, floor, to);
  if (!IsExact(a) || !IsExact(b)) return std::nullopt;

  // Over the larger denominator, which the other divides.
  const Dim common = Max(a.denominator, b.denominator);
  const Dim x = a.numerator * FloorDiv(common, a.denominator);
  const Dim y = b.numerator * FloorDiv(common, b.denominator);
  switch (op) {
    case Op::kConvert:
      return IsFloat(to) ? AsFloat(env, x, common, to) : AsInteger(env, x, to);
    case Op::kRound:
      return common == 1 ? std::optional(a) : std::nullopt;
    case Op::kMul:
      return AsFloat(env, a.numerator * b.numerator, a.denominator * b.denominator, to);
    case Op::kDiv:
      return AsFloat(env, x, y, to);
    case Op::kAbs:
      return a;
    case Op::kAdd:
    case Op::kSub:
    case Op::kMax:
    case Op::kMin:
      return AsFloat(env, IntegerResult(env, op, x, y).value_or(-1), common, to);
    default: {
      const std::optional<bool> holds = Decide(env, op, x, y);
      return holds ? std::optional(Element{*holds ? 1 : 0}) : std::nullopt;
    }
  }
}

std::optional<Element> SymbolicResult(ShapeEnv& env, Op op, DType from, DType to, const Element& a,
                                      const Element& b) {
  if (a.opaque.present() || b.opaque.present()) return std::nullopt;
  if (IsFloat(from)) return FloatResult(env, op, to, a, b);
  const std::optional<Dim> result = IntegerResult(env, op, a.numerator, b.numerator);
  if (!result) return std::nullopt;
  return IsFloat(to) ? AsFloat(env, *result, 1, to) : AsInteger(env, *result, to);
}

absl::StatusOr<eval::View> PinnedScalar(ShapeEnv& env, const Element& x, DType dtype) {
  if (x.opaque.present()) return eval::View::Of(x.opaque);
  ABSL_ASSIGN_OR_RETURN(const std::vector<int64_t> parts, Pin(env, {x.numerator, x.denominator}));
  const double quotient = static_cast<double>(parts[0]) / static_cast<double>(parts[1]);
  return eval::Convert(eval::View::Of(IsFloat(dtype) ? Tensor::Of<double>({}, {quotient})
                                                     : Tensor::Of<int64_t>({}, {parts[0]})),
                       dtype);
}

}  // namespace

absl::StatusOr<std::vector<int64_t>> Pin(ShapeEnv& env, absl::Span<const Dim> dims) {
  std::vector<int64_t> values;
  for (const Dim& dim : dims) {
    const std::optional<int64_t> value = env.Specialize(dim);
    if (!value)
      return absl::FailedPreconditionError(absl::StrCat(dim, " has no value before a run"));
    values.push_back(*value);
  }
  return values;
}

Element ElementAt(const Tensor& tensor, int64_t i) {
  const DType dtype = tensor.dtype();
  if (IsFloat(dtype)) {
    const double value = tensor.DoubleAt(i);
    for (int64_t denominator = 1; denominator <= 1024 && !std::signbit(value); denominator *= 2) {
      const double numerator = value * static_cast<double>(denominator);
      if (numerator <= static_cast<double>(ExactLimit(dtype)) &&
          numerator == std::floor(numerator)) {
        return {static_cast<int64_t>(numerator), denominator};
      }
    }
  } else if (dtype != DType::kU64 || tensor.IntAt(i) >= 0) {
    return {tensor.IntAt(i)};
  }
  const char* address = tensor.data<char>() + i * ByteSize(dtype);
  return {.opaque = Tensor::Borrow(dtype, {}, address, tensor.owner())};
}

absl::StatusOr<Element> ApplyToElements(ShapeEnv& env, Op op, DType from, DType to,
                                        absl::Span<const Element> operands) {
  if (op == Op::kSelect) return operands[operands[0].numerator != 0 ? 1 : 2];
  int64_t complexity = 0;
  for (const Element& x : operands)
    complexity += Complexity(x.numerator) + Complexity(x.denominator);
  if (complexity > 0 && complexity <= kMaxComplexity) {
    std::optional<Element> result =
        SymbolicResult(env, op, from, to, operands.front(), operands.back());
    if (result) return *std::move(result);
  }
  ABSL_ASSIGN_OR_RETURN(const eval::View a, PinnedScalar(env, operands.front(), from));
  ABSL_ASSIGN_OR_RETURN(const eval::View b, PinnedScalar(env, operands.back(), from));
  const prim::Instruction instruction{.op = op, .type = {to}};
  ABSL_ASSIGN_OR_RETURN(const eval::View view, eval::Elementwise({instruction, {&a, &b}}));
  ABSL_ASSIGN_OR_RETURN(const Tensor result, eval::ToTensor(view));
  return ElementAt(result, 0);
}

}  // namespace clusterjit::build
