// Spelled-out Attention: softmax(scale * Q K' + mask) V.

#include <algorithm>
#include <cmath>
#include <limits>

#include "passes/rewrite/patterns/algebra.h"
#include "passes/rewrite/patterns/patterns.h"

namespace clusterjit::rewrite {
namespace {

constexpr double kHidden = -std::numeric_limits<double>::infinity();

struct Scores {
  Variable* query;
  Variable* transposed_key;
  double scale;
  Variable* mask = nullptr;
  // For a mask that is a Where's condition: the value with which it lets a score through.
  std::optional<bool> keeps_if;
};

std::optional<Scores> MatchProduct(const Rewriter& r, Variable* var) {
  const auto [scale, product] = WithoutScale(r, var);
  const Op* matmul = r.PrivateProducer(product, "MatMul");
  if (matmul == nullptr) return std::nullopt;
  const auto [query_scale, query] = WithoutScale(r, matmul->in(0));
  const auto [key_scale, key] = WithoutScale(r, matmul->in(1));
  return Scores{query, key, scale * query_scale * key_scale};
}

std::optional<Scores> MatchScores(const Rewriter& r, Variable* var) {
  if (const Op* sum = r.PrivateProducer(var, "Add")) {
    for (const auto& [product, mask] : BothOrders(*sum)) {
      std::optional<Scores> scores = product != mask ? MatchProduct(r, product) : std::nullopt;
      if (!scores) continue;
      scores->mask = mask;
      return scores;
    }
  }
  if (const Op* where = r.PrivateProducer(var, "Where")) {
    for (const size_t kept : {1, 2}) {
      const Variable* fill = where->in(3 - kept);
      std::optional<Scores> scores = MatchProduct(r, where->in(kept));
      if (!scores || ScalarOf(fill) != kHidden || fill->rank() > scores->query->rank()) continue;
      scores->mask = where->in(0);
      scores->keeps_if = kept == 1;
      return scores;
    }
  }
  return MatchProduct(r, var);
}

// PyTorch gives a query that may see no key zeros, as Where(IsNaN(p), 0, p). Returns p.
Variable* WithoutNanGuard(const Rewriter& r, const Variable* var) {
  const Op* where = r.PrivateProducer(var, "Where");
  const Op* test = where ? r.PrivateProducer(where->in(0), "IsNaN") : nullptr;
  if (test == nullptr || test->in(0) != where->in(2) || ScalarOf(where->in(1)) != 0.0)
    return nullptr;
  return where->in(2)->users.size() == 2 && HaveSameShape(var, where->in(2)) ? where->in(2)
                                                                             : nullptr;
}

// The op broadcasts only its mask, and that must not make the scores larger.
bool ShapesFit(const Scores& scores, const Variable* value) {
  const Variable* query = scores.query;
  const Variable* key = scores.transposed_key;
  const int rank = query->rank();
  if ((rank != 3 && rank != 4) || key->rank() != rank || value->rank() != rank) return false;
  for (int axis = 0; axis < rank - 2; ++axis) {
    if (key->dim(axis) != query->dim(axis) || value->dim(axis) != query->dim(axis)) return false;
  }
  if (key->dim(-1) != value->dim(-2)) return false;
  if (scores.mask == nullptr) return true;
  // The product with the values fails if the mask has more keys than they do.
  Shape shape = query->shape();
  if (scores.mask->rank() > 0) shape.back() = scores.mask->dim(-1);
  return BroadcastsInto(scores.mask, shape);
}

Variable* Scalar(Rewriter& r, const char* name, DType dtype, double value) {
  return r.Constant(name, *Filled(dtype, {}, value));
}

double Lowest(DType dtype) {
  if (dtype == DType::kF32) return std::numeric_limits<float>::lowest();
  return dtype == DType::kF16 ? -0x1.ffcp15 : -0x1.fep127;
}

bool IsMadeWith(const Variable* var, double number, int depth = 8) {
  for (int64_t i = 0; IsFloat(var->constant.dtype()) && i < var->constant.size(); ++i) {
    if (var->constant.DoubleAt(i) == number) return true;
  }
  const Op* op = var->producer;
  return op != nullptr && depth > 0 && op->inputs.size() <= 5 &&
         std::ranges::any_of(op->inputs, [&](const Variable* input) {
           return input && IsFloat(input->dtype()) && IsMadeWith(input, number, depth - 1);
         });
}

// Many models hide a key with the lowest float. Where that hides all of a query's keys the formula
// gives the values' mean, but ONNX Runtime's Attention gives zeros. A little more is safe.
Variable* WithoutLowest(Rewriter& r, Variable* mask, DType dtype) {
  if (!IsMadeWith(mask, Lowest(dtype))) return mask;
  Variable* is_lowest = r.Add({"Equal", {mask, Scalar(r, "lowest", dtype, Lowest(dtype))}});
  return r.Add({"Where", {is_lowest, Scalar(r, "low", dtype, Lowest(dtype) * (1 - 0x1p-7)), mask}});
}

Variable* AdditiveMask(Rewriter& r, const Scores& scores) {
  if (!scores.keeps_if) return WithoutLowest(r, scores.mask, scores.query->dtype());
  Variable* seen = Scalar(r, "zero", scores.query->dtype(), 0);
  Variable* hidden = Scalar(r, "hidden", scores.query->dtype(), kHidden);
  if (!*scores.keeps_if) std::swap(seen, hidden);
  return r.Add({"Where", {scores.mask, seen, hidden}});
}

// Runtimes want a row for each query and a column for each key, and the batch before the heads.
Variable* FullMask(Rewriter& r, Variable* mask, Variable* query, Variable* value) {
  if (mask->rank() < 2 || mask->dim(-2) != query->dim(-2) || mask->dim(-1) != value->dim(-2)) {
    const Attributes length = {{"start", int64_t{-2}}, {"end", int64_t{-1}}};
    Variable* queries = r.Add({"Shape", {query}, length});
    Variable* keys = r.Add({"Shape", {value}, length});
    mask = r.Add({"Expand", {mask, r.Add({"Concat", {queries, keys}, {{"axis", int64_t{0}}}})}});
  }
  if (mask->rank() != 3) return mask;
  return r.Add({"Unsqueeze", {mask, r.IntsConstant({query->rank() == 3 ? 1 : 0})}});
}

bool FuseAttention(Rewriter& r, Op& op) {
  const DType dtype = op.out()->dtype();
  const Variable* unguarded = WithoutNanGuard(r, op.in(0));
  const Op* softmax = unguarded != nullptr ? r.Producer(unguarded, "Softmax")
                                           : r.PrivateProducer(op.in(0), "Softmax");
  Variable* value = op.in(1);
  if (softmax == nullptr || !IsFusibleFloat(dtype) || value == op.in(0)) return false;
  const std::optional<Scores> scores = MatchScores(r, softmax->in(0));
  if (!scores || !ShapesFit(*scores, value)) return false;
  const int rank = scores->query->rank();
  // The op's definition takes the scale's square root.
  const auto scale = static_cast<float>(scores->scale);
  if (AxisIn(softmax->Int("axis", -1), rank) != rank - 1 || !std::isnormal(scale) || scale < 0) {
    return false;
  }

  Variable* key = r.Add({"Transpose",
                         {scores->transposed_key},
                         {{"perm", rank == 4 ? Ints{0, 1, 3, 2} : Ints{0, 2, 1}}}});
  NewOp attention{"Attention", {scores->query, key, value}, {{"scale", scale}}};
  if (rank == 3) {
    attention.attributes["q_num_heads"] = attention.attributes["kv_num_heads"] = int64_t{1};
  }
  if (scores->mask == nullptr) return r.Replace(op, attention);
  Variable* mask = AdditiveMask(r, *scores);
  attention.inputs.push_back(FullMask(r, mask, scores->query, value));
  if (unguarded == nullptr) return r.Replace(op, attention);

  if (mask->rank() > 0) mask = r.Add({"ReduceMax", {mask, r.IntsConstant({-1})}});
  Variable* sees_nothing = r.Add({"Equal", {mask, Scalar(r, "hidden", dtype, kHidden)}});
  return r.Replace(op, {"Where", {sees_nothing, Scalar(r, "zero", dtype, 0), r.Add(attention)}});
}

const Op* HeadsTranspose(const Rewriter& r, const Variable* var) {
  const Op* transpose = r.PrivateProducer(var, "Transpose");
  return transpose != nullptr && PermutationOf(*transpose) == Ints{0, 2, 1, 3} ? transpose
                                                                               : nullptr;
}

// Whether `joined` is [batch, time, heads * size] and `split` is [batch, time, heads, size].
bool JoinsHeads(const Variable* joined, const Variable* split) {
  return split->rank() == 4 && split->dim(2).is_constant() && split->dim(2) != 0 &&
         joined->facts.shape == Shape{split->dim(0), split->dim(1), split->dim(2) * split->dim(3)};
}

bool FuseHeads(Rewriter& r, Op& op) {
  const Op* back = HeadsTranspose(r, op.in(0));
  const Op* attention = back ? r.PrivateProducer(back->in(0), "Attention") : nullptr;
  if (!attention || attention->outputs.size() != 1 || !JoinsHeads(op.out(), op.in(0))) return false;
  NewOp fused{"Attention", attention->inputs, attention->node.attributes};
  for (int i = 0; const char* heads : {"q_num_heads", "kv_num_heads", "kv_num_heads"}) {
    Variable*& input = fused.inputs[i++];
    const Op* transpose = HeadsTranspose(r, input);
    const Op* split = transpose ? r.Producer(transpose->in(0), "Reshape") : nullptr;
    if (split == nullptr || !JoinsHeads(split->in(0), split->out())) return false;
    input = split->in(0);
    fused.attributes[heads] = split->out()->dim(2).constant();
  }
  return r.Replace(op, fused);
}

}  // namespace

void AddAttentionPatterns(Patterns& patterns) {
  patterns.insert(patterns.end(),
                  {{.name = "attention",
                    .summary = "Fuses two MatMuls, the scale, the mask and Softmax into Attention",
                    .first_opset = 23,
                    .roots = {"MatMul"},
                    .apply = FuseAttention,
                    .waits = true},
                   {.name = "heads-into-attention",
                    .summary = "Moves the splitting and joining of heads into Attention",
                    .first_opset = 23,
                    .roots = {"Reshape"},
                    .apply = FuseHeads,
                    .waits = true}});
}

}  // namespace clusterjit::rewrite
