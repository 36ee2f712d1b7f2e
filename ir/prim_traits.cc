#include <array>
#include <utility>

#include "ir/prim.h"

namespace clusterjit::prim {
namespace {

using enum OpTraits::Kind;

constexpr int kDividerCost = 12;
constexpr int kFunctionCost = 20;
constexpr bool kVariadic = true;

constexpr OpTraits Rounding(std::string_view name) {
  return {.name = name, .kind = kArithmetic, .operands = 1, .rounds = true};
}

constexpr OpTraits Elementary(std::string_view name) {
  return {.name = name,
          .kind = kArithmetic,
          .operands = 1,
          .cost = kFunctionCost,
          .needs_float = true,
          .is_elementary = true};
}

constexpr OpTraits Comparison(std::string_view name) {
  return {.name = name, .kind = kArithmetic, .operands = 2, .compares = true};
}

// A switch, so that the lint fails on a primitive without a row.
constexpr OpTraits Describe(Op op) {
  switch (op) {
    case Op::kParameter:
      return {"parameter", kSource};
    case Op::kConstant:
      return {"constant", kSource};
    case Op::kDimValue:
      return {"dim_value", kSource};
    case Op::kIota:
      return {"iota", kSource};
    case Op::kNeg:
      return {"neg", kArithmetic, 1};
    case Op::kAbs:
      return {"abs", kArithmetic, 1};
    case Op::kNot:
      return {"not", kArithmetic, 1};
    case Op::kFloor:
      return Rounding("floor");
    case Op::kCeil:
      return Rounding("ceil");
    case Op::kRound:
      return Rounding("round");
    case Op::kSqrt:
      return {.name = "sqrt",
              .kind = kArithmetic,
              .operands = 1,
              .cost = kDividerCost,
              .needs_float = true};
    case Op::kExp:
      return Elementary("exp");
    case Op::kExpm1:
      return Elementary("expm1");
    case Op::kLog:
      return Elementary("log");
    case Op::kLog1p:
      return Elementary("log1p");
    case Op::kTanh:
      return Elementary("tanh");
    case Op::kErf:
      return Elementary("erf");
    case Op::kLogistic:
      return Elementary("logistic");
    case Op::kSin:
      return Elementary("sin");
    case Op::kCos:
      return Elementary("cos");
    case Op::kTan:
      return Elementary("tan");
    case Op::kAsin:
      return Elementary("asin");
    case Op::kAcos:
      return Elementary("acos");
    case Op::kAtan:
      return Elementary("atan");
    case Op::kSinh:
      return Elementary("sinh");
    case Op::kCosh:
      return Elementary("cosh");
    case Op::kAsinh:
      return Elementary("asinh");
    case Op::kAcosh:
      return Elementary("acosh");
    case Op::kAtanh:
      return Elementary("atanh");
    case Op::kAdd:
      return {"add", kArithmetic, 2};
    case Op::kSub:
      return {"sub", kArithmetic, 2};
    case Op::kMul:
      return {"mul", kArithmetic, 2};
    case Op::kMax:
      return {"max", kArithmetic, 2};
    case Op::kMin:
      return {"min", kArithmetic, 2};
    case Op::kAnd:
      return {"and", kArithmetic, 2};
    case Op::kOr:
      return {"or", kArithmetic, 2};
    case Op::kXor:
      return {"xor", kArithmetic, 2};
    case Op::kShiftLeft:
      return {"shift_left", kArithmetic, 2};
    case Op::kShiftRight:
      return {"shift_right", kArithmetic, 2};
    case Op::kDiv:
      return {.name = "div", .kind = kArithmetic, .operands = 2, .cost = kDividerCost};
    case Op::kRem:
      return {.name = "rem", .kind = kArithmetic, .operands = 2, .cost = kFunctionCost};
    case Op::kPow:
      return {.name = "pow", .kind = kArithmetic, .operands = 2, .cost = kFunctionCost};
    case Op::kEq:
      return Comparison("eq");
    case Op::kNe:
      return Comparison("ne");
    case Op::kLt:
      return Comparison("lt");
    case Op::kLe:
      return Comparison("le");
    case Op::kSelect:
      return {"select", kElementwise, 3};
    case Op::kConvert:
      return {"convert", kElementwise, 1};
    case Op::kBitcast:
      return {"bitcast", kElementwise, 1};
    case Op::kCheckIndex:
      return {.name = "check_index", .kind = kElementwise, .operands = 1, .cost = 3};
    case Op::kBroadcast:
      return {"broadcast", kView, 1};
    case Op::kReshape:
      return {"reshape", kView, 1};
    case Op::kTranspose:
      return {"transpose", kView, 1};
    case Op::kSlice:
      return {"slice", kView, 1};
    case Op::kConcat:
      return {"concat", kAssembly, 1, kVariadic};
    case Op::kGather:
      return {"gather", kAssembly, 1, kVariadic};
    case Op::kPad:
      return {"pad", kAssembly, 2};
    case Op::kScatter:
      return {.name = "scatter",
              .kind = kSequential,
              .operands = 2,
              .is_variadic = true,
              .has_reducer = true};
    case Op::kReduce:
      return {.name = "reduce", .kind = kReduction, .operands = 1, .has_reducer = true};
    case Op::kReduceWindow:
      return {.name = "reduce_window",
              .kind = kReduction,
              .operands = 1,
              .has_reducer = true,
              .is_windowed = true};
    case Op::kScan:
      return {.name = "scan", .kind = kSequential, .operands = 1, .has_reducer = true};
    case Op::kArgSort:
      return {"arg_sort", kSequential, 1};
    case Op::kContraction:
      return {"contraction", kReduction, 2};
    case Op::kConvolution:
      return {.name = "convolution", .kind = kReduction, .operands = 2, .is_windowed = true};
    case Op::kLoopBegin:
      return {"loop_begin", kLoop};
    case Op::kLoopState:
      return {"loop_state", kLoop, 1};
    case Op::kLoopEnd:
      return {"loop_end", kLoop, 1, kVariadic};
    case Op::kLoopResult:
      return {"loop_result", kLoop, 2};
    case Op::kLoopStack:
      return {"loop_stack", kLoop, 2};
  }
  return {};
}

constexpr auto kTraits = [] {
  std::array<OpTraits, 256> table;
  for (size_t number = 0; number < table.size(); ++number)
    table[number] = Describe(static_cast<Op>(number));
  return table;
}();

constexpr std::pair<Reducer, std::string_view> kReducerNames[] = {
    {Reducer::kSum, "sum"}, {Reducer::kProduct, "product"}, {Reducer::kMax, "max"},
    {Reducer::kMin, "min"}, {Reducer::kReplace, "replace"},
};

}  // namespace

const OpTraits& TraitsOf(Op op) { return kTraits[static_cast<uint8_t>(op)]; }

std::vector<Op> AllOps() {
  std::vector<Op> ops;
  for (size_t number = 0; number < kTraits.size(); ++number) {
    if (!kTraits[number].name.empty()) ops.push_back(static_cast<Op>(number));
  }
  return ops;
}

std::string_view ReducerName(Reducer reducer) {
  for (const auto& [known, name] : kReducerNames) {
    if (known == reducer) return name;
  }
  return {};
}

std::optional<Reducer> ReducerFromName(std::string_view name) {
  for (const auto& [reducer, known] : kReducerNames) {
    if (known == name) return reducer;
  }
  return std::nullopt;
}

}  // namespace clusterjit::prim
