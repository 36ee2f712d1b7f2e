#include "passes/rewrite/spell_out.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "frontend/lower.h"
#include "passes/rewrite/prim_writer.h"

namespace clusterjit::rewrite {
namespace {

using Guards = std::vector<Guard>;
using Relation = Guard::Relation;

// Bounds the search for answers under which a node is valid.
constexpr int kMaxLoweringsPerQuestion = 2000;

// `guard` is an equation or an inequality.
Guard Opposite(const Guard& guard) {
  if (guard.relation == Relation::kZero) return {guard.expression, Relation::kNonZero};
  return {-guard.expression - 1, Relation::kNonNegative};
}

// Unlike ProvablyAtMost, this takes apart a minimum or maximum that is one term of a sum.
bool IsNeverNegative(const Dim& dim) {
  if (ProvablyAtMost(0, dim)) return true;
  for (const Term& term : dim.terms()) {
    const Atom& atom = *term.atoms[0];
    const bool is_max = atom.kind == Atom::Kind::kMax;
    if (term.atoms.size() > 1 || (!is_max && atom.kind != Atom::Kind::kMin)) continue;
    const Dim rest = dim - Dim::FromTerm(term);
    const bool left = IsNeverNegative(rest + atom.left * term.coefficient);
    const bool right = IsNeverNegative(rest + atom.right * term.coefficient);
    return is_max == (term.coefficient > 0) ? left || right : left && right;
  }
  return false;
}

// Whether `question` holds, if one of `known` settles that.
std::optional<bool> Deduce(const Guards& known, const Guard& question) {
  const Dim& asked = question.expression;
  const bool is_equation = question.relation == Relation::kZero;
  if (!is_equation && IsNeverNegative(asked)) return true;
  for (const auto& [given, relation] : known) {
    if (is_equation && relation != Relation::kNonNegative && (given == asked || given == -asked)) {
      return relation == Relation::kZero;
    }
    if (relation == Relation::kNonZero) continue;
    for (const Dim& floor : {given, relation == Relation::kZero ? -given : given}) {
      if (ProvablyAtMost(floor + 1, -asked)) return false;
      if (ProvablyAtMost(floor + (is_equation ? 1 : 0), asked)) return !is_equation;
    }
  }
  return std::nullopt;
}

// Lowers a node for all the shapes that it accepts.
//
// A lowering asks questions about extents. For each, this tries both answers. If the node is
// invalid under one of them, whatever the later answers, the question only checks validity and the
// other answer is assumed. If it can be valid under both, no one program serves.
class GeneralLowering {
 public:
  GeneralLowering(const OpDefinition& definition, const Op& op) : definition_(definition), op_(op) {
    // Plain symbols go first, so that sums and products of them keep their form.
    for (const bool is_plain : {true, false}) {
      int32_t parameter = 0;
      for (int i = 0; i < std::ssize(op.inputs); ++i) {
        const Variable* input = op.inputs[i];
        if (input == nullptr) continue;
        AddSymbols(input->shape(), is_plain, i, {.parameter = parameter});
        if (IsRead(i) && input->facts.elements) {
          AddSymbols(*input->facts.elements, is_plain, i,
                     {.parameter = parameter, .is_element = true});
        }
        ++parameter;
      }
    }
  }

  absl::StatusOr<prim::Program> Run() {
    while (true) {
      Guards answers = assumed_;
      absl::StatusOr<prim::Program> program = Lower(answers);
      if (answers.size() == assumed_.size()) return program;
      const Guard question = answers[assumed_.size()];
      const auto may_be_valid = [&](const Guard& answer) {
        Guards given = assumed_;
        given.push_back(answer);
        int budget = kMaxLoweringsPerQuestion;
        return MayBeValid(given, budget);
      };
      if (!may_be_valid(Opposite(question))) {
        Assume(question);
      } else if (!may_be_valid(question)) {
        Assume(Opposite(question));
      } else {
        return absl::FailedPreconditionError(
            absl::StrCat("what it does depends on whether ",
                         question.expression.ToString([&](int id) { return symbols_[id].name; }),
                         question.relation == Relation::kZero ? " is 0" : " is negative"));
      }
    }
  }

  Dim ToGlobal(const Dim& dim) const {
    return dim.Substitute([&](int id) { return std::optional(symbols_[id].global); });
  }

 private:
  struct Symbol {
    Dim global;
    Dim value;  // Itself, or what the assumptions make it.
    bool is_nonnegative;
    prim::SymbolSource source;
    std::string name;
  };

  bool IsRead(int input) const {
    return std::ranges::count(definition_.constant_inputs, input) > 0;
  }

  std::optional<Dim> FindLocal(const Dim& global) const {
    if (const auto found = std::ranges::find(symbols_, global, &Symbol::global);
        found != symbols_.end()) {
      return found->value;
    }
    bool is_complete = true;
    const Dim local = global.Substitute([&](int id) {
      const auto found = std::ranges::find_if(
          symbols_, [&](const Symbol& symbol) { return symbol.global.symbol() == id; });
      is_complete &= found != symbols_.end();
      return std::optional(found != symbols_.end() ? found->value : Dim(1));
    });
    return is_complete ? std::optional(local) : std::nullopt;
  }

  Shape ToLocal(Shape dims) const {
    for (Dim& dim : dims) dim = *FindLocal(dim);
    return dims;
  }

  void AddSymbols(const Shape& dims, bool is_plain, int input, prim::SymbolSource source) {
    for (const Dim& dim : dims) {
      if (dim.symbol().has_value() == is_plain && !FindLocal(dim)) {
        const bool is_nonnegative = !source.is_element || ProvablyAtMost(0, dim);
        symbols_.push_back({dim, Dim::Symbol(std::ssize(symbols_), is_nonnegative), is_nonnegative,
                            source,
                            absl::StrCat("input", input, source.is_element ? "[" : ".shape[",
                                         source.position, "]")});
      }
      ++source.position;
    }
  }

  // An equation that gives a symbol's value removes the symbol, so that all that follows from it
  // can be proved.
  void Assume(const Guard& guard) {
    const Dim& zero = guard.expression;
    const std::vector<int> ids = zero.Symbols();
    for (const int id : std::views::reverse(ids)) {
      const std::optional<Dim> stride = zero.StrideOf(id);
      if (guard.relation != Relation::kZero || !stride || !stride->is_constant()) continue;
      const int64_t sign = stride->constant() < 0 ? -1 : 1;
      const Dim value = FloorDiv(zero.Substitute(id, 0) * -sign, *stride * sign);
      if (zero.Substitute(id, value) != 0) continue;
      if (symbols_[id].is_nonnegative && !ProvablyAtMost(0, value)) continue;
      for (Symbol& symbol : symbols_) symbol.value = symbol.value.Substitute(id, value);
      for (Guard& other : assumed_) other.expression = other.expression.Substitute(id, value);
      return;
    }
    assumed_.push_back(guard);
  }

  // Answers yes to what `answers` do not settle, and adds that to them.
  absl::StatusOr<prim::Program> Lower(Guards& answers) const {
    ShapeEnv env([&](const Guard& question) {
      const std::optional<bool> known = Deduce(answers, question);
      if (!known) answers.push_back(question);
      return known.value_or(true);
    });
    for (const Symbol& symbol : symbols_) env.AddSymbol(std::nullopt, symbol.is_nonnegative);
    Builder builder(env);
    std::vector<Value> inputs(op_.inputs.size());
    for (int i = 0; i < std::ssize(inputs); ++i) {
      const Variable* input = op_.inputs[i];
      if (input == nullptr) continue;
      const Shape shape = ToLocal(input->shape());
      inputs[i] = builder.Parameter({{input->dtype(), shape}, input->is_constant()});
      if (input->is_constant() &&
          input->constant.size() <= (IsRead(i) ? kMaxReadElements : kMaxLiteralElements)) {
        inputs[i] = builder.Constant(input->constant);
      } else if (IsRead(i) && input->facts.elements) {
        const Value elements = builder.DimVector(ToLocal(*input->facts.elements));
        inputs[i] = Convert(Reshape(elements, shape), input->dtype());
      }
    }
    ABSL_ASSIGN_OR_RETURN(const LoweredNode lowered,
                          LowerNode(definition_, op_.node, builder, std::move(inputs)));
    std::vector<Value> results;
    for (size_t i = 0; i < op_.outputs.size(); ++i) {
      if (op_.outputs[i] != nullptr) results.push_back(lowered.outputs[i]);
    }
    ABSL_ASSIGN_OR_RETURN(prim::Program program, builder.Finish(results));
    for (const Symbol& symbol : symbols_) program.symbols.push_back(symbol.source);
    return program;
  }

  // False only if lowering finds the node invalid under all answers that follow `given`.
  bool MayBeValid(const Guards& given, int& budget) const {
    Guards answers = given;
    if (--budget < 0 || !absl::IsInvalidArgument(Lower(answers).status())) return true;
    while (answers.size() > given.size()) {
      answers.back() = Opposite(answers.back());
      if (MayBeValid(answers, budget)) return true;
      answers.pop_back();
    }
    return false;
  }

  const OpDefinition& definition_;
  const Op& op_;
  std::vector<Symbol> symbols_;
  Guards assumed_;
};

}  // namespace

absl::Status SpellOut(Rewriter& r, Op& op) {
  const OpDefinition* definition = r.table().Find(op.node);
  if (!IsLowered(definition, op)) {
    return absl::UnimplementedError("clusterjit does not build it from primitives");
  }
  if (r.opset() < kFirstOpsetForPrimitives) {
    return absl::UnimplementedError(
        absl::StrCat("that takes opset ", kFirstOpsetForPrimitives, " or later"));
  }
  for (size_t i = 0; i < op.inputs.size(); ++i) {
    if (op.in(i) != nullptr && (op.in(i)->rank() < 0 || op.in(i)->dtype() == DType::kUnknown)) {
      return absl::FailedPreconditionError(
          absl::StrCat("the rank or type of its input ", i, " is not known"));
    }
  }
  GeneralLowering lowering(*definition, op);
  const absl::StatusOr<prim::Program> program = lowering.Run();
  if (!program.ok()) {
    const std::string node = absl::StrCat("node '", op.node.name, "' (", op.node.op, "): ");
    return {program.status().code(), absl::StripPrefix(program.status().message(), node)};
  }
  ABSL_ASSIGN_OR_RETURN(Graph graph, PrimWriter(*program, r.table(), r.opset()).Run());

  auto result = program->results.begin();
  for (Variable* output : op.outputs) {
    if (output == nullptr) continue;
    const prim::Type& type = (*program)[*result++].type;
    Shape shape = type.shape;
    for (Dim& dim : shape) dim = r.inference().symbols().Abbreviate(lowering.ToGlobal(dim));
    output->facts = {type.dtype, std::move(shape)};
  }
  r.Inline(op, std::move(graph));
  return absl::OkStatus();
}

}  // namespace clusterjit::rewrite
