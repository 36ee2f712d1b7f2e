#ifndef CLUSTERJIT_PASSES_REWRITE_OPERANDS_H_
#define CLUSTERJIT_PASSES_REWRITE_OPERANDS_H_

#include <array>
#include <optional>
#include <string_view>
#include <utility>

#include "passes/rewrite/editable_graph.h"

// Reading a node's operands, in all versions of its op. Null means unknown, or not valid.
namespace clusterjit::rewrite {

// Before this, elementwise ops did not broadcast as NumPy does.
inline constexpr int kFirstNumpyOpset = 7;
// Before this, Softmax took in all the axes from `axis` on.
inline constexpr int kFirstOpsetWithOneSoftmaxAxis = 13;
inline constexpr int kFirstOpsetWithAxesInputs = 13;
inline constexpr int kFirstOpsetWithAllowZero = 14;

// An op whose result has the shape that all of its inputs broadcast to.
bool Broadcasts(const Op& op);
// Reshape, Flatten, Squeeze or Unsqueeze.
bool OnlyReshapes(const Op& op);

// Input `input` if the node has it, else the attribute of the op's older versions, else empty.
std::optional<Shape> DimsOperand(const Op& op, size_t input, std::string_view attribute);
std::optional<Ints> IntsOperand(const Op& op, size_t input, std::string_view attribute);

// Counted from the start.
std::optional<int64_t> AxisIn(int64_t axis, int rank);
std::optional<Ints> AxesIn(std::optional<Ints> axes, int rank);

std::optional<Ints> PermutationOf(const Op& transpose);

// The value of a constant with one element.
std::optional<double> ScalarOf(const Variable* var);
// The same for an input of a binary op, if it does not add axes to the other input.
std::optional<double> ScalarOperand(const Op& op, size_t input);

// The inputs of a binary op, in both orders.
inline std::array<std::pair<Variable*, Variable*>, 2> BothOrders(const Op& op) {
  return {{{op.in(0), op.in(1)}, {op.in(1), op.in(0)}}};
}

bool HaveSameShape(const Variable* a, const Variable* b);
// Whether `var` surely broadcasts to `shape` without making it larger.
bool BroadcastsInto(const Variable* var, const Shape& shape);

// A target for Reshape, without `allowzero`, that gives `source` the shape of the op's result for
// all extents, 0 included.
std::optional<Ints> ConstantTarget(const Variable* source, const Op& op);

// What a Slice takes along one axis, as the node writes it.
struct Range {
  int64_t axis;
  Dim start;
  Dim end;
  int64_t step;
};
std::optional<std::vector<Range>> RangesOf(const Op& slice);

// The first position and the count that a range with a positive step takes from `extent`.
std::optional<std::pair<Dim, Dim>> Resolve(const Range& range, const Dim& extent);

// Positions [begin, end) along one fixed axis of `source`.
struct Piece {
  Variable* source;
  int64_t axis;
  int64_t begin;
  int64_t end;
};
// For an output of Slice or Split.
std::optional<Piece> PieceOf(const Variable* var);

}  // namespace clusterjit::rewrite

#endif  // CLUSTERJIT_PASSES_REWRITE_OPERANDS_H_
