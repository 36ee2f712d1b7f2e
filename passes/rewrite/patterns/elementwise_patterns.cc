// Casts, logic and arithmetic that do less than they spell out.

#include <algorithm>
#include <cmath>

#include "passes/rewrite/patterns/patterns.h"

namespace clusterjit::rewrite {
namespace {

bool IsNumber(DType t) { return IsFloat(t) || IsInteger(t) || t == DType::kBool; }

// The bits of an integer's magnitude, or of a float's significand.
int Digits(DType t) {
  if (t == DType::kBool) return 1;
  if (IsInteger(t)) return 8 * ByteSize(t) - (IsSigned(t) ? 1 : 0);
  if (IsHalf(t)) return t == DType::kF16 ? 11 : 8;
  return t == DType::kF32 ? 24 : 53;
}

// Whether `to` has every value of `from`.
bool Holds(DType to, DType from) {
  if (from == to) return true;
  if (IsFloat(from)) return IsFloat(to) && ByteSize(to) > ByteSize(from);
  return Digits(to) >= Digits(from) && (!IsSigned(from) || IsSigned(to) || IsFloat(to));
}

bool RemoveCast(Rewriter& r, Op& op) {
  const DType from = op.in(0)->dtype();
  // A cast among the 8-bit floats can saturate, even to the same type.
  return from != DType::kUnknown && !IsStorageOnly(from) && from == op.out()->dtype() &&
         r.Forward(op.out(), op.in(0));
}

bool ResolveCastLike(Rewriter& r, Op& op) {
  if (op.in(1)->dtype() == DType::kUnknown) return false;
  Attributes attributes = op.node.attributes;
  attributes["to"] = static_cast<int64_t>(op.in(1)->dtype());
  return r.Replace(op, {"Cast", {op.in(0)}, attributes});
}

bool MergeCasts(Rewriter& r, Op& op) {
  const Op* inner = r.Producer(op.in(0), "Cast");
  if (inner == nullptr) return false;
  const DType from = inner->in(0)->dtype(), middle = op.in(0)->dtype(), to = op.out()->dtype();
  if (!IsNumber(from) || !IsNumber(middle) || !IsNumber(to) || !Holds(middle, from)) return false;
  // An integer that is out of range wraps, but a float does not.
  if (IsInteger(from) && IsFloat(middle) && IsInteger(to) && !Holds(to, from)) return false;
  return r.Replace(op, {"Cast", {inner->in(0)}, op.node.attributes});
}

bool SwapWhere(Rewriter& r, Op& op) {
  const Op* negation = r.Producer(op.in(0), "Not");
  return negation && r.Replace(op, {"Where", {negation->in(0), op.in(2), op.in(1)}});
}

bool MergeNots(Rewriter& r, Op& op) {
  const Op* inner = r.Producer(op.in(0), "Not");
  return inner && r.Forward(op.out(), inner->in(0));
}

bool IsFilledWith(const Variable* var, double value) {
  const Tensor& tensor = var->constant;
  if (!IsNumber(tensor.dtype()) || tensor.size() == 0) return false;
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const double element = tensor.DoubleAt(i);
    if (element != value || std::signbit(element) != std::signbit(value)) return false;
  }
  return true;
}

bool LeavesShapeOf(const Variable* kept, const Variable* other) {
  return other->rank() == 0 || (kept->rank() >= 0 && BroadcastsInto(other, kept->shape()));
}

bool RemoveNeutralOperand(Rewriter& r, Op& op) {
  double neutral = op.IsAnyOf({"Add", "Sub", "Or"}) ? 0 : 1;
  // Adding +0 turns -0 into +0.
  if (op.Is("Add") && !IsInteger(op.out()->dtype())) neutral = -0.0;
  const bool commutes = op.IsAnyOf({"Add", "Mul", "And", "Or"});
  for (const auto& [x, other] : BothOrders(op)) {
    if (IsFilledWith(other, neutral) && LeavesShapeOf(x, other)) return r.Forward(op.out(), x);
    if (!commutes) break;
  }
  return false;
}

bool RemoveConstantWhere(Rewriter& r, Op& op) {
  const bool always = IsFilledWith(op.in(0), 1);
  if (!always && !IsFilledWith(op.in(0), 0)) return false;
  Variable* chosen = op.in(always ? 1 : 2);
  return HaveSameShape(chosen, op.out()) && r.Forward(op.out(), chosen);
}

}  // namespace

void AddElementwisePatterns(Patterns& patterns) {
  constexpr int kAny = kFirstNumpyOpset;
  patterns.insert(
      patterns.end(),
      {{"cast-like",
        "Turns a CastLike to a known type into Cast",
        15,
        {"CastLike"},
        ResolveCastLike},
       {"cast-chain", "Skips a Cast that loses nothing before another", kAny, {"Cast"}, MergeCasts},
       {"cast-no-op", "Removes a Cast to the input's type", kAny, {"Cast"}, RemoveCast},
       {"not-chain", "Removes two Nots in a row", kAny, {"Not"}, MergeNots},
       {"not-where", "Swaps the branches of a Where in place of a Not", 9, {"Where"}, SwapWhere},
       {"where-no-op",
        "Removes a Where that always picks the same input",
        9,
        {"Where"},
        RemoveConstantWhere},
       {"arithmetic-no-op",
        "Removes x*1, x/1, x-0, integer x+0, Pow(x, 1), And(x, true) and Or(x, false)",
        kAny,
        {"Add", "Sub", "Mul", "Div", "Pow", "And", "Or"},
        RemoveNeutralOperand}});
}

}  // namespace clusterjit::rewrite
