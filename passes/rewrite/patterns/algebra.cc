#include "passes/rewrite/patterns/algebra.h"

#include <algorithm>
#include <cmath>

#include "ir/builder.h"

namespace clusterjit::rewrite {
namespace {

// No formula that we look for is deeper.
constexpr int kMaxDepth = 6;

bool IsProduct(const Op& op) { return op.Is("Mul") || (op.Is("Div") && ScalarOperand(op, 1)); }

void Collect(const Rewriter& r, const Op& op, int depth, ScaledProduct& product) {
  for (size_t i = 0; i < 2; ++i) {
    Variable* input = op.in(i);
    const Op* inner = input->users.size() == 1 ? r.Producer(input) : nullptr;
    if (const std::optional<double> scalar = ScalarOperand(op, i)) {
      product.scale *= op.Is("Div") && i == 1 ? 1 / *scalar : *scalar;
    } else if (inner != nullptr && IsProduct(*inner) && depth < kMaxDepth) {
      Collect(r, *inner, depth + 1, product);
    } else {
      product.factors.push_back(input);
    }
  }
}

}  // namespace

bool IsAbout(double value, double exact, DType dtype) {
  const double tolerance = dtype == DType::kBF16 ? 0x1p-7 : dtype == DType::kF16 ? 0x1p-10 : 1e-5;
  return std::abs(value - exact) <= tolerance * std::abs(exact);
}

ScaledProduct FactorsOf(const Rewriter& r, const Op& op) {
  if (!IsProduct(op)) return {.factors = {op.out()}};
  ScaledProduct product;
  Collect(r, op, 0, product);
  return product;
}

std::pair<double, Variable*> WithoutScale(const Rewriter& r, Variable* var) {
  const Op* op = var->users.size() == 1 ? r.Producer(var) : nullptr;
  if (op == nullptr || !IsProduct(*op)) return {1, var};
  const ScaledProduct product = FactorsOf(r, *op);
  if (product.factors.size() != 1) return {1, var};
  return {product.scale, product.factors[0]};
}

std::optional<std::pair<double, Variable*>> SplitOffScalar(const Rewriter& r, const Variable* var,
                                                           std::string_view type) {
  const Op* op = r.PrivateProducer(var, type);
  for (size_t i = 0; op != nullptr && i < 2; ++i) {
    if (const std::optional<double> scalar = ScalarOperand(*op, i)) {
      return std::pair(*scalar, op->in(1 - i));
    }
  }
  return std::nullopt;
}

std::optional<Reduction> ReductionOf(const Op* op) {
  if (op == nullptr || op->Int("keepdims", 1) == 0) return std::nullopt;
  const int rank = op->in(0)->rank();
  std::optional<Ints> axes = IntsOperand(*op, 1, "axes");
  if (!axes || axes->empty()) return std::nullopt;
  if (rank >= 0) {
    axes = AxesIn(axes, rank);
    if (!axes) return std::nullopt;
    for (int64_t& axis : *axes) axis -= rank;
  }
  std::ranges::sort(*axes);
  if (axes->back() >= 0 || std::ranges::adjacent_find(*axes) != axes->end()) return std::nullopt;
  return Reduction{op->in(0), *std::move(axes)};
}

std::optional<Tensor> Filled(DType dtype, const Extents& shape, double value) {
  ShapeEnv env;
  Builder builder(env);
  const absl::StatusOr<Tensor> tensor =
      builder.AsTensor(BroadcastTo(builder.Scalar(dtype, value), ToShape(shape)));
  return tensor.ok() ? std::optional(*tensor) : std::nullopt;
}

}  // namespace clusterjit::rewrite
