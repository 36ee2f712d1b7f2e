#ifndef CLUSTERJIT_COMPILER_EMIT_FRAME_H_
#define CLUSTERJIT_COMPILER_EMIT_FRAME_H_

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "compiler/codegen/emitter.h"
#include "compiler/loops/loop_ir.h"
#include "ir/dim.h"

namespace clusterjit::emit {

// What the stages of the kernel being written can refer to. Positions in loops are Dims over
// symbols that stand for run-time values, so that addresses simplify before any code is written.
class Frame {
 public:
  Frame(Emitter& emitter, int first_free_symbol) : emitter(emitter), symbols_(first_free_symbol) {}

  void Bind(int symbol, Val value) { symbols_[symbol] = value; }
  // A new symbol for a non-negative `value`, below `bound` if that is given.
  Dim Name(Val value, std::optional<Dim> bound = std::nullopt);
  Val Value(const Dim& dim);
  // Keeps the constant part apart, so that neighbouring addresses share the rest.
  Val Address(Val base, const Dim& offset, DType dtype);
  // 0, 1, 2...
  Val Lanes(DType dtype, int lanes);
  // The first `count` of `lanes`; absent if that is all of them.
  Val Mask(const Dim& count, int lanes);
  // How many lanes a mask from Mask() has set.
  Dim Count(Val mask) { return Name(Greatest(counts_.at(mask.handle), 0)); }
  // At consecutive addresses. `mask` is absent, or from Mask().
  Val Load(Val pointer, DType dtype, int lanes, Val mask);
  void Store(Val pointer, Val value, Val mask);

  // Loops over [0, count).
  Vals Loop(const Dim& count, const Vals& carried,
            const std::function<Vals(const Dim&, const Vals&)>& body);
  void Loop(const Dim& count, const std::function<void(const Dim&)>& body);
  void IfEqual(const Dim& a, const Dim& b, const std::function<void()>& then);
  // Makes the kernel return `check` plus 1 if any lane of `failed` is set.
  void FailIf(Val failed, int check);

  Emitter& emitter;
  Vals buffers;
  Val scratch;
  Val status;
  bool is_routine = false;  // Its size matters more than the speed of its edges.

 private:
  Val AtomValue(const Atom& atom);

  Vals symbols_;
  std::map<void*, Val> counts_;  // The lanes that each mask has set, by its handle.
};

// The values that `var`'s extent can have modulo `step`, without 0. Null if it can be any.
std::optional<std::vector<int64_t>> PossibleRemainders(const compiler::Var& var, int64_t step);

}  // namespace clusterjit::emit

#endif  // CLUSTERJIT_COMPILER_EMIT_FRAME_H_
