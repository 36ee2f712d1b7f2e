#ifndef CLUSTERJIT_PASSES_REWRITE_PATTERNS_ALGEBRA_H_
#define CLUSTERJIT_PASSES_REWRITE_PATTERNS_ALGEBRA_H_

#include <optional>
#include <string_view>
#include <vector>

#include "passes/rewrite/rewriter.h"

// Reading float formulas however a model orders and groups them.
namespace clusterjit::rewrite {

// The fused ops hold their constants, and may compute, in float32: float64 would lose by them.
inline bool IsFusibleFloat(DType dtype) { return IsFloat(dtype) && dtype != DType::kF64; }

// Whether a model's constant is `exact`, as people write it and `dtype` rounds it.
bool IsAbout(double value, double exact, DType dtype);

struct ScaledProduct {
  double scale = 1;
  std::vector<Variable*> factors;
};

// The result of `op`, through the Muls and the divisions by constants that only it uses.
ScaledProduct FactorsOf(const Rewriter& r, const Op& op);
// `var` as a constant times one other value, which may be `var` itself.
std::pair<double, Variable*> WithoutScale(const Rewriter& r, Variable* var);

// For an Add or Mul that only one node uses: its constant operand, and the other.
std::optional<std::pair<double, Variable*>> SplitOffScalar(const Rewriter& r, const Variable* var,
                                                           std::string_view type);

// A reduction that keeps its axes.
struct Reduction {
  Variable* input;
  Ints axes;  // Ascending, and counted from the end.
};
std::optional<Reduction> ReductionOf(const Op* op);

// A tensor of `dtype` and `shape` that is filled with `value`.
std::optional<Tensor> Filled(DType dtype, const Extents& shape, double value);

}  // namespace clusterjit::rewrite

#endif  // CLUSTERJIT_PASSES_REWRITE_PATTERNS_ALGEBRA_H_
