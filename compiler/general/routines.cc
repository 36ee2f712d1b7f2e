#include "compiler/general/routines.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

#include "absl/strings/str_cat.h"
#include "compiler/executable/kernel_identity.h"
#include "xxhash.h"

namespace clusterjit::compiler {
namespace {

// The emitter unrolls a window whose sides are known, and shuffles lanes that lie this close.
constexpr int64_t kMaxKnownWindowSide = 8;
constexpr int64_t kMaxKnownStride = 4;

bool IsOwn(const Atom& atom) {
  if (atom.kind == Atom::Kind::kSymbol) return atom.id >= kFirstRoutineVariable;
  const auto has_own = [](const Term& term) {
    return std::ranges::any_of(term.atoms, [](const AtomPtr& inner) { return IsOwn(*inner); });
  };
  return std::ranges::any_of(atom.left.terms(), has_own) ||
         std::ranges::any_of(atom.right.terms(), has_own);
}

// Gives every variable and lookup of `stage` the id that `number` makes of its own.
void Renumber(Stage& stage, const std::function<int(int)>& number) {
  for (std::vector<Var>* vars : {&stage.parallel, &stage.reduced}) {
    for (Var& var : *vars) var.id = number(var.id);
  }
  for (Expr& expr : stage.exprs) {
    if (expr.kind == Expr::Kind::kLookup) expr.number = number(expr.number);
  }
  stage.ForEachIndex([&](Dim& index) {
    index = index.Substitute([&](int id) {
      return number(id) == id ? std::nullopt : std::optional(Dim::Symbol(number(id)));
    });
  });
  stage.vector_var = number(stage.vector_var);
  stage.jam_var = number(stage.jam_var);
  if (!stage.contraction) return;
  stage.contraction->row = number(stage.contraction->row);
  stage.contraction->column = number(stage.contraction->column);
}

// Whether a constant is likely to differ between layers. A formula's own floats have few digits,
// and an integer divisor is worth knowing.
bool IsParticular(const Stage& stage, ExprId id) {
  const Expr& expr = stage.exprs[id];
  if (expr.kind != Expr::Kind::kConstant) return false;
  if (expr.dtype == DType::kF32) return (expr.bits & 0xFFFF) != 0;
  return expr.dtype == DType::kI64 && expr.bits != 0 &&
         std::ranges::none_of(stage.exprs, [&](const Expr& user) {
           return (user.op == prim::Op::kDiv || user.op == prim::Op::kRem) &&
                  user.operands[1] == id;
         });
}

class Parameterizer {
 public:
  Parameterizer(Stage& stage, const Shape& addresses, RoutineArguments& arguments)
      : stage_(stage), addresses_(addresses), arguments_(arguments) {}

  void Run() {
    std::map<int, int> ids;
    const auto add = [&](int id) { ids.emplace(id, kFirstRoutineVariable + std::ssize(ids)); };
    for (const Var& var : stage_.AllVars()) add(var.id);
    for (const Expr& expr : stage_.exprs) {
      if (expr.kind == Expr::Kind::kLookup) add(expr.number);
    }
    Renumber(stage_, [&](int id) { return ids.contains(id) ? ids.at(id) : id; });

    for (std::vector<Var>* vars : {&stage_.parallel, &stage_.reduced}) {
      for (Var& var : *vars) var = {var.id, Extent(var, vars == &stage_.reduced)};
    }
    int checks = 0;
    for (ExprId id = 0; id < std::ssize(stage_.exprs); ++id) {
      Expr& expr = stage_.exprs[id];
      if (expr.kind == Expr::Kind::kLoad) {
        Rewrite(expr.access, expr.dtype);
      } else if (expr.kind == Expr::Kind::kIndex) {
        const Parts parts = Split(expr.dim);
        expr.dim = Moving(parts) + arguments_.Pass(parts.rest, /*nonnegative=*/false);
      } else if (IsParticular(stage_, id)) {
        Dim& bits = constants_[expr.bits];
        if (bits == 0) bits = arguments_.Pass(static_cast<int64_t>(expr.bits), false);
        expr = {.kind = Expr::Kind::kIndex, .dtype = expr.dtype, .dim = bits};
      } else if (expr.kind == Expr::Kind::kLookup || expr.op == prim::Op::kCheckIndex) {
        expr.dim = arguments_.Pass(expr.dim, /*nonnegative=*/true);
      }
      if (expr.op != prim::Op::kCheckIndex) continue;
      if (checks == 0) arguments_.first_check = expr.number;
      expr.number = checks++;
    }
    for (std::vector<Store>* stores : {&stage_.inner_stores, &stage_.stores}) {
      for (Store& store : *stores) Rewrite(store.access, stage_.exprs[store.value].dtype);
    }
    stage_.requirements.clear();
    stage_.workspace = 0;
  }

 private:
  // A sum of products of the routine's own atoms, each with its factor, and what has none of them.
  struct Parts {
    std::map<Dim, Dim, DimOrder> factors;
    Dim rest;
  };

  // The accesses to one buffer share a pointer.
  struct Pointer {
    Dim buffer;
    Dim start;
    std::map<Dim, Dim, DimOrder> moves;    // Accesses that move alike share their strides,
    std::map<Dim, Dim, DimOrder> offsets;  // and those that start alike their offset.
  };

  static Parts Split(const Dim& dim) {
    Parts parts{.rest = dim.constant()};
    for (const Term& term : dim.terms()) {
      Term own{1, {}};
      Term other{term.coefficient, {}};
      for (const AtomPtr& atom : term.atoms) (IsOwn(*atom) ? own : other).atoms.push_back(atom);
      Dim& sum = own.atoms.empty() ? parts.rest : parts.factors[Dim::FromTerm(std::move(own))];
      sum += Dim::FromTerm(std::move(other));
    }
    return parts;
  }

  // A product of blocks unrolls the steps of one.
  bool IsWithinBlock(std::optional<int> var) const {
    return stage_.contraction && var == stage_.reduced.back().id;
  }

  // Keeps what the emitter's choice of loops depends on.
  Dim Extent(const Var& var, bool is_reduced) {
    const auto is_always = [&](const auto& holds) {
      return var.possible_extents.empty() ? holds(var.extent)
                                          : std::ranges::all_of(var.possible_extents, holds);
    };
    if (IsWithinBlock(var.id)) return var.extent;
    const bool is_vector = var.id == stage_.vector_var;
    if (is_reduced && !stage_.contraction && var.extent.is_constant() &&
        (is_vector ? stage_.jam > 1 : var.extent.constant() <= kMaxKnownWindowSide)) {
      return var.extent;
    }
    if (stage_.interleaves() && var.id == stage_.jam_var) return var.extent;
    const bool is_side_of_square = stage_.jam > 1 && stage_.reduced.empty() &&
                                   !stage_.interleaves() && (is_vector || var.id == stage_.jam_var);
    if (is_side_of_square && is_always([&](const Dim& n) { return ProvablyAtMost(stage_.jam, n); }))
      return arguments_.Pass(var.extent - stage_.jam, true) + stage_.jam;
    const int step = stage_.lanes * stage_.unroll;
    for (const int multiple : {step, stage_.lanes}) {
      if (is_vector && is_always([&](const Dim& n) { return Mod(n, multiple) == 0; }))
        return arguments_.Pass(FloorDiv(var.extent, multiple), true) * multiple;
    }
    return arguments_.Pass(var.extent, true);
  }

  bool ChoosesInstructions(const Dim& own, const Dim& stride) const {
    if (IsWithinBlock(own.symbol())) return stride.is_constant();
    if (own.symbol() == stage_.jam_var) return stride == 1;
    return own.symbol() == stage_.vector_var && stride.is_constant() && stride.constant() >= -1 &&
           stride.constant() <= kMaxKnownStride;
  }

  Dim Moving(const Parts& parts) {
    Dim sum = 0;
    for (const auto& [own, stride] : parts.factors) {
      sum +=
          Own(own) * (ChoosesInstructions(own, stride) ? stride : arguments_.Pass(stride, false));
    }
    return sum;
  }

  Dim Own(const Dim& atoms) {
    Dim product = 1;
    for (const AtomPtr& atom : atoms.terms()[0].atoms) {
      const Dim whole = Dim::FromTerm({1, {atom}});
      if (atom->kind == Atom::Kind::kSymbol) {
        product *= whole;
        continue;
      }
      if (!atoms_.contains(whole)) {
        const Dim left = Operand(atom->left);
        atoms_[whole] = Apply(atom->kind, left, Operand(atom->right));
      }
      product *= atoms_.at(whole);
    }
    return product;
  }

  // Of a division, minimum or maximum. Its constants, signs and common factors let it simplify.
  Dim Operand(const Dim& dim) {
    const auto pass = [&](const Dim& value) {
      if (value.is_constant()) return value;
      int64_t factor = value.constant();
      for (const Term& term : value.terms()) factor = std::gcd(factor, term.coefficient);
      return arguments_.Pass(FloorDiv(value, factor), ProvablyAtMost(0, value)) * factor;
    };
    const Parts parts = Split(dim);
    Dim sum = pass(parts.rest);
    for (const auto& [own, factor] : parts.factors) {
      const Dim atoms = Own(own);
      sum += atoms * pass(factor);
    }
    return sum;
  }

  void Rewrite(Access& access, DType dtype) {
    Parts parts = Split(access.index[0]);
    // A stride of 0 is one like any other, so that a bias and a residual share their code.
    for (const Var& var : stage_.parallel) {
      if (var.id != stage_.vector_var && var.id != stage_.jam_var && !stage_.contraction)
        parts.factors.try_emplace(Dim::Symbol(var.id));
    }
    const Dim& address = addresses_[access.buffer];
    auto pointer = std::ranges::find(pointers_, address, &Pointer::buffer);
    if (pointer == pointers_.end()) {
      pointer = pointers_.insert(pointer, {address, parts.rest, {}, {{parts.rest, 0}}});
      arguments_.buffers.push_back(address + parts.rest * ByteSize(dtype));
    }
    const auto [move, is_new_move] = pointer->moves.try_emplace(access.index[0] - parts.rest);
    if (is_new_move) move->second = Moving(parts);
    const auto [offset, is_new_offset] = pointer->offsets.try_emplace(parts.rest);
    if (is_new_offset) offset->second = arguments_.Pass(parts.rest - pointer->start, false);
    access.buffer = static_cast<BufferId>(pointer - pointers_.begin());
    access.index[0] = move->second + offset->second;
  }

  Stage& stage_;
  const Shape& addresses_;
  RoutineArguments& arguments_;
  std::vector<Pointer> pointers_;
  std::map<uint64_t, Dim> constants_;
  std::map<Dim, Dim, DimOrder> atoms_;
};

}  // namespace

Dim RoutineArguments::Pass(const Dim& value, bool nonnegative) {
  parameters.push_back(value);
  return Dim::Symbol(static_cast<int>(parameters.size()) - 1, nonnegative);
}

Stage Parameterize(Stage stage, const Shape& addresses, RoutineArguments& arguments) {
  Parameterizer(stage, addresses, arguments).Run();
  return stage;
}

int RoutineSet::Add(Stage stage, const RoutineArguments& arguments) {
  const auto is_lookup = [](const Expr& expr) { return expr.kind == Expr::Kind::kLookup; };
  const auto variables = static_cast<int>(stage.parallel.size() + stage.reduced.size() +
                                          std::ranges::count_if(stage.exprs, is_lookup));
  KernelCode code{.num_arguments = static_cast<int>(arguments.buffers.size()),
                  .first_variable = kFirstRoutineVariable,
                  .end_variable = kFirstRoutineVariable + variables};
  code.stages.push_back(std::move(stage));
  const auto [entry, is_new] = numbers_.try_emplace(IdentityOf(code), std::ssize(codes_));
  if (!is_new) return entry->second;

  code.first_variable = static_cast<int>(arguments.parameters.size());
  code.end_variable = code.first_variable + variables;
  Renumber(code.stages[0], [&](int id) {
    return id < kFirstRoutineVariable ? id : id - kFirstRoutineVariable + code.first_variable;
  });
  const uint64_t hash = XXH3_64bits(entry->first.data(), entry->first.size());
  names_.push_back(absl::StrCat(NamePrefixOf(code), absl::Hex(hash, absl::kZeroPad16)));
  codes_.push_back(std::move(code));
  return entry->second;
}

}  // namespace clusterjit::compiler
