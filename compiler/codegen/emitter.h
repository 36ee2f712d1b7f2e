#ifndef CLUSTERJIT_COMPILER_CODEGEN_EMITTER_H_
#define CLUSTERJIT_COMPILER_CODEGEN_EMITTER_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/target/target.h"
#include "ir/dtype.h"
#include "ir/prim.h"

namespace mlir {
class Operation;
}

// Writes MLIR's arith, scf and vector ops behind a small interface, so that the code that shapes
// kernels reads as arithmetic and includes no MLIR header.
namespace clusterjit::emit {

class Emitter;

// A scalar (one lane) or a vector of any number of lanes: LLVM splits a vector wider than a
// register into interleaved operations, which is how loops are unrolled. Types that have no
// arithmetic of their own are held as their bits. A pointer has the type kUnknown.
struct Val {
  Emitter* emitter = nullptr;
  void* handle = nullptr;
  DType dtype = DType::kUnknown;
  int lanes = 1;

  explicit operator bool() const { return handle != nullptr; }
};
using Vals = std::vector<Val>;

// An operand: a value, or a number that takes the other operand's type.
struct Arg {
  Arg(Val v) : value(v) {}      // NOLINT(google-explicit-constructor)
  Arg(double n) : number(n) {}  // NOLINT(google-explicit-constructor)
  Val value;
  double number = 0;
};

// Operations repeat a scalar operand across the lanes of a vector one. They are the machine's:
// see scalar_ops.h for the primitives' guarantees.
class Emitter {
 public:
  explicit Emitter(const Target& target);
  ~Emitter();

  const Target& target() const;
  // The lanes of `dtype` in one register.
  int RegisterLanes(DType dtype) const;
  // Comes before any code, and drops the last module. Setting up an emitter takes far longer.
  void StartModule();
  mlir::Operation* module() const;

  // Defines a KernelFunction. `body` gets the buffers, which do not overlap where written, then the
  // symbols, the scratch, a pointer to the int64 result, and the first and the end task.
  void DefineKernel(const std::string& name, int num_buffers,
                    const std::function<void(const Vals&)>& body);
  // The same in one function, which compiles faster, but in which LLVM lets any pointers alias.
  void DefineEntry(const std::string& name, int num_buffers,
                   const std::function<void(const Vals&)>& body);

  Val Constant(DType dtype, double value, int lanes = 1);
  Val Bits(DType dtype, uint64_t bits, int lanes = 1);
  Val Int(int64_t value) { return Bits(DType::kI64, value); }
  Val VectorConstant(DType dtype, const std::vector<double>& values);
  // Whether `x` is a constant none of whose lanes is NaN.
  bool IsConstantNumber(Val x) const;

  // kNeg, kAbs, kNot, kFloor, kCeil, kRound and kSqrt.
  Val Unary(prim::Op op, Val x);
  // kAdd to kLe but for kPow. Integer division by zero and overlong shifts are undefined, and a
  // float kRem is not offered. kMax is `a > b ? a : b` and kMin `a < b ? a : b`: b if either is
  // NaN.
  Val Binary(prim::Op op, Arg a, Arg b);
  // a * b + c, rounded once if the target has FMA and twice if not.
  Val Fma(Arg a, Arg b, Arg c);
  Val Select(Val condition, Arg if_true, Arg if_false);
  // Among bool, integers, float32 and float64, and float16 if the target converts it. A float out
  // of an integer's range gives an undefined value.
  Val Cast(Val x, DType dtype);
  // The same bits, in as many lanes as they fill.
  Val Bitcast(Val x, DType dtype);

  Val Splat(Val x, int lanes);
  Val Lane(Val x, int lane);
  Val RepeatLane(Val x, int lane) { return Shuffle(x, x, std::vector<int64_t>(x.lanes, lane)); }
  Val FromLanes(const Vals& scalars);
  // Picks from the lanes of `a` followed by those of `b`.
  Val Shuffle(Val a, Val b, const std::vector<int64_t>& picks);
  Val Slice(Val x, int first, int lanes);
  Val Concat(const Vals& parts);
  // Whether any lane of a bool value is set.
  Val Any(Val x);

  // `offset` counts elements of `dtype`. A vector of offsets gives a vector of pointers.
  Val Advance(Val pointer, Val offset, DType dtype);
  // From consecutive addresses, or through a vector of pointers. Lanes outside `mask` touch no
  // memory, and load as zero.
  Val Load(Val pointer, DType dtype, int lanes = 1, Val mask = {});
  // A plain load that stays where it is written. LLVM would gather nearby ones, and spill.
  Val LoadInOrder(Val pointer, DType dtype, int lanes);
  void Store(Val pointer, Val value, Val mask = {});
  // Into cache level 1 or 2.
  void Prefetch(Val pointer, int level);

  // Loops over [begin, end). `body` gets the position and the carried values, and returns the next.
  Vals For(Val begin, Val end, Val step, const Vals& carried,
           const std::function<Vals(Val, const Vals&)>& body);
  void For(Val begin, Val end, int64_t step, const std::function<void(Val)>& body);
  Vals If(Val condition, const std::function<Vals()>& then, const std::function<Vals()>& otherwise);
  void If(Val condition, const std::function<void()>& then);

  // Keeps LLVM from turning the branch being written into a select.
  void KeepBranch();

  // Calls a libm function on each lane. `name` is that of the double version.
  Val CallLibm(std::string_view name, const Vals& arguments);
  // Calls an LLVM intrinsic, by its full name.
  Val CallIntrinsic(std::string_view name, DType dtype, int lanes, const Vals& arguments);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

Val Apply(prim::Op op, Arg a, Arg b);
inline Val operator-(Val x) { return x.emitter->Unary(prim::Op::kNeg, x); }
inline Val operator~(Val x) { return x.emitter->Unary(prim::Op::kNot, x); }
inline Val operator+(Arg a, Arg b) { return Apply(prim::Op::kAdd, a, b); }
inline Val operator-(Arg a, Arg b) { return Apply(prim::Op::kSub, a, b); }
inline Val operator*(Arg a, Arg b) { return Apply(prim::Op::kMul, a, b); }
inline Val operator/(Arg a, Arg b) { return Apply(prim::Op::kDiv, a, b); }
inline Val operator%(Arg a, Arg b) { return Apply(prim::Op::kRem, a, b); }
inline Val operator&(Arg a, Arg b) { return Apply(prim::Op::kAnd, a, b); }
inline Val operator|(Arg a, Arg b) { return Apply(prim::Op::kOr, a, b); }
inline Val operator^(Arg a, Arg b) { return Apply(prim::Op::kXor, a, b); }
inline Val operator<<(Arg a, Arg b) { return Apply(prim::Op::kShiftLeft, a, b); }
inline Val operator>>(Arg a, Arg b) { return Apply(prim::Op::kShiftRight, a, b); }
inline Val operator<(Arg a, Arg b) { return Apply(prim::Op::kLt, a, b); }
inline Val operator<=(Arg a, Arg b) { return Apply(prim::Op::kLe, a, b); }
inline Val operator>(Arg a, Arg b) { return b < a; }
inline Val operator>=(Arg a, Arg b) { return b <= a; }
inline Val Eq(Arg a, Arg b) { return Apply(prim::Op::kEq, a, b); }
inline Val Ne(Arg a, Arg b) { return Apply(prim::Op::kNe, a, b); }
inline Val Greatest(Arg a, Arg b) { return Apply(prim::Op::kMax, a, b); }
inline Val Least(Arg a, Arg b) { return Apply(prim::Op::kMin, a, b); }

}  // namespace clusterjit::emit

#endif  // CLUSTERJIT_COMPILER_CODEGEN_EMITTER_H_
