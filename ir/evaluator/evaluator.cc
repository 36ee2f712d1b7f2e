#include "ir/evaluator.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "absl/log/check.h"
#include "absl/status/status_macros.h"
#include "ir/evaluator/kernels.h"

namespace clusterjit {
namespace eval {
namespace {

using prim::Id;
using prim::Op;

absl::StatusOr<View> Iota(const Extents& shape) {
  ABSL_ASSIGN_OR_RETURN(View result, View::Allocate(DType::kI64, shape));
  int64_t* data = &As<int64_t>(result.data);
  std::iota(data, data + shape[0], int64_t{0});
  return result;
}

View Transpose(const View& operand, const std::vector<int64_t>& permutation) {
  View result = operand;
  for (int axis = 0; axis < operand.rank(); ++axis) {
    result.shape[axis] = operand.shape[permutation[axis]];
    result.strides[axis] = operand.strides[permutation[axis]];
  }
  return result;
}

View Slice(const Call& call) {
  View result = call.operand(0);
  for (int axis = 0; axis < result.rank(); ++axis) {
    result.Narrow(axis, call.dims[axis], call.shape[axis], call.instruction.strides[axis]);
  }
  return result;
}

absl::StatusOr<View> Execute(const Call& call) {
  const prim::Instruction& instruction = call.instruction;
  switch (instruction.op) {
    case Op::kConstant:
      return View::Of(instruction.literal);
    case Op::kDimValue:
      return View::Of(Tensor::Of<int64_t>({}, call.dims));
    case Op::kIota:
      return Iota(call.shape);
    case Op::kBroadcast:
      return call.operand(0).Spread(call.shape, instruction.axes);
    case Op::kReshape:
      return Reshape(call.operand(0), call.shape);
    case Op::kTranspose:
      return Transpose(call.operand(0), instruction.axes);
    case Op::kSlice:
      return Slice(call);
    case Op::kConcat:
      return Concat(call);
    case Op::kPad:
      return Pad(call.operand(0), call.operand(1), call.dims, call.shape);
    case Op::kGather:
      return Gather(call);
    case Op::kScatter:
      return Scatter(call);
    case Op::kReduce:
      return Reduce(call);
    case Op::kReduceWindow:
      return ReduceWindow(call);
    case Op::kScan:
      return Scan(call);
    case Op::kArgSort:
      return ArgSort(call);
    case Op::kContraction:
      return Contraction(call);
    case Op::kConvolution:
      return Convolution(call);
    default:
      CHECK(prim::IsElementwise(instruction.op)) << prim::OpName(instruction.op);
      return Elementwise(call);
  }
}

class Interpreter {
 public:
  Interpreter(const prim::Program& program, absl::Span<const Tensor> arguments)
      : program_(program), arguments_(arguments), values_(program.instructions.size()) {
    for (const prim::SymbolSource& source : program.symbols) {
      const Tensor& argument = arguments[source.parameter];
      symbols_.push_back(source.is_element ? argument.IntAt(source.position)
                                           : argument.shape()[source.position]);
    }
    FindLastUses();
  }

  absl::StatusOr<std::vector<Tensor>> Run() {
    for (Id id = 0; id < size(); ++id) {
      if (program_[id].op == Op::kLoopBegin) {
        ABSL_ASSIGN_OR_RETURN(id, RunLoop(id));
      } else {
        ABSL_RETURN_IF_ERROR(Step(id));
      }
      Release(id);
    }
    std::vector<Tensor> results;
    for (Id id : program_.results) {
      origin_ = program_[id].origin;
      ABSL_ASSIGN_OR_RETURN(results.emplace_back(), ToTensor(values_[id]));
    }
    return results;
  }

  // Of the instruction that ran last.
  int32_t origin() const { return origin_; }

 private:
  Id size() const { return static_cast<Id>(values_.size()); }

  // A value that a loop reads from outside itself lasts until the loop has ended.
  void FindLastUses() {
    std::vector<Id> last_use(size(), -1);
    Id begin = -1, end = -1;
    for (Id id = size() - 1; id >= 0; --id) {
      const prim::Instruction& instruction = program_[id];
      if (instruction.op == Op::kLoopEnd) {
        begin = instruction.operands[0];
        end = id;
      }
      for (Id operand : instruction.operands) {
        const bool enters_loop = operand < begin && begin < id && id <= end;
        last_use[operand] = std::max(last_use[operand], enters_loop ? end : id);
      }
      if (instruction.op == Op::kLoopStack) stacks_.push_back(id);
    }
    for (Id result : program_.results) last_use[result] = -1;
    dying_.resize(size());
    for (Id id = 0; id < size(); ++id) {
      if (last_use[id] >= 0) dying_[last_use[id]].push_back(id);
    }
  }

  void Release(Id id) {
    for (Id dead : dying_[id]) values_[dead] = {};
  }

  absl::Status Step(Id id) {
    const prim::Instruction& instruction = program_[id];
    origin_ = instruction.origin;
    if (instruction.op == Op::kLoopStack) return absl::OkStatus();  // Its loop has filled it.
    if (instruction.op == Op::kLoopResult) {
      values_[id] = values_[instruction.operands[1]];
      return absl::OkStatus();
    }
    if (instruction.op == Op::kParameter) {
      values_[id] = View::Of(arguments_[instruction.number]);
      return absl::OkStatus();
    }
    Call call{.instruction = instruction,
              .shape = Evaluate(instruction.type.shape, symbols_),
              .dims = Evaluate(instruction.dims, symbols_)};
    for (Id operand : instruction.operands) call.operands.push_back(&values_[operand]);
    ABSL_ASSIGN_OR_RETURN(const int64_t count, CountElements(call.shape));
    // A scatter into nothing must still refuse its updates.
    const bool has_work = count > 0 || instruction.op == Op::kScatter;
    ABSL_ASSIGN_OR_RETURN(values_[id],
                          has_work ? Execute(call) : View::Allocate(call.dtype(), call.shape));
    return absl::OkStatus();
  }

  // Returns the loop's kLoopEnd.
  absl::StatusOr<Id> RunLoop(Id begin) {
    origin_ = program_[begin].origin;
    Id body = begin + 1;
    for (; program_[body].op == Op::kLoopState; ++body) {
      values_[body] = values_[program_[body].operands[0]];
    }
    Id end = body;
    while (program_[end].op != Op::kLoopEnd) ++end;

    std::vector<Id> stacks;
    for (Id stack : stacks_) {
      if (program_[stack].operands[0] != end) continue;
      const prim::Type& type = program_[stack].type;
      ABSL_ASSIGN_OR_RETURN(values_[stack],
                            View::Allocate(type.dtype, Evaluate(type.shape, symbols_)));
      stacks.push_back(stack);
    }
    const int64_t trips = program_[begin].dims[0].Evaluate(symbols_);
    for (int64_t trip = 0; trip < trips; ++trip) {
      values_[begin] = View::Of(Tensor::Of<int64_t>({}, {trip}));
      for (Id id = body; id < end; ++id) {
        ABSL_RETURN_IF_ERROR(Step(id));
        Release(id);
      }
      for (Id stack : stacks) Push(values_[program_[stack].operands[1]], values_[stack], trip);
      std::vector<View> next;
      for (Id operand : absl::MakeSpan(program_[end].operands).subspan(1)) {
        next.push_back(values_[operand]);
      }
      std::ranges::move(next, values_.begin() + begin + 1);
    }
    return end;
  }

  static void Push(const View& value, View stack, int64_t position) {
    stack.Narrow(0, position, 1);
    stack.shape.erase(stack.shape.begin());
    stack.strides.erase(stack.strides.begin());
    Copy(value, stack);
  }

  const prim::Program& program_;
  absl::Span<const Tensor> arguments_;
  std::vector<int64_t> symbols_;
  std::vector<View> values_;
  std::vector<std::vector<Id>> dying_;  // By the instruction that uses them last.
  std::vector<Id> stacks_;
  int32_t origin_ = -1;
};

}  // namespace
}  // namespace eval

absl::StatusOr<std::vector<Tensor>> Evaluate(const prim::Program& program,
                                             absl::Span<const Tensor> arguments,
                                             int32_t* failed_origin) {
  CHECK(arguments.size() == program.parameters.size());
  eval::Interpreter interpreter(program, arguments);
  absl::StatusOr<std::vector<Tensor>> results = interpreter.Run();
  if (!results.ok() && failed_origin != nullptr) *failed_origin = interpreter.origin();
  return results;
}

}  // namespace clusterjit
