#include <cmath>
#include <functional>
#include <string>
#include <type_traits>

#include "absl/log/check.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "ir/evaluator/arithmetic.h"
#include "ir/evaluator/convert.h"
#include "ir/evaluator/kernels.h"

namespace clusterjit::eval {
namespace {

using prim::Op;

// Dense operands and results. A unary op gets its operand twice.
template <typename T>
struct Chunk {
  const T* a;
  const T* b;
  void* results;
  int64_t length;

  template <typename Function>
  void Map(Function function) const {
    auto* __restrict out = static_cast<decltype(function(*a, *b))*>(results);
    const T* const x = a;
    const T* const y = b;
    for (int64_t i = 0, n = length; i < n; ++i) out[i] = function(x[i], y[i]);
  }
};

double Logistic(double x) {
  const double small = std::exp(-std::abs(x));
  return (x < 0 ? small : 1) / (1 + small);
}

using RealFunction = double (*)(double);

RealFunction FunctionOf(Op op) {
  switch (op) {
    case Op::kFloor:
      return ::floor;
    case Op::kCeil:
      return ::ceil;
    case Op::kRound:
      return ::nearbyint;
    case Op::kSqrt:
      return ::sqrt;
    case Op::kExp:
      return ::exp;
    case Op::kExpm1:
      return ::expm1;
    case Op::kLog:
      return ::log;
    case Op::kLog1p:
      return ::log1p;
    case Op::kTanh:
      return ::tanh;
    case Op::kErf:
      return ::erf;
    case Op::kLogistic:
      return Logistic;
    case Op::kSin:
      return ::sin;
    case Op::kCos:
      return ::cos;
    case Op::kTan:
      return ::tan;
    case Op::kAsin:
      return ::asin;
    case Op::kAcos:
      return ::acos;
    case Op::kAtan:
      return ::atan;
    case Op::kSinh:
      return ::sinh;
    case Op::kCosh:
      return ::cosh;
    case Op::kAsinh:
      return ::asinh;
    case Op::kAcosh:
      return ::acosh;
    default:
      CHECK(op == Op::kAtanh) << prim::OpName(op) << " on floats";
      return ::atanh;
  }
}

template <typename T>
void ApplyToFloats(Op op, const Chunk<T>& chunk) {
  if (op == Op::kNeg) return chunk.Map([](T a, T) { return -a; });
  if (op == Op::kAbs) return chunk.Map([](T a, T) { return std::abs(a); });
  chunk.Map([function = FunctionOf(op)](T a, T) { return static_cast<T>(function(a)); });
}

template <typename T>
void ApplyToIntegers(Op op, const Chunk<T>& chunk) {
  switch (op) {
    case Op::kNeg:
      return chunk.Map([](T a, T) { return Subtract<T>(0, a); });
    case Op::kAbs:
      return chunk.Map([](T a, T) { return a > 0 ? a : Subtract<T>(0, a); });
    case Op::kNot:
      return chunk.Map([](T a, T) { return ~a; });
    case Op::kAnd:
      return chunk.Map(std::bit_and<T>());
    case Op::kOr:
      return chunk.Map(std::bit_or<T>());
    case Op::kXor:
      return chunk.Map(std::bit_xor<T>());
    case Op::kShiftLeft:
      return chunk.Map(ShiftLeft<T>);
    default:
      CHECK(op == Op::kShiftRight) << prim::OpName(op) << " on integers";
      return chunk.Map(ShiftRight<T>);
  }
}

template <typename T>
void Apply(Op op, const Chunk<T>& chunk) {
  switch (op) {
    case Op::kAdd:
      return chunk.Map([](T a, T b) { return Add(a, b); });
    case Op::kSub:
      return chunk.Map([](T a, T b) { return Subtract(a, b); });
    case Op::kMul:
      return chunk.Map([](T a, T b) { return Multiply(a, b); });
    case Op::kDiv:
      return chunk.Map([](T a, T b) { return Divide(a, b); });
    case Op::kRem:
      return chunk.Map(Remainder<T>);
    case Op::kPow:
      return chunk.Map(Power<T>);
    case Op::kMax:
      return chunk.Map([](T a, T b) { return Larger(a, b); });
    case Op::kMin:
      return chunk.Map([](T a, T b) { return Smaller(a, b); });
    case Op::kEq:
      return chunk.Map(std::equal_to<T>());
    case Op::kNe:
      return chunk.Map(std::not_equal_to<T>());
    case Op::kLt:
      return chunk.Map(std::less<T>());
    case Op::kLe:
      return chunk.Map(std::less_equal<T>());
    default:
      if constexpr (std::is_integral_v<T>) {
        ApplyToIntegers(op, chunk);
      } else {
        ApplyToFloats(op, chunk);
      }
  }
}

// Computes in T, and narrows what it gets to the result's type.
template <typename T>
void MapArithmetic(Op op, const View& a, const View& b, const View& result) {
  constexpr DType kComputed = DTypeOf<T>();
  const bool narrows = result.dtype != kComputed && !TraitsOf(op).compares;
  ChunkReader a_reader, b_reader;
  T wide[kChunk];
  for (Rows rows({&a, &b, &result}, kChunk); rows.Next();) {
    const int64_t length = rows.length();
    const void* x = a_reader.Read(a.dtype, rows[0], length, kComputed);
    const void* y = &a == &b ? x : b_reader.Read(b.dtype, rows[1], length, kComputed);
    void* out = narrows ? static_cast<void*>(wide) : rows[2].data;
    Apply<T>(op, {static_cast<const T*>(x), static_cast<const T*>(y), out, length});
    if (narrows) ConvertChunk(kComputed, wide, result.dtype, rows[2].data, length);
  }
}

void CompareStrings(bool equal, const View& a, const View& b, const View& result) {
  for (Rows rows({&a, &b, &result}); rows.Next();) {
    for (int64_t i = 0; i < rows.length(); ++i) {
      const bool same = As<std::string>(rows[0].at(i)) == As<std::string>(rows[1].at(i));
      As<bool>(rows[2].at(i)) = same == equal;
    }
  }
}

void Select(const View& condition, const View& if_true, const View& if_false, const View& result) {
  VisitStorage(result.dtype, [&]<typename T>(T*) {
    for (Rows rows({&condition, &if_true, &if_false, &result}); rows.Next();) {
      const Cursor flags = rows[0], yes = rows[1], no = rows[2], out = rows[3];
      for (int64_t i = 0, length = rows.length(); i < length; ++i) {
        As<T>(out.at(i)) = As<T>(*flags.at(i) != 0 ? yes.at(i) : no.at(i));
      }
    }
  });
}

absl::Status CheckIndices(const View& indices, int64_t extent) {
  for (Rows rows({&indices}); rows.Next();) {
    for (int64_t i = 0; i < rows.length(); ++i) {
      const auto index = Load<int64_t>(rows[0].at(i));
      if (index >= 0 && index < extent) continue;
      // A negative index is no longer the model's own: the extent may have been added to it.
      const std::string what = index < 0 ? "a negative index" : absl::StrCat("index ", index);
      return absl::InvalidArgumentError(
          absl::StrCat(what, " is out of range for an axis of length ", extent));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<View> Elementwise(const Call& call) {
  const Op op = call.instruction.op;
  const View& a = call.operand(0);
  const View& b = *call.operands.back();
  if (op == Op::kConvert) return WithType(a, call.dtype());
  if (op == Op::kBitcast) return View{call.dtype(), a.shape, a.strides, a.data, a.owner};
  if (op == Op::kCheckIndex) {
    ABSL_RETURN_IF_ERROR(CheckIndices(a, call.dims[0]));
    return a;
  }

  ABSL_ASSIGN_OR_RETURN(View result, View::Allocate(call.dtype(), call.shape));
  if (op == Op::kSelect) {
    Select(a, call.operand(1), b, result);
  } else if (a.dtype == DType::kString) {
    CompareStrings(op == Op::kEq, a, b, result);
  } else if (a.dtype == DType::kBool && op == Op::kNot) {
    const View zero = View::Of(Tensor::Of<bool>({}, {false})).Spread(call.shape, {});
    MapArithmetic<int64_t>(Op::kEq, a, zero, result);
  } else if (a.dtype == DType::kF32) {
    MapArithmetic<float>(op, a, b, result);
  } else {
    VisitWide(a.dtype, [&]<typename T>(T) { MapArithmetic<T>(op, a, b, result); });
  }
  return result;
}

}  // namespace clusterjit::eval
