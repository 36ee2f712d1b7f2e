// Gathers the ops around a product of two matrices into one Gemm.

#include "passes/rewrite/patterns/patterns.h"

namespace clusterjit::rewrite {
namespace {

constexpr int kFirstOpsetWithOptionalBias = 11;

// Runtimes have Gemm for floats only.
bool MultipliesMatrices(const Op& op) {
  return op.in(0)->rank() == 2 && op.in(1)->rank() == 2 && IsFloat(op.out()->dtype());
}

bool MatMulAddToGemm(Rewriter& r, Op& op) {
  for (const auto& [product, bias] : BothOrders(op)) {
    const Op* inner = r.PrivateProducer(product, "MatMul");
    if (inner == nullptr) inner = r.PrivateProducer(product, "Gemm");
    if (inner == nullptr || product == bias || inner->in(2) != nullptr ||
        !MultipliesMatrices(*inner) || product->rank() != 2 ||
        !BroadcastsInto(bias, product->shape())) {
      continue;
    }
    Attributes attributes = inner->node.attributes;
    attributes.erase("beta");
    return r.Replace(op, {"Gemm", {inner->in(0), inner->in(1), bias}, attributes});
  }
  return false;
}

bool TransposeIntoGemm(Rewriter& r, Op& op) {
  if (op.Is("MatMul") && (r.opset() < kFirstOpsetWithOptionalBias || !MultipliesMatrices(op))) {
    return false;
  }
  NewOp gemm{"Gemm", op.inputs, op.node.attributes};
  for (int i = 0; const char* flag : {"transA", "transB"}) {
    Variable*& input = gemm.inputs[i++];
    const Op* transpose = r.Producer(input, "Transpose");
    if (transpose == nullptr || PermutationOf(*transpose) != Ints{1, 0}) continue;
    input = transpose->in(0);
    gemm.attributes[flag] = int64_t{op.Int(flag, 0) == 0};
  }
  return gemm.inputs != op.inputs && r.Replace(op, gemm);
}

}  // namespace

void AddGemmPatterns(Patterns& patterns) {
  patterns.insert(patterns.end(), {{"matmul-add-to-gemm",
                                    "Turns a product of two matrices and an Add into Gemm",
                                    kFirstNumpyOpset,
                                    {"Add"},
                                    MatMulAddToGemm},
                                   {"transpose-into-gemm",
                                    "Moves the Transpose of a matrix into Gemm's attributes",
                                    kFirstNumpyOpset,
                                    {"Gemm", "MatMul"},
                                    TransposeIntoGemm}});
}

}  // namespace clusterjit::rewrite
