#include "ir/symbol_solver.h"

#include <optional>
#include <utility>

namespace clusterjit {

SymbolSolver::SymbolSolver(std::vector<prim::SymbolSource> symbols) : symbols_(std::move(symbols)) {
  for (int id = 0; id < std::ssize(symbols_); ++id) {
    nonnegative_.push_back(!symbols_[id].is_element);
    values_.push_back(Dim::Symbol(id, nonnegative_[id]));
  }
}

void SymbolSolver::Declare(ShapeEnv& env) const {
  std::vector<Dim> declared;
  for (const prim::SymbolSource& symbol : symbols_) {
    declared.push_back(env.AddSymbol(symbol.example, !symbol.is_element));
  }
  for (size_t id = 0; id < symbols_.size(); ++id) {
    if (nonnegative_[id]) env.AtMost(0, declared[id]);
    env.Equal(declared[id], values_[id]);
  }
}

bool SymbolSolver::Learn(const prim::Program& program) {
  bool learnt = false;
  for (const Guard& guard : program.guards) {
    if (guard.relation != Guard::Relation::kZero) continue;
    learnt |= Solve(guard.expression.Substitute([&](int id) { return values_[id]; }));
  }
  return MarkExtents(program) || learnt;
}

bool SymbolSolver::Solve(const Dim& zero) {
  std::vector<int64_t> examples;
  for (const prim::SymbolSource& symbol : symbols_) examples.push_back(symbol.example);
  int best_id = -1, best_merit = 0;
  Dim best_value;
  for (int id : zero.Symbols()) {
    const std::optional<Dim> stride = zero.StrideOf(id);
    if (!stride || !stride->is_constant()) continue;
    const Dim rest = -zero.Substitute(id, 0);
    const Dim value = FloorDiv(rest, *stride);
    if (value * *stride != rest || value.Evaluate(examples) != examples[id]) continue;
    // Extents are the better symbols to keep, and sums simplify better than differences.
    const int merit = (symbols_[id].is_element ? 2 : 0) + (ProvablyAtMost(0, value) ? 1 : 0);
    if (merit < best_merit) continue;
    best_id = id;
    best_merit = merit;
    best_value = value;
  }
  if (best_id >= 0) Replace(best_id, best_value);
  return best_id >= 0;
}

// Index arithmetic simplifies only where it knows the signs of the elements that set extents.
bool SymbolSolver::MarkExtents(const prim::Program& program) {
  bool marked = false;
  for (const prim::Instruction& instruction : program.instructions) {
    for (const Dim& extent : instruction.type.shape) {
      for (int id : extent.Symbols()) {
        if (nonnegative_[id] || symbols_[id].example < 0) continue;
        nonnegative_[id] = marked = true;
        Replace(id, Dim::Symbol(id));
      }
    }
  }
  return marked;
}

void SymbolSolver::Replace(int id, const Dim& value) {
  for (Dim& known : values_) known = known.Substitute(id, value);
}

}  // namespace clusterjit
