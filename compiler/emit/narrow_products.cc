#include "compiler/emit/narrow_products.h"

#include <utility>

#include "compiler/emit/neon_products.h"
#include "compiler/emit/x86_products.h"

namespace clusterjit::emit {
namespace {

using ByteProducts = Capabilities::ByteProducts;

// Eight of AddNibbleProducts(), in pairs, total at most 8 * 2 * 15 * 128, which int16 holds.
constexpr int64_t kStepsInInt16 = 4;

ByteProducts ByteProductsOf(const Emitter& e) { return e.target().capabilities().byte_products; }

// Adds neighbouring int16 to int32.
Val AddWordPairs(Val words) {
  Emitter& e = *words.emitter;
  return MultiplyWordPairs(e.Bitcast(words, DType::kI32),
                           e.Bitcast(e.Constant(DType::kI16, 1, words.lanes), DType::kI32));
}

// Adds to each lane of `sum` the products of numbers of 8 or 16 bits. Bytes of `a` are unsigned,
// unless the target multiplies signed ones.
Val AddInLanes(Val sum, Val a, Val b, int bits) {
  const Capabilities can = a.emitter->target().capabilities();
  if (can.emulates_products) {
    const bool is_unsigned = bits == 8 && !can.multiplies_signed_bytes();
    for (int above = 0; above < 32; above += bits) {
      const auto part = [&](Val x) { return (x << above) >> (32 - bits); };
      sum = sum + (is_unsigned ? part(a) & 0xFF : part(a)) * part(b);
    }
    return sum;
  }
  switch (can.byte_products) {
    case ByteProducts::kMixedPairs:
      return sum + (bits == 8 ? AddWordPairs(MultiplyBytePairs(a, b)) : MultiplyWordPairs(a, b));
    case ByteProducts::kMixedQuads:
      return AddMixedProducts(sum, a, b, bits);
    case ByteProducts::kSignedWords:
      return AddSignedPairs(sum, a, b);
    case ByteProducts::kSignedQuads:
      return AddSignedQuads(sum, a, b);
  }
}

// The low or the high half of each byte.
Val Nibbles(Val word, int half) {
  Emitter& e = *word.emitter;
  if (!e.target().capabilities().shifts_bytes) return (word >> 4 * half) & 0x0F0F0F0F;
  const Val bytes = e.Bitcast(word, DType::kU8);
  return e.Bitcast(half == 0 ? bytes & 0x0F : bytes >> 4, DType::kI32);
}

// Without an instruction that adds quads, `sum` is int16, in two or four times the lanes.
Val AddNibbleProducts(Val sum, Val bytes, Val nibbles) {
  if (sum.dtype != DType::kI16)
    return AddProducts(DotProduct::kWhole, sum, bytes, nibbles, DType::kI8);
  return sum + (sum.lanes == 2 * bytes.lanes ? MultiplyBytePairs(nibbles, bytes)
                                             : MultiplySignedBytes(bytes, nibbles));
}

// Adds to `sums` the products of `count` steps from `first` on.
Vals AddNibbleSteps(Frame& frame, const compiler::Stage& stage, const std::vector<Point>& tile,
                    int vectors, const Dim& first, int64_t count, Vals sums) {
  Emitter& e = frame.emitter;
  const compiler::Contraction& c = *stage.contraction;
  const bool has_pairs = ByteProductsOf(e) == ByteProducts::kMixedPairs;
  const bool is_wide = !has_pairs && ByteProductsOf(e) != ByteProducts::kSignedWords;
  Vals running =
      is_wide ? sums : Vals(sums.size(), e.Constant(DType::kI16, 0, (has_pairs ? 2 : 4) * c.lanes));
  for (int64_t step = 0; step < count; ++step) {
    const auto at_step = [&](size_t k) { return tile[k].At(stage.reduced[1].id, first + step); };
    Vals words;
    for (int j = 0; j < vectors; ++j) words.push_back(e.Splat(at_step(j).Evaluate(c.rhs), c.lanes));
    for (const int half : {0, 1}) {
      Vals nibbles;
      for (const Val& word : words) nibbles.push_back(Nibbles(word, half));
      for (size_t row = 0; row < tile.size(); row += vectors) {
        const Val address = at_step(row).Address(stage.exprs[c.lhs].access, DType::kI8);
        const Val bytes =
            e.Splat(e.Load(frame.Address(address, half, DType::kI32), DType::kI32), c.lanes);
        for (int j = 0; j < vectors; ++j)
          running[row + j] = AddNibbleProducts(running[row + j], bytes, nibbles[j]);
      }
    }
  }
  if (is_wide) return running;
  for (size_t k = 0; k < sums.size(); ++k)
    sums[k] = has_pairs ? sums[k] + AddWordPairs(running[k]) : AddWordQuads(sums[k], running[k]);
  return sums;
}

// The same for codes of 8 bits.
Vals AddByteSteps(Frame& frame, const compiler::Stage& stage, const std::vector<Point>& tile,
                  int vectors, const Dim& first, int64_t count, Vals sums) {
  Emitter& e = frame.emitter;
  const compiler::Contraction& c = *stage.contraction;
  const std::vector<DotProduct> forms =
      ByteProductsOf(e) == ByteProducts::kMixedPairs
          ? std::vector{DotProduct::kEvenBytes, DotProduct::kOddBytes}
          : std::vector{DotProduct::kWhole};
  for (int64_t step = 0; step < count; ++step) {
    const auto at_step = [&](size_t k) { return tile[k].At(stage.reduced[1].id, first + step); };
    for (const DotProduct form : forms) {
      Vals codes;
      for (int j = 0; j < vectors; ++j)
        codes.push_back(FactorOf(form, e.Splat(at_step(j).Evaluate(c.rhs), c.lanes), DType::kU8));
      for (size_t row = 0; row < tile.size(); row += vectors) {
        const Val address = at_step(row).Address(stage.exprs[c.lhs].access, DType::kI8);
        const Val bytes =
            FactorOf(form, e.Splat(e.LoadInOrder(address, DType::kI32, 1), c.lanes), DType::kI8);
        for (int j = 0; j < vectors; ++j)
          sums[row + j] = AddProducts(form, sums[row + j], bytes, codes[j], DType::kI8);
      }
    }
  }
  return sums;
}

// The same for either width, on the steps that one register of each row's bytes serves.
Vals AddStepsByLane(Frame& frame, const compiler::Stage& stage, const std::vector<Point>& tile,
                    int vectors, const Dim& first, int64_t count, Vals sums) {
  Emitter& e = frame.emitter;
  const compiler::Contraction& c = *stage.contraction;
  const auto at = [&](size_t k, int64_t step) {
    return tile[k].At(stage.reduced[1].id, first + step);
  };
  Vals rows;
  for (size_t row = 0; row < tile.size(); row += vectors) {
    const Val address = at(row, 0).Address(stage.exprs[c.lhs].access, DType::kI8);
    rows.push_back(e.LoadInOrder(address, DType::kI32, c.lanes));
  }
  const int parts = 8 / c.code_bits;
  for (int step = 0; step < count; ++step) {
    for (int j = 0; j < vectors; ++j) {
      // A packed panel has room for whole vectors.
      const Val address = at(j, step).Address(stage.exprs[c.rhs].access, DType::kI32);
      const Val word = e.LoadInOrder(address, DType::kI32, c.lanes);
      for (int part = 0; part < parts; ++part) {
        const Val codes = parts == 1 ? word : Nibbles(word, part);
        for (size_t i = 0; i < rows.size(); ++i) {
          Val& sum = sums[i * vectors + j];
          sum = AddInLanes(sum, e.RepeatLane(rows[i], step * parts + part), codes, 8);
        }
      }
    }
  }
  return sums;
}

Val AddBfloat16Products(Val sum, Val a, Val b) {
  Emitter& e = *a.emitter;
  if (e.target().capabilities().multiplies_bfloat16_pairs) return AddBfloat16Pairs(sum, a, b);
  const auto first = [&](Val pair) { return e.Bitcast(pair << 16, DType::kF32); };
  const auto second = [&](Val pair) { return e.Bitcast(pair & -65536, DType::kF32); };
  return e.Fma(first(a), first(b), e.Fma(second(a), second(b), sum));
}

}  // namespace

Val FactorOf(DotProduct form, Val x, DType narrow) {
  if (form == DotProduct::kWhole) return x;
  Emitter& e = *x.emitter;
  const Val words = e.Bitcast(x, narrow == DType::kI8 ? DType::kI16 : DType::kU16);
  return e.Bitcast((form == DotProduct::kEvenBytes ? words << 8 : words) >> 8, DType::kI32);
}

Val StartProducts(Emitter& e, DType sum_type, int lanes) {
  const bool has_halves = IsInteger(sum_type) && ByteProductsOf(e) == ByteProducts::kSignedWords;
  return e.Constant(sum_type, 0, has_halves ? 2 * lanes : lanes);
}

Val AddProducts(DotProduct form, Val sum, Val a, Val b, DType narrow) {
  if (narrow == DType::kBF16) return AddBfloat16Products(sum, a, b);
  if (narrow == DType::kI16 || form != DotProduct::kWhole) return AddInLanes(sum, a, b, 16);
  if (narrow == DType::kI8 && !a.emitter->target().capabilities().multiplies_signed_bytes())
    std::swap(a, b);
  return AddInLanes(sum, a, b, 8);
}

Val FinishProducts(Val sum, int lanes) { return sum.lanes == lanes ? sum : JoinHalves(sum); }

bool HasProductsByLane(const Target& target) {
  const Capabilities can = target.capabilities();
  return can.multiplies_by_lane && can.byte_products == ByteProducts::kSignedQuads;
}

Vals SumBlockProducts(Frame& frame, const compiler::Stage& stage, const std::vector<Point>& tile,
                      int vectors) {
  Emitter& e = frame.emitter;
  const int lanes = stage.contraction->lanes;
  const int code_bits = stage.contraction->code_bits;
  const int64_t steps = stage.reduced[1].extent.constant();
  const bool is_by_lane = HasProductsByLane(e.target());
  const int64_t run = is_by_lane                   ? lanes * code_bits / 8
                      : steps % kStepsInInt16 == 0 ? kStepsInInt16
                                                   : kStepsInInt16 / 2;
  const auto add_steps = is_by_lane       ? AddStepsByLane
                         : code_bits == 4 ? AddNibbleSteps
                                          : AddByteSteps;
  const auto add_block = [&](const Dim& block, Vals totals) {
    std::vector<Point> points;
    for (const Point& point : tile) points.push_back(point.At(stage.reduced[0].id, block));
    const Vals sums =
        frame.Loop(steps / run,
                   Vals(tile.size(), code_bits == 4 ? e.Constant(DType::kI32, 0, lanes)
                                                    : StartProducts(e, DType::kI32, lanes)),
                   [&](const Dim& i, const Vals& earlier) {
                     return add_steps(frame, stage, points, vectors, i * run, run, earlier);
                   });
    for (size_t k = 0; k < totals.size(); ++k) {
      points[k].SetReduced(FinishProducts(sums[k], lanes));
      totals[k] = points[k].AddTo(totals[k], stage.reduced_value);
    }
    return totals;
  };
  return frame.Loop(stage.reduced[0].extent, Vals(tile.size(), e.Constant(DType::kF32, 0, lanes)),
                    add_block);
}

}  // namespace clusterjit::emit
