#ifndef CLUSTERJIT_IR_BUILDER_H_
#define CLUSTERJIT_IR_BUILDER_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "ir/prim.h"

namespace clusterjit {

class Builder;
using Axes = std::vector<int64_t>;

// A tensor under construction. Default-constructed, it is an absent optional input.
class Value {
 public:
  Value() = default;
  Value(Builder* builder, prim::Id id) : builder_(builder), id_(id) {}

  explicit operator bool() const { return builder_ != nullptr; }
  Builder& builder() const { return *builder_; }
  prim::Id id() const { return id_; }

  // References stay valid for the builder's life.
  const prim::Type& type() const;
  DType dtype() const { return type().dtype; }
  const Shape& shape() const { return type().shape; }
  int rank() const { return type().rank(); }
  // Negative axes count from the end. An axis out of range fails the builder and gives 1.
  Dim dim(int64_t axis) const;

 private:
  Builder* builder_ = nullptr;
  prim::Id id_ = -1;
};

// Builds a prim::Program, checking types and shapes, sharing equal instructions, dropping no-ops
// and folding small constants. The first error sticks: later calls still return values, of the
// rank that they would have had where it is known, so callers check status() once at the end.
class Builder {
 public:
  explicit Builder(ShapeEnv& env);
  ~Builder();

  ShapeEnv& env() const;
  const absl::Status& status() const;
  // Records an InvalidArgument error, unless there is an earlier one.
  void Fail(const std::string& message);
  // Returns status() and clears it, so that inference can go on past a bad node.
  absl::Status TakeStatus();
  // Stamps the instructions that follow.
  void SetOrigin(int32_t origin);

  Value Parameter(prim::Parameter parameter);
  Value Constant(Tensor literal);
  Value Scalar(DType dtype, double value);
  Value IntScalar(DType dtype, int64_t value);
  Value DimValue(const Dim& dim);                // An int64 scalar.
  Value DimVector(const Shape& dims);            // An int64 vector.
  Value Iota(const Shape& shape, int64_t axis);  // Int64 positions along `axis`.

  // The elements of an integer or bool tensor as expressions. These three fail, with
  // FailedPrecondition, if `value` depends on a parameter's elements; they add guards as needed.
  absl::StatusOr<std::vector<Dim>> AsDims(Value value);
  absl::StatusOr<std::vector<int64_t>> AsInts(Value value);
  absl::StatusOr<Tensor> AsTensor(Value value);
  // The literal if `value` already is one, or a broadcast of a scalar one. Adds no guard.
  std::optional<Tensor> PeekConstant(Value value) const;

  // Appends an instruction whose type the caller has worked out. For the functions below.
  Value Append(prim::Instruction instruction);
  const prim::Instruction& instruction(prim::Id id) const;

  // The program without its dead instructions, with the guards. Its `symbols` are left empty.
  absl::StatusOr<prim::Program> Finish(const std::vector<Value>& results);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// An operand of an elementwise function: a value, or a number that takes the other operand's type.
struct Operand {
  Operand(Value v) : value(v) {}    // NOLINT(google-explicit-constructor)
  Operand(double n) : number(n) {}  // NOLINT(google-explicit-constructor)
  Value value;
  double number = 0;
};

// Elementwise functions broadcast as NumPy does. On 16-bit floats they, like all the arithmetic
// below, compute in float32 and round the result.
Value Unary(prim::Op op, Value x);
Value Binary(prim::Op op, Operand a, Operand b);
Value Select(Value condition, Operand if_true, Operand if_false);
Value Convert(Value x, DType dtype);  // Among bool, integers and floats.
Value Bitcast(Value x, DType dtype);
// Converts to int64 and counts negative indices from the end; one out of range fails the run.
Value CheckIndex(Value index, const Dim& extent);

inline Value operator-(Value x) { return Unary(prim::Op::kNeg, x); }
inline Value operator+(Operand a, Operand b) { return Binary(prim::Op::kAdd, a, b); }
inline Value operator-(Operand a, Operand b) { return Binary(prim::Op::kSub, a, b); }
inline Value operator*(Operand a, Operand b) { return Binary(prim::Op::kMul, a, b); }
inline Value operator/(Operand a, Operand b) { return Binary(prim::Op::kDiv, a, b); }
inline Value Maximum(Operand a, Operand b) { return Binary(prim::Op::kMax, a, b); }
inline Value Minimum(Operand a, Operand b) { return Binary(prim::Op::kMin, a, b); }
inline Value And(Operand a, Operand b) { return Binary(prim::Op::kAnd, a, b); }
inline Value Or(Operand a, Operand b) { return Binary(prim::Op::kOr, a, b); }
inline Value Eq(Operand a, Operand b) { return Binary(prim::Op::kEq, a, b); }
inline Value Ne(Operand a, Operand b) { return Binary(prim::Op::kNe, a, b); }
inline Value Lt(Operand a, Operand b) { return Binary(prim::Op::kLt, a, b); }
inline Value Le(Operand a, Operand b) { return Binary(prim::Op::kLe, a, b); }
inline Value Gt(Operand a, Operand b) { return Lt(b, a); }
inline Value Ge(Operand a, Operand b) { return Le(b, a); }
inline Value Not(Value x) { return Unary(prim::Op::kNot, x); }
inline Value Abs(Value x) { return Unary(prim::Op::kAbs, x); }
inline Value Floor(Value x) { return Unary(prim::Op::kFloor, x); }
inline Value Sqrt(Value x) { return Unary(prim::Op::kSqrt, x); }
inline Value Exp(Value x) { return Unary(prim::Op::kExp, x); }
inline Value Log(Value x) { return Unary(prim::Op::kLog, x); }

// Data movement. Axes are non-negative here; prim.h gives the meaning of each argument.
Shape BroadcastShapes(Builder& builder, const Shape& a, const Shape& b);
Value BroadcastTo(Value x, const Shape& shape);  // Aligning the last axes.
Value BroadcastInDim(Value x, const Shape& shape, const Axes& axes);
Value Reshape(Value x, const Shape& shape);
Value Transpose(Value x, const Axes& permutation);
Value Slice(Value x, const Shape& starts, const Shape& sizes, const Axes& strides);
Value SliceAxis(Value x, int64_t axis, const Dim& start, const Dim& size, int64_t stride = 1);
Value Concat(const std::vector<Value>& parts, int64_t axis);
Value Pad(Value x, Value fill, const Shape& before, const Shape& after);  // Negative amounts crop.
// `indices` are broadcast to `shape`, or to the updates' shape.
Value Gather(Value x, const Shape& shape, const Axes& axes, const std::vector<Value>& indices);
// With `is_cleared_cache`, `x` is a select of a cache and zeros, perhaps padded at its end. See
// kScatter.
Value Scatter(Value x, Value updates, const Axes& axes, const std::vector<Value>& indices,
              prim::Reducer reducer, bool is_cleared_cache = false);
// NumPy's take: `axis` is replaced by the axes of `index`, which is clamped.
Value Take(Value x, int64_t axis, Value index);

Value Reduce(Value x, prim::Reducer reducer, const Axes& axes, bool keep_dims);
Value Scan(Value x, prim::Reducer reducer, int64_t axis);
Value ArgSort(Value x, bool descending);

// One entry for each spatial axis. Padding is non-negative.
struct Window {
  Axes size;  // For ReduceWindow; a convolution takes it from the filter.
  Axes strides;
  Axes dilations;
  Shape padding_before;
  Shape output;  // The result's spatial extents.
};
Value ReduceWindow(Value x, prim::Reducer reducer, const Window& window);
Value Convolve(Value x, Value filter, const Window& window, int64_t groups);

// Einstein summation with labels of the caller's choice. Each label that is not in `result` must
// be in both operands. A kept label may have extent 1 in one operand, which then broadcasts.
Value Contract(Value lhs, const Axes& lhs_labels, Value rhs, const Axes& rhs_labels,
               const Axes& result);
Value MatMul(Value a, Value b);  // As numpy.matmul.

struct LoopValues {
  std::vector<Value> states;
  std::vector<Value> stacked;
};
// Calls `body` once, with the iteration's number and the states. It returns their next values and
// the values to stack; the result holds the final states and the stacks.
LoopValues CountedLoop(Builder& builder, const Dim& trips, const std::vector<Value>& initial,
                       const std::function<LoopValues(Value, const std::vector<Value>&)>& body);

}  // namespace clusterjit

#endif  // CLUSTERJIT_IR_BUILDER_H_
