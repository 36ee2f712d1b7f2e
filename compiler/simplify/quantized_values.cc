#include "compiler/simplify/quantized_values.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

namespace clusterjit::compiler {
namespace {

using prim::Id;
using prim::Instruction;
using prim::Op;

bool FitsInByte(const ProgramWriter& out, Id id) {
  while (IsView(out[id].op)) id = out[id].operands[0];
  const Instruction& source = out[id];
  if (source.op == Op::kConvert) {
    const DType from = out[source.operands[0]].type.dtype;
    return ByteSize(from) == 1 ||
           (IsSigned(from) && IsInteger(from) && FitsInByte(out, source.operands[0]));
  }
  bool fits = source.op == Op::kConstant;
  for (int64_t i = 0; fits && i < source.literal.size(); ++i)
    fits = source.literal.IntAt(i) > -256 && source.literal.IntAt(i) < 256;
  return fits;
}

// A dequantisation by literals, whose scale is moderate and so keeps the order of the bytes.
struct LiteralScale {
  DType dtype;
  double zero_point, scale;

  friend bool operator==(const LiteralScale&, const LiteralScale&) = default;
};

std::optional<LiteralScale> LiteralsOf(const ProgramWriter& out, const Dequantized& x) {
  const std::optional<double> scale = out.UniformValue(x.scale);
  const std::optional<double> zero_point =
      x.steps.zero_point ? out.UniformValue(*x.steps.zero_point) : 0;
  if (!scale || !zero_point || !IsModerateScale(*scale)) return std::nullopt;
  return LiteralScale{out[x.steps.bytes].type.dtype, *zero_point, *scale};
}

// A window of nothing but padding has no byte that stands for its result.
bool EachWindowHasAnElement(const Instruction& pool, const Shape& input) {
  for (size_t axis = 0; axis < pool.window.size(); ++axis) {
    const Dim last_start = (pool.type.shape[axis + 2] - 1) * pool.strides[axis] - pool.dims[axis];
    if (pool.dilations[axis] != 1 || !ProvablyAtMost(pool.dims[axis], pool.window[axis] - 1) ||
        !ProvablyAtMost(1, input[axis + 2]) || !ProvablyAtMost(last_start, input[axis + 2] - 1)) {
      return false;
    }
  }
  return true;
}

class Mover {
 public:
  Mover(const Instruction& instruction, ProgramWriter& out)
      : instruction_(instruction), out_(out) {}

  // Null if the instruction can be applied to the bytes instead.
  const char* Obstacle(const Dequantized& x) const {
    if (instruction_.op == Op::kConcat) {
      const auto is_alike = [&](Id operand) {
        const std::optional<Dequantized> part = AsDequantized(out_, operand);
        return part && LiteralsOf(out_, x) && LiteralsOf(out_, *part) == LiteralsOf(out_, x);
      };
      return std::ranges::all_of(instruction_.operands, is_alike)
                 ? nullptr
                 : "the parts are not known to be quantised alike";
    }
    if (instruction_.op == Op::kReduceWindow) {
      if (instruction_.reducer != prim::Reducer::kMax) return "the pool takes no maximum";
      if (!LiteralsOf(out_, x)) return "the scale is not known to be one positive number";
      return EachWindowHasAnElement(instruction_, out_[x.steps.bytes].type.shape)
                 ? nullptr
                 : "a window may lie wholly in the padding";
    }
    const auto can_follow = [&](Id parameter) {
      return out_.ScalarOf(parameter) ||
             (out_[parameter].op == Op::kBroadcast &&
              (instruction_.op == Op::kTranspose || instruction_.op == Op::kGather));
    };
    return can_follow(x.scale) && (!x.steps.zero_point || can_follow(*x.steps.zero_point))
               ? nullptr
               : "the scale changes along an axis";
  }

  Id Move(const Dequantized& x) {
    Id steps = out_.Convert(ApplyTo(x.steps.bytes), DType::kI32);
    if (x.steps.zero_point) steps = out_.Binary(Op::kSub, steps, Follow(*x.steps.zero_point));
    steps = out_.Convert(steps, DType::kF32);
    return out_.Binary(Op::kMul, steps, Follow(x.scale));
  }

  Id ApplyTo(Id first) {
    Instruction moved = instruction_;
    moved.type.dtype = out_[first].type.dtype;
    if (moved.op == Op::kConcat) {
      for (Id& part : moved.operands) part = AsDequantized(out_, part).value().steps.bytes;
    }
    moved.operands[0] = first;
    return out_.Add(std::move(moved));
  }

 private:
  // The scale or zero point for each element of the result.
  Id Follow(Id parameter) {
    const prim::Type type{out_[parameter].type.dtype, instruction_.type.shape};
    if (const std::optional<Id> scalar = out_.ScalarOf(parameter))
      return out_.Spread(*scalar, type);
    if (const std::optional<double> value = out_.UniformValue(parameter))
      return out_.Filled(type, *value);
    if (instruction_.op == Op::kGather) return ApplyTo(parameter);
    std::vector<int64_t> axes;
    for (int64_t axis : out_[parameter].axes)
      axes.push_back(std::ranges::find(instruction_.axes, axis) - instruction_.axes.begin());
    return out_.SpreadAlong(out_[parameter].operands[0], axes, type.shape);
  }

  const Instruction& instruction_;
  ProgramWriter& out_;
};

}  // namespace

std::optional<Centered> AsCentered(const ProgramWriter& out, Id id) {
  if (out[id].type.dtype != DType::kI16 && out[id].type.dtype != DType::kI32) return std::nullopt;
  std::optional<Id> zero_point;
  if (out[id].op == Op::kSub) {
    if (!FitsInByte(out, out[id].operands[1])) return std::nullopt;
    if (out.UniformValue(out[id].operands[1]) != 0) zero_point = out[id].operands[1];
    id = out[id].operands[0];
  }
  if (out[id].op != Op::kConvert) return std::nullopt;
  const DType dtype = out[out[id].operands[0]].type.dtype;
  if (dtype != DType::kU8 && dtype != DType::kI8) return std::nullopt;
  return Centered{out[id].operands[0], zero_point};
}

std::optional<Dequantized> AsDequantized(const ProgramWriter& out, Id id) {
  const Instruction& scaled = out[id];
  if (scaled.op != Op::kMul || scaled.type.dtype != DType::kF32 ||
      out[scaled.operands[0]].op != Op::kConvert)
    return std::nullopt;
  const Id integer = out[scaled.operands[0]].operands[0];
  if (out[integer].type.dtype != DType::kI32) return std::nullopt;
  const std::optional<Centered> steps = AsCentered(out, integer);
  return steps ? std::optional(Dequantized{*steps, scaled.operands[1]}) : std::nullopt;
}

std::optional<Id> DequantizeLater(const Instruction& instruction, ProgramWriter& out,
                                  Context& context) {
  const Op op = instruction.op;
  const bool picks = op == Op::kReshape || op == Op::kTranspose || op == Op::kSlice ||
                     op == Op::kGather || op == Op::kConcat || op == Op::kReduceWindow;
  if (!picks) return std::nullopt;
  Mover mover(instruction, out);
  const Instruction& source = out[instruction.operands[0]];
  if (op == Op::kGather && source.op == Op::kConvert && out.IsConstant(instruction.operands[0]) &&
      ByteSize(out[source.operands[0]].type.dtype) < ByteSize(source.type.dtype)) {
    return out.Convert(mover.ApplyTo(source.operands[0]), source.type.dtype);
  }
  const std::optional<Dequantized> x = AsDequantized(out, instruction.operands[0]);
  if (!x) return std::nullopt;
  if (const char* obstacle = mover.Obstacle(*x))
    return context.Decline(instruction.origin,
                           std::string("the value is dequantised first: ") + obstacle);
  return mover.Move(*x);
}

std::optional<Id> FindRoundTrip(const Instruction& convert, const ProgramWriter& out) {
  if (convert.op != Op::kConvert) return std::nullopt;
  Id id = convert.operands[0];
  std::optional<double> zero_point = 0;
  if (out[id].op == Op::kAdd) {
    zero_point = out.UniformValue(out[id].operands[1]);
    id = out[id].operands[0];
  }
  if (!zero_point || out[id].op != Op::kRound) return std::nullopt;
  const Instruction& steps = out[out[id].operands[0]];
  if (steps.op != Op::kDiv && steps.op != Op::kMul) return std::nullopt;
  const std::optional<Dequantized> x = AsDequantized(out, steps.operands[0]);
  const std::optional<double> unit = out.UniformValue(steps.operands[1]);
  if (!x || !unit) return std::nullopt;
  const LiteralScale undone{convert.type.dtype, *zero_point,
                            steps.op == Op::kDiv ? *unit : 1 / *unit};
  return LiteralsOf(out, *x) == undone ? std::optional(x->steps.bytes) : std::nullopt;
}

}  // namespace clusterjit::compiler
