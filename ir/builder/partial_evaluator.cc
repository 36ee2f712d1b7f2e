#include "ir/builder/partial_evaluator.h"

#include <algorithm>
#include <set>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "ir/builder/support.h"
#include "ir/evaluator.h"

namespace clusterjit::build {
namespace {

using prim::Id;
using prim::Instruction;
using prim::Op;

// Larger values are not followed element by element.
constexpr int64_t kMaxInterpreted = 1024;
// Nothing that sets shapes, axes or offsets is larger.
constexpr int64_t kMaxDims = int64_t{1} << 22;

absl::Status NeedsRun() {
  return absl::FailedPreconditionError("a value that decides a shape depends on the model's data");
}

// The ids that `roots` reach through the operands of those that `expands`, ascending.
template <typename Predicate>
std::vector<Id> Reachable(const std::deque<Instruction>& instructions, std::vector<Id> roots,
                          Predicate expands) {
  std::set<Id> reached;
  while (!roots.empty()) {
    const Id id = roots.back();
    roots.pop_back();
    if (!reached.insert(id).second || !expands(id)) continue;
    roots.insert(roots.end(), instructions[id].operands.begin(), instructions[id].operands.end());
  }
  return {reached.begin(), reached.end()};
}

absl::Status PinInPlace(ShapeEnv& env, Instruction& instruction) {
  for (Shape* dims : {&instruction.type.shape, &instruction.dims}) {
    ABSL_ASSIGN_OR_RETURN(const std::vector<int64_t> values, Pin(env, *dims));
    *dims = ToShape(values);
  }
  return absl::OkStatus();
}

// The value of the last of `instructions`, whose symbols are pinned.
absl::StatusOr<Tensor> EvaluateLast(ShapeEnv& env, std::vector<Instruction> instructions) {
  for (Instruction& instruction : instructions) ABSL_RETURN_IF_ERROR(PinInPlace(env, instruction));
  const Id last = static_cast<Id>(instructions.size()) - 1;
  ABSL_ASSIGN_OR_RETURN(std::vector<Tensor> results,
                        Evaluate({.instructions = std::move(instructions), .results = {last}}, {}));
  return std::move(results[0]);
}

// How many of an instruction's operands are moved; the rest are indices.
size_t MovedOperands(const Instruction& instruction) {
  if (instruction.op == Op::kGather) return 1;
  return instruction.op == Op::kScatter ? 2 : instruction.operands.size();
}

Op CombiningOp(prim::Reducer reducer) {
  if (reducer == prim::Reducer::kSum) return Op::kAdd;
  if (reducer == prim::Reducer::kProduct) return Op::kMul;
  return reducer == prim::Reducer::kMax ? Op::kMax : Op::kMin;
}

}  // namespace

PartialEvaluator::Needs PartialEvaluator::NeedsOf(Id id) {
  while (std::ssize(needs_) <= id) {
    const Instruction& next = instructions_[needs_.size()];
    Needs needs =
        IsStatic(next.type.shape) && IsStatic(next.dims) ? Needs::kNothing : Needs::kSymbols;
    if (next.op == Op::kParameter || IsLoopOp(next.op)) needs = Needs::kRun;
    for (Id operand : next.operands) needs = std::max(needs, needs_[operand]);
    needs_.push_back(needs);
  }
  return needs_[id];
}

absl::StatusOr<Tensor> PartialEvaluator::Concrete(Id id) {
  const prim::Type& type = instructions_[id].type;
  if (IsStatic(type.shape) && Product(type.shape) == 0) {
    return Tensor::Allocate(type.dtype, Evaluate(type.shape));
  }
  if (NeedsOf(id) == Needs::kRun) return NeedsRun();
  return Concrete(instructions_[id]);
}

absl::StatusOr<Tensor> PartialEvaluator::Concrete(const Instruction& root) {
  const std::vector<Id> ids = Reachable(instructions_, root.operands, [](Id) { return true; });
  std::vector<Instruction> needed;
  for (Id id : ids) needed.push_back(instructions_[id]);
  needed.push_back(root);
  for (Instruction& instruction : needed) {
    for (Id& operand : instruction.operands) {
      operand = static_cast<Id>(std::ranges::lower_bound(ids, operand) - ids.begin());
    }
  }
  return EvaluateLast(env_, std::move(needed));
}

bool PartialEvaluator::CanInterpret(Id id) {
  const auto is_small = [&](Id value) {
    const prim::Type& type = instructions_[value].type;
    return IsNumericOrBool(type.dtype) &&
           env_.Example(Product(type.shape)).value_or(0) <= kMaxInterpreted;
  };
  const Instruction& instruction = instructions_[id];
  const Op op = instruction.op;
  const bool has_rule = op == Op::kDimValue || IsPointwise(op) ||
                        (op == Op::kScatter && instruction.reducer == prim::Reducer::kReplace) ||
                        (op == Op::kReduce && !IsFloat(instruction.type.dtype));
  return has_rule && NeedsOf(id) == Needs::kSymbols && is_small(id) &&
         std::ranges::all_of(instruction.operands, is_small);
}

absl::StatusOr<std::vector<Dim>> PartialEvaluator::Dims(Id id) {
  const prim::Type& type = instructions_[id].type;
  if (Product(type.shape) == 0) return std::vector<Dim>();
  if (NeedsOf(id) == Needs::kRun) return NeedsRun();
  if (env_.Example(Product(type.shape)).value_or(0) > kMaxDims) {
    return absl::InvalidArgumentError(absl::StrCat(type.ToString(), " is too large for a shape"));
  }

  const auto expands = [&](Id next) { return !known_.contains(next) && CanInterpret(next); };
  for (Id next : Reachable(instructions_, {id}, expands)) {
    if (known_.contains(next)) continue;
    Elements elements;
    if (CanInterpret(next)) {
      ABSL_ASSIGN_OR_RETURN(elements, Interpret(instructions_[next]));
    } else {
      ABSL_ASSIGN_OR_RETURN(const Tensor tensor, Concrete(next));
      for (int64_t i = 0; i < tensor.size(); ++i) elements.push_back(ElementAt(tensor, i));
    }
    known_[next] = std::move(elements);
  }
  std::vector<Dim> dims;
  for (const Element& element : known_[id]) {
    // The only opaque integers are those beyond int64.
    dims.push_back(element.opaque.present() ? INT64_MAX : element.numerator);
  }
  return dims;
}

absl::StatusOr<PartialEvaluator::Elements> PartialEvaluator::Interpret(
    const Instruction& instruction) {
  if (instruction.op == Op::kDimValue) return Elements{{instruction.dims[0]}};
  if (instruction.op == Op::kReduce) return Reduce(instruction);
  if (instruction.op != Op::kCheckIndex) {
    return prim::IsElementwise(instruction.op) ? Map(instruction) : Move(instruction);
  }
  const Elements& indices = known_[instruction.operands[0]];
  for (const Element& index : indices) {
    if (!ExpectAtMost(env_, 0, index.numerator) ||
        !ExpectAtMost(env_, index.numerator, instruction.dims[0] - 1)) {
      return absl::InvalidArgumentError(
          absl::StrCat("an index is out of range for an axis of length ", instruction.dims[0]));
    }
  }
  return indices;
}

absl::StatusOr<PartialEvaluator::Elements> PartialEvaluator::Map(const Instruction& instruction) {
  const DType from = instructions_[instruction.operands.back()].type.dtype;
  size_t count = SIZE_MAX;
  for (Id operand : instruction.operands) count = std::min(count, known_[operand].size());
  Elements results;
  for (size_t i = 0; i < count; ++i) {
    Elements operands;
    for (Id operand : instruction.operands) operands.push_back(known_[operand][i]);
    ABSL_ASSIGN_OR_RETURN(
        results.emplace_back(),
        ApplyToElements(env_, instruction.op, from, instruction.type.dtype, operands));
  }
  return results;
}

// Has the evaluator move the elements' numbers in their place.
absl::StatusOr<PartialEvaluator::Elements> PartialEvaluator::Move(const Instruction& instruction) {
  Elements pool;
  std::vector<Instruction> program;
  Instruction move = instruction;
  move.type.dtype = DType::kI64;
  for (size_t i = 0; i < move.operands.size(); ++i) {
    const Id operand = std::exchange(move.operands[i], static_cast<Id>(i));
    ABSL_ASSIGN_OR_RETURN(const Extents shape, Pin(env_, instructions_[operand].type.shape));
    std::vector<Dim> numbers;
    for (const Element& element : known_[operand]) {
      numbers.push_back(i < MovedOperands(move) ? std::ssize(pool) : element.numerator);
      pool.push_back(element);
    }
    ABSL_ASSIGN_OR_RETURN(const std::vector<int64_t> values, Pin(env_, numbers));
    program.push_back({.op = Op::kConstant,
                       .type = {DType::kI64, ToShape(shape)},
                       .literal = Tensor::Of<int64_t>(shape, values)});
  }
  program.push_back(std::move(move));
  ABSL_ASSIGN_OR_RETURN(const Tensor moved, EvaluateLast(env_, std::move(program)));
  Elements results;
  for (int64_t i = 0; i < moved.size(); ++i) results.push_back(pool[moved.IntAt(i)]);
  return results;
}

absl::StatusOr<PartialEvaluator::Elements> PartialEvaluator::Reduce(
    const Instruction& instruction) {
  const Id operand = instruction.operands[0];
  const DType dtype = instruction.type.dtype;
  ABSL_ASSIGN_OR_RETURN(const Extents shape, Pin(env_, instructions_[operand].type.shape));
  ABSL_ASSIGN_OR_RETURN(const Extents kept, Pin(env_, instruction.type.shape));
  Elements totals(Product(ToShape(kept)).constant(),
                  ElementAt(prim::ReducerIdentity(instruction.reducer, dtype), 0));
  const Elements& elements = known_[operand];
  for (int64_t i = 0; i < std::ssize(elements); ++i) {
    int64_t position = 0, stride = 1, rest = i;
    for (int64_t axis = std::ssize(shape) - 1; axis >= 0; rest /= shape[axis--]) {
      if (std::ranges::binary_search(instruction.axes, axis)) continue;
      position += rest % shape[axis] * stride;
      stride *= shape[axis];
    }
    ABSL_ASSIGN_OR_RETURN(totals[position],
                          ApplyToElements(env_, CombiningOp(instruction.reducer), dtype, dtype,
                                          {totals[position], elements[i]}));
  }
  return totals;
}

}  // namespace clusterjit::build
