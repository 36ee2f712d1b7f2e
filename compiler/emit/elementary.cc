#include "compiler/emit/elementary.h"

namespace clusterjit::emit {

Val Elementary(prim::Op op, Val x) {
  Emitter& e = *x.emitter;
  if (op != prim::Op::kLogistic) return e.CallLibm(prim::OpName(op), {x});
  const Val small = e.CallLibm("exp", {-e.Unary(prim::Op::kAbs, x)});
  return e.Select(x < 0, small, 1) / (1 + small);
}

Val Power(Val base, Val exponent) { return base.emitter->CallLibm("pow", {base, exponent}); }

}  // namespace clusterjit::emit
