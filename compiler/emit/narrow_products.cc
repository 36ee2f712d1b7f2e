#include "compiler/emit/narrow_products.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"

namespace clusterjit::emit {
namespace {

// Eight of AddNibbleProducts() total at most 8 * 2 * 15 * 128, which int16 holds.
constexpr int64_t kStepsInInt16 = 4;

// Of int32, in a register.
int MachineLanes(const Target& target) {
  return target.has_avx512() ? 16 : target.has_fma() ? 8 : 4;
}

// Applies an intrinsic to each register of `vals`, which are int32.
Val ByRegister(const Vals& vals, absl::FunctionRef<Val(const Vals&)> apply) {
  Emitter& e = *vals[0].emitter;
  const int lanes = std::min(vals[0].lanes, MachineLanes(e.target()));
  Vals results;
  for (int first = 0; first < vals[0].lanes; first += lanes) {
    Vals parts;
    for (const Val& x : vals) parts.push_back(e.Slice(x, first, lanes));
    results.push_back(apply(parts));
  }
  return e.Concat(results);
}

// The products of unsigned and signed bytes, added in pairs to int16, which saturates.
Val MultiplyBytePairs(Val a, Val b) {
  return ByRegister({a, b}, [&](const Vals& v) {
    Emitter& e = *a.emitter;
    const char* name = v[0].lanes == 16  ? "llvm.x86.avx512.pmaddubs.w.512"
                       : v[0].lanes == 8 ? "llvm.x86.avx2.pmadd.ub.sw"
                                         : "llvm.x86.ssse3.pmadd.ub.sw.128";
    return e.CallIntrinsic(name, DType::kI16, 2 * v[0].lanes,
                           {e.Bitcast(v[0], DType::kU8), e.Bitcast(v[1], DType::kI8)});
  });
}

// The products of int16, added in pairs to int32.
Val MultiplyWordPairs(Val a, Val b) {
  return ByRegister({a, b}, [&](const Vals& v) {
    Emitter& e = *a.emitter;
    const char* name = v[0].lanes == 16  ? "llvm.x86.avx512.pmaddw.d.512"
                       : v[0].lanes == 8 ? "llvm.x86.avx2.pmadd.wd"
                                         : "llvm.x86.sse2.pmadd.wd";
    return e.CallIntrinsic(name, DType::kI32, v[0].lanes,
                           {e.Bitcast(v[0], DType::kI16), e.Bitcast(v[1], DType::kI16)});
  });
}

// Adds neighbouring int16 to int32.
Val AddWordPairs(Val words) {
  Emitter& e = *words.emitter;
  return MultiplyWordPairs(e.Bitcast(words, DType::kI32),
                           e.Bitcast(e.Constant(DType::kI16, 1, words.lanes), DType::kI32));
}

// vpdpbusd for numbers of 8 bits, of which those of `a` are unsigned, or vpdpwssd for 16.
Val AddWithVnni(Val sum, Val a, Val b, int bits) {
  Emitter& e = *a.emitter;
  if (e.target().emulates_vnni()) {
    for (int above = 0; above < 32; above += bits) {
      const auto part = [&](Val x) { return (x << above) >> (32 - bits); };
      sum = sum + (bits == 8 ? part(a) & 0xFF : part(a)) * part(b);
    }
    return sum;
  }
  return ByRegister({sum, a, b}, [&](const Vals& v) {
    return e.CallIntrinsic(
        absl::StrCat("llvm.x86.avx512.", bits == 8 ? "vpdpbusd." : "vpdpwssd.", 32 * v[0].lanes),
        DType::kI32, v[0].lanes, v);
  });
}

// Without VNNI, `sum` is int16, in twice the lanes.
Val AddNibbleProducts(Val sum, Val bytes, Val nibbles) {
  return sum.emitter->target().has_vnni() ? AddWithVnni(sum, nibbles, bytes, 8)
                                          : sum + MultiplyBytePairs(nibbles, bytes);
}

// Adds to `sums` the products of `count` steps from `first` on.
Vals AddNibbleSteps(Frame& frame, const compiler::Stage& stage, const std::vector<Point>& tile,
                    int vectors, const Dim& first, int64_t count, Vals sums) {
  Emitter& e = frame.emitter;
  const compiler::Contraction& c = *stage.contraction;
  const bool is_wide = e.target().has_vnni();
  Vals running = is_wide ? sums : Vals(sums.size(), e.Constant(DType::kI16, 0, 2 * c.lanes));
  for (int64_t step = 0; step < count; ++step) {
    const auto at_step = [&](size_t k) { return tile[k].At(stage.reduced[1].id, first + step); };
    Vals words;
    for (int j = 0; j < vectors; ++j) words.push_back(e.Splat(at_step(j).Evaluate(c.rhs), c.lanes));
    for (const int half : {0, 1}) {
      Vals nibbles;
      for (const Val& word : words) nibbles.push_back((word >> 4 * half) & 0x0F0F0F0F);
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
  for (size_t k = 0; k < sums.size(); ++k) sums[k] = sums[k] + AddWordPairs(running[k]);
  return sums;
}

// The same for codes of 8 bits.
Vals AddByteSteps(Frame& frame, const compiler::Stage& stage, const std::vector<Point>& tile,
                  int vectors, const Dim& first, int64_t count, Vals sums) {
  Emitter& e = frame.emitter;
  const compiler::Contraction& c = *stage.contraction;
  const std::vector<DotProduct> forms =
      e.target().has_vnni() ? std::vector{DotProduct::kWhole}
                            : std::vector{DotProduct::kEvenBytes, DotProduct::kOddBytes};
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

Val AddBfloat16Products(Val sum, Val a, Val b) {
  Emitter& e = *a.emitter;
  if (e.target().has_bf16()) {
    return e.CallIntrinsic("llvm.x86.avx512bf16.dpbf16ps." + std::to_string(32 * sum.lanes),
                           DType::kF32, sum.lanes,
                           {sum, e.Bitcast(a, DType::kBF16), e.Bitcast(b, DType::kBF16)});
  }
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

Val AddProducts(DotProduct form, Val sum, Val a, Val b, DType narrow) {
  const bool has_vnni = a.emitter->target().has_vnni();
  if (narrow == DType::kBF16) return AddBfloat16Products(sum, a, b);
  if (narrow == DType::kI16 || form != DotProduct::kWhole)
    return has_vnni ? AddWithVnni(sum, a, b, 16) : sum + MultiplyWordPairs(a, b);
  if (narrow == DType::kI8) std::swap(a, b);
  return has_vnni ? AddWithVnni(sum, a, b, 8) : sum + AddWordPairs(MultiplyBytePairs(a, b));
}

Vals SumBlockProducts(Frame& frame, const compiler::Stage& stage, const std::vector<Point>& tile,
                      int vectors) {
  Emitter& e = frame.emitter;
  const int lanes = stage.contraction->lanes;
  const int64_t steps = stage.reduced[1].extent.constant();
  const int64_t run = steps % kStepsInInt16 == 0 ? kStepsInInt16 : kStepsInInt16 / 2;
  const auto add_steps = stage.contraction->code_bits == 4 ? AddNibbleSteps : AddByteSteps;
  const auto add_block = [&](const Dim& block, Vals totals) {
    std::vector<Point> points;
    for (const Point& point : tile) points.push_back(point.At(stage.reduced[0].id, block));
    const Vals sums =
        frame.Loop(steps / run, Vals(tile.size(), e.Constant(DType::kI32, 0, lanes)),
                   [&](const Dim& i, const Vals& earlier) {
                     return add_steps(frame, stage, points, vectors, i * run, run, earlier);
                   });
    for (size_t k = 0; k < totals.size(); ++k) {
      points[k].SetReduced(sums[k]);
      totals[k] = points[k].AddTo(totals[k], stage.reduced_value);
    }
    return totals;
  };
  return frame.Loop(stage.reduced[0].extent, Vals(tile.size(), e.Constant(DType::kF32, 0, lanes)),
                    add_block);
}

}  // namespace clusterjit::emit
