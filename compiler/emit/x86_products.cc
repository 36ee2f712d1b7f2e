#include "compiler/emit/x86_products.h"

#include <algorithm>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"

namespace clusterjit::emit {
namespace {

// Applies an intrinsic to each register of `vals`, which are int32.
Val ByRegister(const Vals& vals, absl::FunctionRef<Val(const Vals&)> apply) {
  Emitter& e = *vals[0].emitter;
  const int lanes = std::min(vals[0].lanes, e.target().capabilities().register_bytes / 4);
  Vals results;
  for (int first = 0; first < vals[0].lanes; first += lanes) {
    Vals parts;
    for (const Val& x : vals) parts.push_back(e.Slice(x, first, lanes));
    results.push_back(apply(parts));
  }
  return e.Concat(results);
}

}  // namespace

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

Val AddMixedProducts(Val sum, Val a, Val b, int bits) {
  return ByRegister({sum, a, b}, [&](const Vals& v) {
    return a.emitter->CallIntrinsic(
        absl::StrCat("llvm.x86.avx512.", bits == 8 ? "vpdpbusd." : "vpdpwssd.", 32 * v[0].lanes),
        DType::kI32, v[0].lanes, v);
  });
}

Val AddBfloat16Pairs(Val sum, Val a, Val b) {
  Emitter& e = *a.emitter;
  return e.CallIntrinsic(absl::StrCat("llvm.x86.avx512bf16.dpbf16ps.", 32 * sum.lanes), DType::kF32,
                         sum.lanes, {sum, e.Bitcast(a, DType::kBF16), e.Bitcast(b, DType::kBF16)});
}

}  // namespace clusterjit::emit
