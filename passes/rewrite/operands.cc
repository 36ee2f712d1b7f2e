#include "passes/rewrite/operands.h"

#include <algorithm>
#include <numeric>

namespace clusterjit::rewrite {
namespace {

// Beyond every extent. ONNX writes "no limit" as an end of int64.
constexpr int64_t kUnbounded = int64_t{1} << 60;

std::optional<Dim> ResolveBound(const Dim& bound, const Dim& extent) {
  if (bound.is_constant() && bound.constant() >= kUnbounded) return extent;
  if (bound.is_constant() && bound.constant() <= -kUnbounded) return Dim(0);
  if (ProvablyAtMost(0, bound)) return Min(bound, extent);
  if (ProvablyAtMost(bound, -1)) return Max(extent + bound, 0);
  return std::nullopt;
}

std::optional<Piece> PieceOfSlice(const Op& slice) {
  const std::optional<std::vector<Range>> ranges = RangesOf(slice);
  if (!ranges || ranges->size() != 1 || ranges->front().step != 1) return std::nullopt;
  const int64_t axis = ranges->front().axis;
  const Dim& extent = slice.in(0)->dim(axis);
  const auto taken = Resolve(ranges->front(), extent);
  if (!taken || !IsStatic({extent, taken->first, taken->second})) return std::nullopt;
  const int64_t begin = taken->first.constant();
  return Piece{slice.in(0), axis, begin, begin + taken->second.constant()};
}

std::optional<Piece> PieceOfSplit(const Op& split, const Variable* var) {
  const std::optional<int64_t> axis = AxisIn(split.Int("axis", 0), split.in(0)->rank());
  if (!axis || !split.in(0)->dim(*axis).is_constant()) return std::nullopt;
  int64_t begin = 0;
  for (const Variable* output : split.outputs) {
    if (!output || output->rank() <= *axis || !output->dim(*axis).is_constant()) break;
    const int64_t end = begin + output->dim(*axis).constant();
    if (output == var) return Piece{split.in(0), *axis, begin, end};
    begin = end;
  }
  return std::nullopt;
}

}  // namespace

bool Broadcasts(const Op& op) {
  if (op.IsAnyOf({"Sum", "Mean", "Max", "Min"})) return op.node.opset > kFirstNumpyOpset;
  return op.node.opset >= kFirstNumpyOpset &&
         op.IsAnyOf({"Add", "Sub", "Mul", "Div", "Pow", "Mod", "And", "Or", "Xor", "Equal", "Less",
                     "LessOrEqual", "Greater", "GreaterOrEqual", "Where", "BitShift", "BitwiseAnd",
                     "BitwiseOr", "BitwiseXor"});
}

bool OnlyReshapes(const Op& op) {
  return op.IsAnyOf({"Reshape", "Flatten", "Squeeze", "Unsqueeze"});
}

std::optional<Shape> DimsOperand(const Op& op, size_t input, std::string_view attribute) {
  if (op.in(input) == nullptr) return ToShape(op.IntList(attribute));
  return op.in(input)->rank() <= 1 ? op.in(input)->facts.elements : std::nullopt;
}

std::optional<Ints> IntsOperand(const Op& op, size_t input, std::string_view attribute) {
  const std::optional<Shape> dims = DimsOperand(op, input, attribute);
  return dims && IsStatic(*dims) ? std::optional(Evaluate(*dims)) : std::nullopt;
}

std::optional<int64_t> AxisIn(int64_t axis, int rank) {
  if (rank <= 0 || axis < -rank || axis >= rank) return std::nullopt;
  return axis < 0 ? axis + rank : axis;
}

std::optional<Ints> AxesIn(std::optional<Ints> axes, int rank) {
  if (!axes || rank < 0) return std::nullopt;
  Ints result;
  for (const int64_t given : *axes) {
    const std::optional<int64_t> axis = AxisIn(given, rank);
    if (!axis || std::ranges::count(result, *axis) > 0) return std::nullopt;
    result.push_back(*axis);
  }
  return result;
}

std::optional<Ints> PermutationOf(const Op& transpose) {
  const int rank = transpose.in(0)->rank();
  if (!transpose.Has("perm") && rank < 0) return std::nullopt;
  Ints all(rank < 0 ? transpose.IntList("perm").size() : rank);
  std::iota(all.begin(), all.end(), 0);
  Ints permutation = transpose.IntList("perm", Ints(all.rbegin(), all.rend()));
  if (!std::ranges::is_permutation(permutation, all)) return std::nullopt;
  return permutation;
}

std::optional<double> ScalarOf(const Variable* var) {
  if (var == nullptr || var->constant.size() != 1) return std::nullopt;
  const DType dtype = var->constant.dtype();
  if (!IsFloat(dtype) && !IsInteger(dtype) && dtype != DType::kBool) return std::nullopt;
  return var->constant.DoubleAt(0);
}

std::optional<double> ScalarOperand(const Op& op, size_t input) {
  const std::optional<double> value = ScalarOf(op.in(input));
  const bool fits = value && op.in(input)->constant.rank() <= std::max(op.in(1 - input)->rank(), 0);
  return fits ? value : std::nullopt;
}

bool HaveSameShape(const Variable* a, const Variable* b) {
  return a->facts.shape && a->facts.shape == b->facts.shape;
}

bool BroadcastsInto(const Variable* var, const Shape& shape) {
  if (var->rank() < 0 || var->rank() > std::ssize(shape)) return false;
  return std::equal(var->shape().rbegin(), var->shape().rend(), shape.rbegin(),
                    [](const Dim& from, const Dim& to) { return from == 1 || from == to; });
}

std::optional<Ints> ConstantTarget(const Variable* source, const Op& op) {
  const Variable* result = op.out();
  if (result->rank() < 0) return std::nullopt;
  Ints target;
  std::optional<int> inferred;
  for (int i = 0; i < result->rank(); ++i) {
    const Dim& dim = result->dim(i);
    if (dim.is_constant() && dim.constant() > 0) {
      target.push_back(dim.constant());
    } else if (i < source->rank() && source->dim(i) == dim) {
      target.push_back(0);
    } else if (!inferred && !dim.is_constant()) {
      inferred = i;
      target.push_back(-1);
    } else {
      return std::nullopt;
    }
  }
  if (!inferred || std::ranges::count(target, 0) == 0) return target;
  // A -1 fails beside an extent that is 0, which is no loss only if the op had it there already.
  const std::optional<Shape> old = op.Is("Reshape") ? DimsOperand(op, 1, "shape") : std::nullopt;
  const bool had_it = old && old->size() == target.size() && (*old)[*inferred] == -1;
  return had_it ? std::optional(target) : std::nullopt;
}

std::optional<std::vector<Range>> RangesOf(const Op& slice) {
  const std::optional<Shape> starts = DimsOperand(slice, 1, "starts");
  const std::optional<Shape> ends = DimsOperand(slice, 2, "ends");
  std::optional<Ints> axes = IntsOperand(slice, 3, "axes");
  std::optional<Ints> steps = IntsOperand(slice, 4, "steps");
  if (!starts || !ends || !axes || !steps) return std::nullopt;
  const size_t count = starts->size();
  if (axes->empty()) {
    axes->resize(count);
    std::iota(axes->begin(), axes->end(), 0);
  }
  if (steps->empty()) steps->assign(count, 1);
  axes = AxesIn(axes, slice.in(0)->rank());
  if (!axes || axes->size() != count || ends->size() != count || steps->size() != count) {
    return std::nullopt;
  }
  std::vector<Range> ranges;
  for (size_t i = 0; i < count; ++i) {
    ranges.push_back({(*axes)[i], (*starts)[i], (*ends)[i], (*steps)[i]});
  }
  return ranges;
}

std::optional<std::pair<Dim, Dim>> Resolve(const Range& range, const Dim& extent) {
  const std::optional<Dim> start = ResolveBound(range.start, extent);
  const std::optional<Dim> end = ResolveBound(range.end, extent);
  if (!start || !end || range.step <= 0 || range.step >= kUnbounded) return std::nullopt;
  return std::pair(*start, CeilDiv(Max(*end - *start, 0), range.step));
}

std::optional<Piece> PieceOf(const Variable* var) {
  const Op* op = var->producer;
  if (op != nullptr && op->Is("Slice")) return PieceOfSlice(*op);
  return op != nullptr && op->Is("Split") ? PieceOfSplit(*op, var) : std::nullopt;
}

}  // namespace clusterjit::rewrite
