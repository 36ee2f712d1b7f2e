#ifndef CLUSTERJIT_PASSES_REWRITE_PRIM_WRITER_H_
#define CLUSTERJIT_PASSES_REWRITE_PRIM_WRITER_H_

#include <map>
#include <optional>
#include <vector>

#include "ir/prim.h"
#include "passes/rewrite/node_writer.h"

namespace clusterjit::rewrite {

// From here on, ONNX has Range, Round, CumSum and a Pad that takes its amounts as an input.
inline constexpr int kFirstOpsetForPrimitives = 11;

// Writes a program as standard nodes, in the types that runtimes have kernels for. The graph's
// inputs are the parameters. It computes each symbol from its source, and checks no guard.
class PrimWriter {
 public:
  PrimWriter(const prim::Program& program, const OpTable& table, int opset)
      : program_(program), w_(table, opset), values_(program.instructions.size()) {}

  absl::StatusOr<Graph> Run();

 private:
  using Id = prim::Id;
  using Instruction = prim::Instruction;

  // A value that is yet to be broadcast, which ONNX's elementwise ops do by themselves.
  struct Compact {
    Ref value;
    Shape shape;
  };

  // An int16 operand that is bytes less their zero point.
  struct CenteredBytes {
    Id bytes;
    std::optional<Id> zero_point;
    Ints zero_point_axes;
  };

  // Integers narrower than a byte are held in bytes, since few ops take them.
  static DType HeldType(DType dtype);
  // The type to compute in.
  static DType WorkingType(DType dtype);
  static Shape JoinShapes(const Shape& a, const Shape& b);
  const Shape& ShapeOf(Id id) const { return program_[id].type.shape; }

  // prim_writer.cc: values, each written at its first use; extents; loops.
  Ref Get(Id id);
  Compact GetCompact(Id id);
  Ref Write(Id id);
  Ref WriteLoop(Id end, Id wanted);
  Ref Extent(const Dim& dim);  // A vector of one element.
  Ref WriteAtom(const Atom& atom);
  Ref ExtentScalar(const Dim& dim);
  Ref ExtentVector(const Shape& dims);
  Ref Iota(const Dim& count);

  // prim_writer_movement.cc
  Ref Reshape(Ref x, const Shape& from, const Shape& to);
  Ref Transpose(Ref x, const Ints& permutation);
  // `x`, of shape `from`, as the ascending `axes` of a tensor of `rank`.
  Compact Align(Ref x, const Shape& from, const Ints& axes, int rank);
  Ref Expand(const Compact& x, const Shape& shape);
  // Broadcasts `x`, whose axes are `axes` of `shape` in any order.
  Ref Arrange(Ref x, const Ints& axes, const Shape& shape);
  Ref Slice(Ref x, const Shape& from, const Shape& starts, const Shape& sizes, const Ints& strides);
  Ref Pad(Ref x, Ref fill, const Shape& before, const Shape& after);
  // For a gather or scatter over `shape`: the position within the `addressed` axes of its operand.
  Compact FlatIndex(const Instruction& in, const Shape& shape, const Ints& addressed);
  Ref Gather(const Instruction& in);
  Ref Scatter(const Instruction& in);

  // prim_writer_elementwise.cc
  Ref Elementwise(const Instruction& in);
  Ref Arithmetic(const Instruction& in, Ref a, Ref b);
  Ref Extreme(bool largest, Ref a, Ref b);
  Ref Shift(bool left, Ref x, Ref count, DType dtype);
  Ref Convert(Ref x, DType dtype);
  Ref Bitcast(Ref x, DType from, DType to);
  // Of a constant with one element, broadcast or not.
  std::optional<double> UniformValue(Id id) const;

  // prim_writer_reductions.cc
  Ref Reduce(const Instruction& in);
  Ref ReduceWindow(const Instruction& in);
  std::optional<CenteredBytes> AsBytes(Id id) const;
  Ref ZeroPoint(const CenteredBytes& operand);
  Ref Contract(const Instruction& in);
  Ref Convolve(const Instruction& in);

  const prim::Program& program_;
  NodeWriter w_;
  std::vector<Ref> parameters_;
  std::vector<Ref> values_;  // By instruction.
  std::map<Dim, Ref, DimOrder> extents_;
  std::vector<bool> is_in_loop_;  // By instruction.
};

}  // namespace clusterjit::rewrite

#endif  // CLUSTERJIT_PASSES_REWRITE_PRIM_WRITER_H_
