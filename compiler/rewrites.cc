#include "compiler/rewrites.h"

#include <cmath>
#include <optional>
#include <utility>

namespace clusterjit::compiler {
namespace {

using prim::Id;
using prim::Instruction;
using prim::Op;

class Rewriter {
 public:
  Rewriter(const prim::Program& program, const Context& context) : in_(program), out_(program), context_(context) {}

  prim::Program Run() {
    std::vector<int> uses(in_.instructions.size());
    for (const Instruction& instruction : in_.instructions) {
      for (Id operand : instruction.operands) ++uses[operand];
    }
    for (Id result : in_.results) ++uses[result];

    out_.instructions.clear();
    std::vector<Id> moved;
    for (Instruction instruction : in_.instructions) {
      for (Id& operand : instruction.operands) operand = moved[operand];
      origin_ = instruction.origin;
      if (instruction.op == Op::kDiv && IsFloat(instruction.type.dtype)) DivideByMultiplying(instruction);
      const std::optional<Id> early = instruction.op == Op::kMul ? ScaleBeforeViews(instruction) : std::nullopt;
      moved.push_back(early ? *early : Add(std::move(instruction)));
      has_one_use_[moved.back()] = uses[moved.size() - 1] == 1;
    }
    for (Id& result : out_.results) result = moved[result];
    prim::RemoveDeadInstructions(out_);
    return std::move(out_);
  }

 private:
  Id Add(Instruction instruction) {
    instruction.origin = origin_;
    out_.instructions.push_back(std::move(instruction));
    has_one_use_.push_back(false);
    return static_cast<Id>(out_.instructions.size()) - 1;
  }

  Id Spread(Id scalar, const prim::Type& type) {
    return type.rank() == 0 ? scalar : Add({.op = Op::kBroadcast, .type = type, .operands = {scalar}});
  }

  Id Filled(const prim::Type& type, double value) {
    const Tensor literal = type.dtype == DType::kF32 ? Tensor::Of<float>({}, {static_cast<float>(value)}) : Tensor::Of<double>({}, {value});
    return Spread(Add({.op = Op::kConstant, .type = {type.dtype, {}}, .literal = literal}), type);
  }

  // The scalar that `id` repeats.
  std::optional<Id> ScalarOf(Id id) const {
    const bool repeats = out_[id].op == Op::kBroadcast && out_[out_[id].operands[0]].type.rank() == 0;
    return repeats ? std::optional(out_[id].operands[0]) : std::nullopt;
  }

  // A sum, perhaps scaled, shifted by a scalar or under a root.
  bool IsRowStatistic(Id id) const {
    for (;;) {
      const Instruction& instruction = out_[id];
      const Op op = instruction.op;
      if (op == Op::kReduce) return instruction.reducer == prim::Reducer::kSum;
      const bool adjusts = (op == Op::kAdd || op == Op::kMul || op == Op::kDiv) && ScalarOf(instruction.operands[1]);
      if (!adjusts && op != Op::kSqrt && op != Op::kReshape) return false;
      id = instruction.operands[0];
    }
  }

  void DivideByMultiplying(Instruction& division) {
    const Id divisor = division.operands[1];
    if (const std::optional<Id> scalar = ScalarOf(divisor); scalar && out_[*scalar].op == Op::kConstant) {
      int exponent = 0;
      const double value = out_[*scalar].literal.DoubleAt(0);
      const bool has_exact_reciprocal = std::abs(std::frexp(value, &exponent)) == 0.5 && std::abs(exponent) < 100;
      if (!has_exact_reciprocal) return;
      division.operands[1] = Filled(division.type, 1 / value);
    } else {
      Instruction spread = out_[divisor];
      if (spread.op != Op::kBroadcast || !IsRowStatistic(spread.operands[0]) || !context_.Enabled(Optimization::kRowReciprocal)) return;
      const prim::Type type = out_[spread.operands[0]].type;
      spread.operands[0] = Add({.op = Op::kDiv, .type = type, .operands = {Filled(type, 1), spread.operands[0]}});
      division.operands[1] = Add(std::move(spread));
    }
    division.op = Op::kMul;
  }

  // Exporters scale attention's heads after splitting them. Before that, it joins an epilogue.
  std::optional<Id> ScaleBeforeViews(const Instruction& product) {
    const std::optional<Id> scalar = ScalarOf(product.operands[1]);
    std::vector<Id> views;
    Id source = product.operands[0];
    for (; has_one_use_[source] && (out_[source].op == Op::kReshape || out_[source].op == Op::kTranspose); source = out_[source].operands[0]) {
      views.push_back(source);
    }
    const bool is_computed = prim::IsElementwise(out_[source].op) || out_[source].op == Op::kContraction;
    if (!scalar || views.empty() || !is_computed || !has_one_use_[source]) return std::nullopt;
    const prim::Type type = out_[source].type;
    Id value = Add({.op = Op::kMul, .type = type, .operands = {source, Spread(*scalar, type)}});
    for (auto id = views.rbegin(); id != views.rend(); ++id) {
      Instruction view = out_[*id];
      view.operands[0] = value;
      value = Add(std::move(view));
    }
    return value;
  }

  const prim::Program& in_;
  prim::Program out_;
  const Context& context_;
  std::vector<bool> has_one_use_;
  int32_t origin_ = -1;
};

}  // namespace

prim::Program Rewrite(const prim::Program& program, const Context& context) { return Rewriter(program, context).Run(); }

}  // namespace clusterjit::compiler
