// Elementwise functions of one operand.

#include "frontend/ops/families.h"
#include "frontend/ops/op_context.h"
#include "frontend/ops/shared/casts.h"
#include "frontend/ops/shared/numeric.h"

namespace clusterjit {
namespace {

using prim::Op;

// Zeros and NaN are their own sign.
Value Sign(Value x) {
  if (IsUnsigned(x.dtype())) return Minimum(x, 1);
  return Select(Gt(x, 0), 1, Select(Lt(x, 0), -1, x));
}

absl::Status LowerErf(OpContext& c) {
  const Value x = c.input(0);
  return c.Return(Convert(Unary(Op::kErf, AsReal(x)), x.dtype()));
}

absl::Status LowerIsInf(OpContext& c) {
  const Value x = Decode(c.input(0));
  const bool positive = c.Int("detect_positive", 1) != 0;
  const bool negative = c.Int("detect_negative", 1) != 0;
  if (positive && negative) return c.Return(Eq(Abs(x), kInfinity));
  if (positive || negative) return c.Return(Eq(x, positive ? kInfinity : -kInfinity));
  return c.Return(Filled(c.builder(), DType::kBool, x.shape(), 0));
}

absl::Status LowerIsNaN(OpContext& c) {
  const Value x = Decode(c.input(0));
  return c.Return(Ne(x, x));
}

}  // namespace

void AddUnaryOps(OpTable& table) {
  const auto add = [&table](const char* name, std::function<absl::Status(OpContext&)> lower) {
    table.Add({.name = name, .lower = std::move(lower), .flops = PerOutputElement(1)});
  };
  constexpr std::pair<const char*, Op> kPrimitives[] = {
      {"Abs", Op::kAbs},     {"Acos", Op::kAcos}, {"Acosh", Op::kAcosh}, {"Asin", Op::kAsin},
      {"Asinh", Op::kAsinh}, {"Atan", Op::kAtan}, {"Atanh", Op::kAtanh}, {"BitwiseNot", Op::kNot},
      {"Ceil", Op::kCeil},   {"Cos", Op::kCos},   {"Cosh", Op::kCosh},   {"Exp", Op::kExp},
      {"Floor", Op::kFloor}, {"Log", Op::kLog},   {"Neg", Op::kNeg},     {"Not", Op::kNot},
      {"Round", Op::kRound}, {"Sin", Op::kSin},   {"Sinh", Op::kSinh},   {"Sqrt", Op::kSqrt},
      {"Tan", Op::kTan},     {"Tanh", Op::kTanh}};
  for (const auto& [name, op] : kPrimitives) {
    add(name, [op](OpContext& c) { return c.Return(Unary(op, c.input(0))); });
  }
  for (const auto& [name, op] : {std::pair("Expm1", Op::kExpm1), std::pair("Log1p", Op::kLog1p)}) {
    table.Add({.name = name,
               .signatures = {{29, "input:T", "output:T", ""}},
               .lower = [op](OpContext& c) { return c.Return(Unary(op, c.input(0))); },
               .flops = PerOutputElement(1)});
  }
  add("Erf", LowerErf);
  add("IsInf", LowerIsInf);
  add("IsNaN", LowerIsNaN);
  add("Reciprocal", [](OpContext& c) { return c.Return(1 / c.input(0)); });
  add("Sign", [](OpContext& c) { return c.Return(Sign(c.input(0))); });
}

}  // namespace clusterjit
