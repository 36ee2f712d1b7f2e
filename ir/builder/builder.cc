#include "ir/builder.h"

#include <algorithm>
#include <cstring>
#include <deque>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "absl/hash/hash.h"
#include "absl/log/check.h"
#include "absl/status/status_macros.h"
#include "ir/builder/partial_evaluator.h"
#include "ir/builder/support.h"
#include "ir/evaluator/convert.h"

namespace clusterjit {
namespace {

using build::Invalid;
using prim::Id;
using prim::Instruction;
using prim::Op;

constexpr int kMaxRank = 64;
// Folding makes no larger literal, and larger ones are compared by address.
constexpr int64_t kMaxFoldedElements = 256;
// Nor does it read more than this from a broadcast.
constexpr int64_t kMaxFoldedReads = 1 << 16;

// Empty if `literal` is told apart from others by its address.
std::string_view ComparedBytes(const Tensor& literal) {
  if (literal.size() > kMaxFoldedElements || literal.bytes() == 0) return {};
  return {literal.data<char>(), static_cast<size_t>(literal.bytes())};
}

size_t HashOf(const Instruction& instruction) {
  const std::string_view bytes = ComparedBytes(instruction.literal);
  size_t hash =
      absl::HashOf(instruction.op, instruction.type.dtype, instruction.operands, instruction.axes,
                   bytes, bytes.empty() ? instruction.literal.data() : nullptr);
  for (const Shape* dims : {&instruction.type.shape, &instruction.dims}) {
    for (const Dim& dim : *dims) {
      hash = absl::HashOf(hash, dim.constant());
      for (const Term& term : dim.terms()) {
        hash = absl::HashOf(hash, term.coefficient, term.atoms[0]->id);
      }
    }
  }
  return hash;
}

bool SameValue(const Instruction& a, const Instruction& b) {
  const std::string_view bytes = ComparedBytes(a.literal);
  return a.op == b.op && a.type == b.type && a.operands == b.operands && a.number == b.number &&
         a.reducer == b.reducer && a.axes == b.axes && a.rhs_axes == b.rhs_axes &&
         a.window == b.window && a.strides == b.strides && a.dilations == b.dilations &&
         a.dims == b.dims &&
         (bytes.empty() ? a.literal.data() == b.literal.data() : bytes == ComparedBytes(b.literal));
}

// Guards that no extent is negative.
absl::Status CheckShape(ShapeEnv& env, const Shape& shape) {
  if (shape.size() > kMaxRank) {
    return absl::InvalidArgumentError(
        absl::StrCat("a tensor of rank ", shape.size(), " exceeds the limit of ", kMaxRank));
  }
  Extents examples;
  for (const Dim& extent : shape) {
    examples.push_back(extent.is_constant() ? extent.constant() : env.Example(extent).value_or(1));
    build::ExpectAtMost(env, 0, extent);
  }
  return CountElements(examples).status();
}

bool HasAtMost(const Shape& shape, int64_t elements) {
  return IsStatic(shape) && Product(shape).constant() <= elements;
}

// `value` converted to `dtype`. Types without arithmetic only have their zero.
Value ScalarOf(Builder& builder, DType dtype, const Tensor& value) {
  absl::StatusOr<Tensor> literal = Tensor::Allocate(dtype, {});
  CHECK_OK(literal);
  if (build::IsNumericOrBool(dtype)) {
    eval::ConvertChunk(value.dtype(), value.data(), dtype, literal->mutable_data(), 1);
  } else if (value.DoubleAt(0) == 0 && dtype != DType::kUnknown) {
    std::memset(literal->mutable_data(), 0, ByteSize(dtype));
  } else {
    return Invalid(builder, {dtype}, absl::StrCat("expected a number, not ", DTypeName(dtype)));
  }
  return builder.Constant(*std::move(literal));
}

}  // namespace

struct Builder::State {
  explicit State(ShapeEnv& env) : env(env), evaluator(env, instructions) {}

  bool IsFoldable(const Instruction& instruction) const {
    // The compiler does better with a broadcast than with its elements.
    if (instruction.operands.empty() || instruction.op == Op::kBroadcast ||
        IsLoopOp(instruction.op) || !IsStatic(instruction.dims) ||
        !HasAtMost(instruction.type.shape, kMaxFoldedElements)) {
      return false;
    }
    return std::ranges::all_of(instruction.operands, [&](Id id) {
      const Instruction& operand = instructions[id];
      return operand.op == Op::kConstant ||
             (operand.op == Op::kBroadcast && HasAtMost(operand.type.shape, kMaxFoldedReads) &&
              instructions[operand.operands[0]].op == Op::kConstant);
    });
  }

  // What is wrong with the place of `instruction` among the loops, if anything.
  std::string_view LoopError(const Instruction& instruction) const {
    if (instruction.op == Op::kLoopBegin && open_loop >= 0) return "loops cannot nest";
    if (IsLoopOp(instruction.op)) return {};
    const bool escapes =
        std::ranges::any_of(instruction.operands, [&](Id id) { return in_closed_loop[id]; });
    return escapes ? "a value of a loop's body is used after the loop" : "";
  }

  Id Intern(Instruction instruction) {
    const Id id = static_cast<Id>(instructions.size());
    const Op op = instruction.op;
    if (op != Op::kParameter && !IsLoopOp(op)) {
      const size_t hash = HashOf(instruction);
      for (auto [entry, end] = by_hash.equal_range(hash); entry != end; ++entry) {
        const Id earlier = entry->second;
        if (!in_closed_loop[earlier] && SameValue(instructions[earlier], instruction)) {
          return earlier;
        }
      }
      by_hash.emplace(hash, id);
    }
    instruction.origin = origin;
    instructions.push_back(std::move(instruction));
    in_closed_loop.push_back(false);
    if (op == Op::kLoopBegin) open_loop = id;
    if (op == Op::kLoopEnd && open_loop >= 0) {
      std::fill(in_closed_loop.begin() + open_loop, in_closed_loop.end(), true);
      open_loop = -1;
    }
    return id;
  }

  ShapeEnv& env;
  absl::Status status;
  int32_t origin = -1;
  std::vector<prim::Parameter> parameters;
  std::deque<Instruction> instructions;  // A deque, so that references to types stay valid.
  std::unordered_multimap<size_t, Id> by_hash;
  std::vector<bool> in_closed_loop;
  Id open_loop = -1;
  build::PartialEvaluator evaluator;
};

const prim::Type& Value::type() const { return builder_->instruction(id_).type; }

Dim Value::dim(int64_t axis) const {
  if (axis >= -rank() && axis < rank()) return shape()[axis < 0 ? axis + rank() : axis];
  builder_->Fail(absl::StrCat(type().ToString(), " has no axis ", axis));
  return 1;
}

Builder::Builder(ShapeEnv& env) : state_(std::make_unique<State>(env)) {}
Builder::~Builder() = default;

ShapeEnv& Builder::env() const { return state_->env; }
const absl::Status& Builder::status() const { return state_->status; }
absl::Status Builder::TakeStatus() { return std::exchange(state_->status, absl::OkStatus()); }
void Builder::SetOrigin(int32_t origin) { state_->origin = origin; }
const Instruction& Builder::instruction(Id id) const { return state_->instructions[id]; }

void Builder::Fail(const std::string& message) {
  state_->status.Update(absl::InvalidArgumentError(message));
}

Value Builder::Parameter(prim::Parameter parameter) {
  const auto number = static_cast<int64_t>(state_->parameters.size());
  state_->parameters.push_back(parameter);
  return Append({.op = Op::kParameter, .type = std::move(parameter.type), .number = number});
}

Value Builder::Constant(Tensor literal) {
  prim::Type type{literal.dtype(), ToShape(literal.shape())};
  if (!literal.present()) return Invalid(*this, type, "a constant has no value");
  absl::StatusOr<Tensor> aligned = literal.Aligned();
  if (!aligned.ok()) return Invalid(*this, type, std::string(aligned.status().message()));
  return Append({.op = Op::kConstant, .type = std::move(type), .literal = *std::move(aligned)});
}

Value Builder::Scalar(DType dtype, double value) {
  return ScalarOf(*this, dtype, Tensor::Of<double>({}, {value}));
}

Value Builder::IntScalar(DType dtype, int64_t value) {
  return ScalarOf(*this, dtype, Tensor::Of<int64_t>({}, {value}));
}

Value Builder::DimValue(const Dim& dim) {
  if (dim.is_constant()) return IntScalar(DType::kI64, dim.constant());
  return Append({.op = Op::kDimValue, .type = {DType::kI64}, .dims = {dim}});
}

Value Builder::DimVector(const Shape& dims) {
  if (IsStatic(dims)) {
    return Constant(Tensor::Of<int64_t>({static_cast<int64_t>(dims.size())}, Evaluate(dims)));
  }
  std::vector<Value> parts;
  for (const Dim& dim : dims) parts.push_back(Reshape(DimValue(dim), {1}));
  return Concat(parts, 0);
}

Value Builder::Iota(const Shape& shape, int64_t axis) {
  if (axis < 0 || axis >= std::ssize(shape)) {
    return Invalid(*this, {DType::kI64, shape},
                   absl::StrCat("shape ", ToString(shape), " has no axis ", axis));
  }
  if (shape[axis] == 1) return BroadcastTo(DimValue(0), shape);
  const Value positions = Append({.op = Op::kIota, .type = {DType::kI64, {shape[axis]}}});
  return BroadcastInDim(positions, shape, {axis});
}

absl::StatusOr<std::vector<Dim>> Builder::AsDims(Value value) {
  ABSL_RETURN_IF_ERROR(status());
  if (!IsInteger(value.dtype()) && value.dtype() != DType::kBool) {
    return absl::InvalidArgumentError(
        absl::StrCat("expected integers, not ", build::TypeOf(value)));
  }
  return state_->evaluator.Dims(value.id());
}

absl::StatusOr<std::vector<int64_t>> Builder::AsInts(Value value) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<Dim> dims, AsDims(value));
  return build::Pin(env(), dims);
}

absl::StatusOr<Tensor> Builder::AsTensor(Value value) {
  ABSL_RETURN_IF_ERROR(status());
  return state_->evaluator.Concrete(value.id());
}

std::optional<Tensor> Builder::PeekConstant(Value value) const {
  const Instruction* source = &instruction(value.id());
  if (source->op == Op::kBroadcast) {
    source = &instruction(source->operands[0]);
    if (source->type.rank() != 0) return std::nullopt;
  }
  return source->op == Op::kConstant ? std::optional(source->literal) : std::nullopt;
}

Value Builder::Append(Instruction instruction) {
  const Op op = instruction.op;
  prim::Type& type = instruction.type;
  if (const absl::Status valid = CheckShape(env(), type.shape); !valid.ok()) {
    Fail(std::string(valid.message()));
    type.shape.assign(type.shape.size(), 1);
    instruction = {.op = Op::kParameter, .type = type, .number = build::kInvalidValue};
  } else if (const std::string_view error = state_->LoopError(instruction); !error.empty()) {
    return Invalid(*this, type, std::string(error));
  } else if (op != Op::kParameter && op != Op::kConstant && !IsLoopOp(op) &&
             HasAtMost(type.shape, 0)) {
    absl::StatusOr<Tensor> empty = Tensor::Allocate(type.dtype, Evaluate(type.shape));
    if (empty.ok()) return Constant(*std::move(empty));
  } else if (state_->IsFoldable(instruction)) {
    // What fails, such as an index out of range, is left to fail the run.
    absl::StatusOr<Tensor> folded = state_->evaluator.Concrete(instruction);
    if (folded.ok()) return Constant(*std::move(folded));
  }
  return {this, state_->Intern(std::move(instruction))};
}

absl::StatusOr<prim::Program> Builder::Finish(const std::vector<Value>& results) {
  ABSL_RETURN_IF_ERROR(status());
  prim::Program program{.parameters = state_->parameters,
                        .instructions = {state_->instructions.begin(), state_->instructions.end()},
                        .guards = env().guards()};
  for (Value result : results) {
    CHECK(result && !state_->in_closed_loop[result.id()]);
    program.results.push_back(result.id());
  }
  prim::RemoveDeadInstructions(program);
  for (const Instruction& kept : program.instructions) {
    if (kept.op == Op::kParameter && kept.number == build::kInvalidValue) {
      return absl::InvalidArgumentError("a result depends on a value that could not be built");
    }
  }
  return program;
}

}  // namespace clusterjit
