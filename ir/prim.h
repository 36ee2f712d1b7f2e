#ifndef CLUSTERJIT_IR_PRIM_H_
#define CLUSTERJIT_IR_PRIM_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/dim.h"
#include "ir/dtype.h"
#include "ir/shape_env.h"
#include "ir/tensor.h"

// The primitives that every op is built from: all that the evaluator and the compiler know.
//
// Float16 and bfloat16 appear only in data movement, kSelect, kBitcast, products and kConvert to or
// from float32. Storage-only types appear only in data movement, kSelect and kBitcast. Strings,
// which only the evaluator takes, appear in data movement, kSelect, kEq and kNe.
namespace clusterjit::prim {

enum class Op : uint8_t {
  // Sources.
  kParameter,  // Program::parameters[number].
  kConstant,   // `literal`.
  kDimValue,   // The int64 scalar dims[0].
  kIota,       // The int64 vector 0, 1, 2...

  // Elementwise: every operand has the result's shape. Integers wrap.
  kNeg,
  kAbs,
  kNot,  // Logical on bool, bitwise on integers; so are kAnd, kOr and kXor.
  kFloor,
  kCeil,
  kRound,  // Halves go to the even neighbour.
  kSqrt,
  kExp,
  kExpm1,
  kLog,
  kLog1p,
  kTanh,
  kErf,
  kLogistic,
  kSin,
  kCos,
  kTan,
  kAsin,
  kAcos,
  kAtan,
  kSinh,
  kCosh,
  kAsinh,
  kAcosh,
  kAtanh,
  kAdd,
  kSub,
  kMul,
  kDiv,  // Integers truncate; x / 0 is 0, and the lowest value / -1 wraps.
  kRem,  // Has the dividend's sign, like fmod; an integer x % 0 is 0.
  kPow,  // An integer to a negative power is 0, unless the base is 1 or -1.
  kMax,
  kMin,  // NaN wins. Either zero may be returned for zeros of opposite sign.
  kAnd,
  kOr,
  kXor,
  kShiftLeft,
  kShiftRight,  // A count outside [0, bits) shifts every bit out. Signed values keep their sign.
  kEq,
  kNe,
  kLt,
  kLe,       // Give bool.
  kSelect,   // (condition, if true, if false).
  kConvert,  // Float to integer truncates and saturates, NaN giving 0. To bool is `!= 0`.
  kBitcast,  // Between types of one size, bool excepted.
  // Passes on an int64 operand. Outside [0, dims[0]) it fails the run, naming the origin.
  kCheckIndex,

  // Data movement.
  kBroadcast,  // Operand axis i becomes result axis axes[i], ascending; it is as long, or
               // constant 1.
  kReshape,
  kTranspose,  // Result axis i is operand axis axes[i].
  kSlice,      // result[i] = operand[dims + i * strides], within bounds. Strides may be negative.
  kConcat,     // Along axes[0].
  kPad,        // (operand, scalar fill): dims[i] >= 0 elements before axis i, the rest after it.
  // (operand, indices...). Operand axis i is read at result axis axes[i], which is no longer than
  // it, or, where axes[i] is -1, at the next of `indices`: int64 tensors of the result's shape,
  // clamped into range. Reading from an empty operand fails the run.
  kGather,
  // (operand, updates, indices...). A copy of the operand into which the updates are merged by
  // `reducer`, in row-major order. `axes` and `indices` map the updates' axes as in kGather. With
  // `number` 1, the operand is a
  // cache that has been resized, and cleared by a select, neither of which a result in its memory
  // needs.
  kScatter,

  // Drops `axes`, ascending, by `reducer`. Reducing nothing gives the identity: 0, 1, or the
  // type's lowest or highest value, infinite for floats. On bool, only kMax and kMin.
  kReduce,
  // Pools [N, C, spatial...] by `reducer` over `window`, padding with the identity. For each
  // spatial axis: `strides`, `dilations` and `dims`, the padding before it. The result's shape
  // implies the padding after it.
  kReduceWindow,
  kScan,     // The inclusive running `reducer` along axes[0].
  kArgSort,  // The int64 positions that sort the last axis, stably and ascending, with NaN last.
             // `number` 1 is descending: still stable, with NaN first.

  // (lhs, rhs). Einstein summation over numbered labels: `axes` labels the lhs's axes and
  // `rhs_axes` the rhs's. Labels below the result's rank are the result's axes, each found in one
  // operand or both; the others are found in both, and summed. No operand repeats a label.
  // Operands share a type, which is the result's, or they are narrow: integers of 8 or 16 bits, in
  // any mix, give int32 exactly, and bfloat16 gives float32.
  kContraction,
  // (input [N, C, spatial...], filter [M, C / groups, window...]), with `number` groups and zero
  // padding. `strides`, `dilations` and `dims` as in kReduceWindow; types as in kContraction.
  kConvolution,

  // A counted loop is the run of instructions from kLoopBegin to kLoopEnd. Loops do not nest. The
  // body may use earlier values; only kLoopResult and kLoopStack may use the body's values.
  kLoopBegin,   // Runs dims[0] times. Its value is the iteration's number, an int64 scalar.
  kLoopState,   // (initial value, from before the loop). These directly follow kLoopBegin.
  kLoopEnd,     // (begin, then the next value of each state, in order). Has no value.
  kLoopResult,  // (end, state): the state after the last iteration.
  kLoopStack,   // (end, a value of the body): its values, stacked along a new first axis.
};

// All that is known of a primitive besides its meaning. Nothing follows from its place in `Op`.
struct OpTraits {
  enum class Kind : uint8_t {
    kSource,
    kArithmetic,   // Elementwise, on operands of one type.
    kElementwise,  // Any other elementwise op.
    kView,         // Only changes how its operand is indexed.
    kAssembly,     // Each element is one of an operand's: concat, pad and gather.
    kReduction,    // Each element merges many, in any order.
    kSequential,   // Its elements are made in order.
    kLoop,
  };

  std::string_view name;
  Kind kind = Kind::kSource;
  int operands = 0;
  bool is_variadic = false;  // It may have more operands.
  int cost = 1;              // Of an elementwise op: roughly its vector instructions.
  bool compares = false;     // It gives bool.
  bool rounds = false;       // It leaves integers as they are.
  bool needs_float = false;
  bool is_elementary = false;  // A transcendental function.
  bool has_reducer = false;
  bool is_windowed = false;
};

const OpTraits& TraitsOf(Op op);
std::vector<Op> AllOps();

inline std::string_view OpName(Op op) { return TraitsOf(op).name; }
inline bool Is(Op op, OpTraits::Kind kind) { return TraitsOf(op).kind == kind; }
inline bool IsSource(Op op) { return Is(op, OpTraits::Kind::kSource); }
inline bool IsArithmetic(Op op) { return Is(op, OpTraits::Kind::kArithmetic); }
inline bool IsElementwise(Op op) {
  return IsArithmetic(op) || Is(op, OpTraits::Kind::kElementwise);
}
inline bool IsView(Op op) { return Is(op, OpTraits::Kind::kView); }
inline bool IsReduction(Op op) { return Is(op, OpTraits::Kind::kReduction); }
inline bool IsLoopOp(Op op) { return Is(op, OpTraits::Kind::kLoop); }
inline bool IsWindowed(Op op) { return TraitsOf(op).is_windowed; }
// Whether an element of the result takes at most one element of each operand, and so can be
// computed by itself.
inline bool IsPointwise(Op op) {
  return IsElementwise(op) || IsView(op) || Is(op, OpTraits::Kind::kAssembly);
}
inline bool TakesOperands(Op op, int count) {
  return TraitsOf(op).is_variadic ? count >= TraitsOf(op).operands : count == TraitsOf(op).operands;
}

// kReplace, for kScatter only, keeps the last update.
enum class Reducer : uint8_t { kSum, kProduct, kMax, kMin, kReplace };
std::string_view ReducerName(Reducer reducer);
std::optional<Reducer> ReducerFromName(std::string_view name);

struct Type {
  DType dtype = DType::kUnknown;
  Shape shape;

  int rank() const { return static_cast<int>(shape.size()); }
  // For example "float32[2,s0]".
  std::string ToString() const;
  friend bool operator==(const Type&, const Type&) = default;
};

// An instruction's position in its program, which also names its value.
using Id = int32_t;

// Each op's comment says which of the attributes it uses.
struct Instruction {
  Op op = Op::kParameter;
  Type type;
  std::vector<Id> operands;
  int64_t number = 0;
  Reducer reducer = Reducer::kSum;
  std::vector<int64_t> axes, rhs_axes, window, strides, dilations;
  std::vector<Dim> dims;
  Tensor literal;
  // The position of the graph node that this came from, or -1. Names stay out of programs, so
  // that models which differ only in names share code.
  int32_t origin = -1;
};

struct Parameter {
  Type type;
  // A weight has a static shape and keeps its value from run to run.
  bool is_weight = false;
};

// Where a symbol gets its value: an extent of a parameter, or an element of an integer one.
struct SymbolSource {
  int32_t parameter = 0;
  int32_t position = 0;
  bool is_element = false;
  // Its value in the run that asked for the program. May steer speed, never results.
  int64_t example = 0;
};

// Instructions in an order in which operands come first. Where the guards hold, all extents are
// non-negative, and dimensions that an op requires to be equal have equal values, though perhaps
// not equal forms.
struct Program {
  std::vector<Parameter> parameters;
  std::vector<Instruction> instructions;
  std::vector<Id> results;
  std::vector<SymbolSource> symbols;  // By symbol id.
  std::vector<Guard> guards;

  const Instruction& operator[](Id id) const { return instructions[id]; }
  std::string ToString() const;
};

// Dead code elimination (DCE): drops the instructions that no result needs, and renumbers the rest.
void RemoveDeadInstructions(Program& program);

// The scalar that `reducer` starts from.
Tensor ReducerIdentity(Reducer reducer, DType dtype);

}  // namespace clusterjit::prim

#endif  // CLUSTERJIT_IR_PRIM_H_
