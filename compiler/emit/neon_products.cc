#include "compiler/emit/neon_products.h"

namespace clusterjit::emit {
namespace {

// Of eight bytes from `first` on.
Val Products(Val a, Val b, int first) {
  Emitter& e = *a.emitter;
  const auto half = [&](Val x) { return e.Slice(e.Bitcast(x, DType::kI8), first, 8); };
  return e.CallIntrinsic("llvm.aarch64.neon.smull.v8i16", DType::kI16, 8, {half(a), half(b)});
}

// LLVM would see that the halves of a repeated lane are equal, and then spend an instruction and a
// register on the other factor's upper half.
Val Opaque(Val x) {
  Emitter& e = *x.emitter;
  return e.CallIntrinsic("llvm.arithmetic.fence.v4f32", DType::kF32, 4,
                         {e.Bitcast(x, DType::kF32)});
}

Val AddNeighbours(Val words) {
  return words.emitter->CallIntrinsic("llvm.aarch64.neon.saddlp.v4i32.v8i16", DType::kI32, 4,
                                      {words});
}

}  // namespace

Val AddSignedQuads(Val sum, Val a, Val b) {
  Emitter& e = *a.emitter;
  // The last factor is the one that can be a lane.
  return e.CallIntrinsic("llvm.aarch64.neon.sdot.v4i32.v16i8", DType::kI32, 4,
                         {sum, e.Bitcast(b, DType::kI8), e.Bitcast(a, DType::kI8)});
}

Val MultiplySignedBytes(Val a, Val b) {
  a = Opaque(a);
  return a.emitter->Concat({Products(a, b, 0), Products(a, b, 8)});
}

Val AddWordQuads(Val sum, Val words) {
  Emitter& e = *sum.emitter;
  return sum + AddNeighbours(e.CallIntrinsic("llvm.aarch64.neon.addp.v8i16", DType::kI16, 8,
                                             {e.Slice(words, 0, 8), e.Slice(words, 8, 8)}));
}

Val AddSignedPairs(Val halves, Val a, Val b) {
  Emitter& e = *a.emitter;
  a = Opaque(a);
  const Val low = e.Slice(halves, 0, 4) + AddNeighbours(Products(a, b, 0));
  return e.Concat({low, e.Slice(halves, 4, 4) + AddNeighbours(Products(a, b, 8))});
}

Val JoinHalves(Val halves) {
  Emitter& e = *halves.emitter;
  return e.CallIntrinsic("llvm.aarch64.neon.addp.v4i32", DType::kI32, 4,
                         {e.Slice(halves, 0, 4), e.Slice(halves, 4, 4)});
}

}  // namespace clusterjit::emit
