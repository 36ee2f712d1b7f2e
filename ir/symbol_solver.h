#ifndef CLUSTERJIT_IR_SYMBOL_SOLVER_H_
#define CLUSTERJIT_IR_SYMBOL_SOLVER_H_

#include <vector>

#include "ir/prim.h"
#include "ir/shape_env.h"

namespace clusterjit {

// Solves a program's guards for its symbols, so that it can be built again in fewer of them, with
// equal extents equal in form.
class SymbolSolver {
 public:
  explicit SymbolSolver(std::vector<prim::SymbolSource> symbols);

  // Adds the symbols to an empty `env`, with guards for all that has been learnt about them.
  void Declare(ShapeEnv& env) const;
  // What to write for the symbol.
  const Dim& ValueOf(int id) const { return values_[id]; }
  // Whether `program`, built from these values, changed any. It is true at most twice per symbol.
  bool Learn(const prim::Program& program);

 private:
  bool Solve(const Dim& zero);
  bool MarkExtents(const prim::Program& program);
  void Replace(int id, const Dim& value);

  std::vector<prim::SymbolSource> symbols_;
  std::vector<Dim> values_;
  std::vector<bool> nonnegative_;
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_IR_SYMBOL_SOLVER_H_
