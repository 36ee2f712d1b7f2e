#ifndef CLUSTERJIT_IR_EVALUATOR_ARITHMETIC_H_
#define CLUSTERJIT_IR_EVALUATOR_ARITHMETIC_H_

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "ir/prim.h"

// The binary primitives on one pair of floats or 64-bit integers, as prim.h defines them.
namespace clusterjit::eval {

// The type in which sums and products of T wrap instead of overflowing.
template <typename T>
using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;

template <typename T>
T Add(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) + static_cast<Wrapping<T>>(b));
}

template <typename T>
T Subtract(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) - static_cast<Wrapping<T>>(b));
}

template <typename T>
T Multiply(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) * static_cast<Wrapping<T>>(b));
}

template <typename T>
T Divide(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    if (b == 0) return 0;
    if (std::is_signed_v<T> && b == static_cast<T>(-1)) return Subtract<T>(0, a);
  }
  return a / b;
}

template <typename T>
T Remainder(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    return b == 0 ? 0 : Subtract(a, Multiply(Divide(a, b), b));
  } else {
    return std::fmod(a, b);
  }
}

template <typename T>
T Power(T base, T exponent) {
  if constexpr (std::is_integral_v<T>) {
    if constexpr (std::is_signed_v<T>) {
      if (exponent < 0 && base != 1 && base != -1) return 0;
    }
    T result = 1;
    for (auto bits = static_cast<uint64_t>(exponent); bits != 0; bits >>= 1) {
      if ((bits & 1) != 0) result = Multiply(result, base);
      base = Multiply(base, base);
    }
    return result;
  } else {
    return static_cast<T>(std::pow(double{base}, double{exponent}));
  }
}

template <typename T>
T Larger(T a, T b) {
  return a > b || std::isnan(a) ? a : b;
}

template <typename T>
T Smaller(T a, T b) {
  return a < b || std::isnan(a) ? a : b;
}

template <typename T>
T ShiftLeft(T value, T count) {
  return static_cast<uint64_t>(count) < 64 ? value << count : 0;
}

template <typename T>
T ShiftRight(T value, T count) {
  return static_cast<uint64_t>(count) < 64 ? value >> count : value >> 63 >> 1;
}

// Calls `visit` with a function object that combines two values of T. Not for kReplace.
template <typename T, typename Visitor>
void VisitReducer(prim::Reducer reducer, Visitor visit) {
  switch (reducer) {
    case prim::Reducer::kSum:
      return visit([](T a, T b) { return Add(a, b); });
    case prim::Reducer::kProduct:
      return visit([](T a, T b) { return Multiply(a, b); });
    case prim::Reducer::kMax:
      return visit([](T a, T b) { return Larger(a, b); });
    default:
      return visit([](T a, T b) { return Smaller(a, b); });
  }
}

}  // namespace clusterjit::eval

#endif  // CLUSTERJIT_IR_EVALUATOR_ARITHMETIC_H_
