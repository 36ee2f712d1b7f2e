// Spelled-out RotaryEmbedding, which rotates the two halves of each head against each other.

#include <algorithm>
#include <cstring>

#include "passes/rewrite/patterns/algebra.h"
#include "passes/rewrite/patterns/patterns.h"

namespace clusterjit::rewrite {
namespace {

struct Rotation {
  Variable* x;
  Variable* cosine;
  Variable* sine;
};

// The tensor whose last axis has `first` and `second` for its halves.
Variable* HalvedSource(const Variable* first, const Variable* second) {
  const std::optional<Piece> a = PieceOf(first);
  const std::optional<Piece> b = PieceOf(second);
  if (!a || !b || a->source != b->source || a->source->rank() != 4) return nullptr;
  const bool halves = a->axis == 3 && b->axis == 3 && a->begin == 0 && a->end > 0 &&
                      a->end == b->begin && b->end == 2 * a->end && a->source->dim(3) == b->end;
  return halves ? a->source : nullptr;
}

const Op* PairAlongLastAxis(const Op* concat) {
  if (concat == nullptr || concat->inputs.size() != 2) return nullptr;
  const int rank = concat->out()->rank();
  return AxisIn(concat->Int("axis", 1), rank) == rank - 1 ? concat : nullptr;
}

bool RowsRepeat(const Tensor& tensor) {
  const int64_t half = tensor.shape().back() / 2 * ByteSize(tensor.dtype());
  for (int64_t offset = 0; offset < tensor.bytes(); offset += 2 * half) {
    const char* row = tensor.data<char>() + offset;
    if (std::memcmp(row, row + half, half) != 0) return false;
  }
  return true;
}

// Whether both halves of the last axis, which has `size` elements, are always the same.
bool HasEqualHalves(const Variable* var, const Dim& size, int depth = 12) {
  if (var->rank() < 1 || var->dim(-1) != size || depth == 0) return false;
  if (var->is_constant()) return RowsRepeat(var->constant);
  const Op* op = var->producer;
  if (op == nullptr) return false;
  if (op->Is("Concat")) return PairAlongLastAxis(op) != nullptr && op->in(0) == op->in(1);
  if (op->Is("Mul")) {
    const size_t scaled = ScalarOf(op->in(0)) ? 1 : 0;
    return ScalarOf(op->in(1 - scaled)) && HasEqualHalves(op->in(scaled), size, depth - 1);
  }
  const int last = op->in(0) != nullptr ? op->in(0)->rank() - 1 : 0;
  bool keeps_rows = OnlyReshapes(*op) || op->IsAnyOf({"Cos", "Sin", "Cast", "Expand"});
  if (op->Is("Gather")) keeps_rows = AxisIn(op->Int("axis", 0), last + 1).value_or(last) < last;
  if (op->Is("Transpose")) keeps_rows = PermutationOf(*op).value_or(Ints{-1}).back() == last;
  if (op->Is("Slice")) {
    const std::optional<std::vector<Range>> ranges = RangesOf(*op);
    keeps_rows = ranges && std::ranges::count(*ranges, last, &Range::axis) == 0;
  }
  return keeps_rows && HasEqualHalves(op->in(0), size, depth - 1);
}

// What `var` is `factor` times.
Variable* Cofactor(const Rewriter& r, const Variable* var, const Variable* factor) {
  const Op* product = r.PrivateProducer(var, "Mul");
  if (product == nullptr) return nullptr;
  return product->in(0) == factor   ? product->in(1)
         : product->in(1) == factor ? product->in(0)
                                    : nullptr;
}

// x * cos + concat(-x2, x1) * sin, whose tables have each angle twice.
std::optional<Rotation> MatchWholeTables(const Rewriter& r, const Op& sum) {
  for (const auto& [straight, crossed] : BothOrders(sum)) {
    const Op* product = r.PrivateProducer(crossed, "Mul");
    if (product == nullptr) continue;
    for (const auto& [swapped, sine] : BothOrders(*product)) {
      const Op* concat = PairAlongLastAxis(r.PrivateProducer(swapped, "Concat"));
      const Op* negation = concat ? r.PrivateProducer(concat->in(0), "Neg") : nullptr;
      Variable* x = negation ? HalvedSource(concat->in(1), negation->in(0)) : nullptr;
      Variable* cosine = x ? Cofactor(r, straight, x) : nullptr;
      if (cosine && HasEqualHalves(cosine, x->dim(3)) && HasEqualHalves(sine, x->dim(3))) {
        return Rotation{x, cosine, sine};
      }
    }
  }
  return std::nullopt;
}

// concat(x1 * cos - x2 * sin, x1 * sin + x2 * cos).
std::optional<Rotation> MatchHalfTables(const Rewriter& r, const Op& concat) {
  if (PairAlongLastAxis(&concat) == nullptr) return std::nullopt;
  const Op* real = r.PrivateProducer(concat.in(0), "Sub");
  const Op* imaginary = r.PrivateProducer(concat.in(1), "Add");
  const Op* left = real ? r.PrivateProducer(real->in(0), "Mul") : nullptr;
  const Op* right = real ? r.PrivateProducer(real->in(1), "Mul") : nullptr;
  if (!imaginary || !left || !right) return std::nullopt;
  for (const auto& [first, cosine] : BothOrders(*left)) {
    for (const auto& [second, sine] : BothOrders(*right)) {
      Variable* x = HalvedSource(first, second);
      if (x == nullptr || cosine->rank() < 1 || cosine->dim(-1) * 2 != x->dim(3)) continue;
      for (const auto& [a, b] : BothOrders(*imaginary)) {
        if (Cofactor(r, a, first) == sine && Cofactor(r, b, second) == cosine) {
          return Rotation{x, cosine, sine};
        }
      }
    }
  }
  return std::nullopt;
}

// A table as the op takes it, [batch, time, pairs]. `shape` is its own, with ones in front.
Variable* Cache(Rewriter& r, Variable* table, Variable* x, const Shape& shape, int heads_axis) {
  if (shape[3] == x->dim(3)) {
    table = r.Add({"Slice",
                   {table, r.IntsConstant({0}), r.IntsConstant({shape[3].constant() / 2}),
                    r.IntsConstant({-1})}});
  }
  Ints leading;
  for (int axis = 0; axis < 4 - table->rank(); ++axis) leading.push_back(axis);
  if (!leading.empty()) table = r.Add({"Unsqueeze", {table, r.IntsConstant(leading)}});
  table = r.Add({"Squeeze", {table, r.IntsConstant({heads_axis})}});
  if (shape[0] == x->dim(0)) return table;
  Variable* batch = r.Add({"Shape", {x}, {{"end", int64_t{1}}}});
  Variable* target = r.Add({"Concat", {batch, r.IntsConstant({1, 1})}, {{"axis", int64_t{0}}}});
  return r.Add({"Expand", {table, target}});
}

bool FuseRotaryEmbedding(Rewriter& r, Op& op) {
  if (!IsFusibleFloat(op.out()->dtype())) return false;
  const std::optional<Rotation> match =
      op.Is("Add") ? MatchWholeTables(r, op) : MatchHalfTables(r, op);
  if (!match || !HaveSameShape(match->cosine, match->sine) || match->cosine->rank() > 4)
    return false;
  Variable* x = match->x;
  Shape shape = match->cosine->shape();
  shape.insert(shape.begin(), 4 - shape.size(), 1);
  // The tables have the time axis, and broadcast along the heads.
  const int heads_axis = shape[1] == 1 && shape[2] == x->dim(2) ? 1 : 2;
  const Dim heads = x->dim(heads_axis);
  if (shape[heads_axis] != 1 || shape[3 - heads_axis] != x->dim(3 - heads_axis) ||
      (shape[0] != 1 && shape[0] != x->dim(0)) ||
      (heads_axis == 2 && (!heads.is_constant() || heads == 0))) {
    return false;
  }
  Variable* cosine = Cache(r, match->cosine, x, shape, heads_axis);
  Variable* sine = Cache(r, match->sine, x, shape, heads_axis);
  if (heads_axis == 1) return r.Replace(op, {"RotaryEmbedding", {x, cosine, sine}});

  const int64_t size = x->dim(3).constant();
  Variable* joined = r.Add({"Reshape", {x, r.IntsConstant({0, 0, heads.constant() * size})}});
  Variable* rotated =
      r.Add({"RotaryEmbedding", {joined, cosine, sine}, {{"num_heads", heads.constant()}}});
  return r.Replace(op, {"Reshape", {rotated, r.IntsConstant({0, 0, heads.constant(), size})}});
}

}  // namespace

void AddRotaryPatterns(Patterns& patterns) {
  patterns.push_back({.name = "rotary-embedding",
                      .summary = "Fuses the rotation of each head's halves into RotaryEmbedding",
                      .first_opset = 23,
                      .roots = {"Add", "Concat"},
                      .apply = FuseRotaryEmbedding,
                      .waits = true});
}

}  // namespace clusterjit::rewrite
