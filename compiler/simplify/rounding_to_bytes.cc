#include "compiler/simplify/rounding_to_bytes.h"

#include <cmath>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "compiler/simplify/program_writer.h"
#include "compiler/simplify/quantized_values.h"

namespace clusterjit::compiler {
namespace {

using prim::Id;
using prim::Instruction;
using prim::Op;

// Added to a small number, it leaves the nearest integer in the low bits, ties going to even.
constexpr double kRounder = 0x1.8p23;
constexpr int kByteValues = 256;

class RoundingShortener {
 public:
  explicit RoundingShortener(const prim::Program& program) : in_(program), out_(program) {}

  prim::Program Run() {
    const std::vector<int> uses = CountUses(in_);
    std::vector<Id> moved;
    for (Instruction instruction : in_.instructions) {
      for (Id& operand : instruction.operands) operand = moved[operand];
      out_.SetOrigin(instruction.origin);
      if (IsLoopOp(instruction.op)) rounded_.clear();
      std::optional<Id> better;
      if (instruction.op == Op::kConvert)
        better = instruction.type.dtype == DType::kF32 ? Widen(instruction) : Quantize(instruction);
      moved.push_back(better ? *better : out_.Add(std::move(instruction)));
      out_.MarkOneUse(moved.back(), uses[moved.size() - 1] == 1);
    }
    return out_.Finish(moved);
  }

 private:
  // The steps from the zero point, clamped, plus kRounder.
  struct Rounded {
    Id steps;
    std::optional<double> zero_point;
  };

  // The float32 scalar that `id` repeats, if that is a value of `dtype`.
  std::optional<Id> ZeroPointIn(Id id, DType dtype) {
    const double lowest = IsSigned(dtype) ? -kByteValues / 2 : 0;
    if (const std::optional<double> z = out_.UniformValue(id)) {
      const bool fits = *z == std::floor(*z) && *z >= lowest && *z < lowest + kByteValues;
      return fits ? std::optional(out_.Filled({DType::kF32, {}}, *z)) : std::nullopt;
    }
    const std::optional<Id> scalar = out_.ScalarOf(id);
    const bool is_widened = scalar && out_[*scalar].op == Op::kConvert &&
                            out_[out_[*scalar].operands[0]].type.dtype == dtype;
    return is_widened ? scalar : std::nullopt;
  }

  // Whether `id` is an integer product's sums, perhaps corrected, scaled, shifted and clamped.
  bool IsFromIntegerProduct(Id id) const {
    for (;; id = out_[id].operands[0]) {
      const Op op = out_[id].op;
      if (op == Op::kContraction || op == Op::kConvolution)
        return out_[id].type.dtype == DType::kI32;
      const bool adjusts =
          op == Op::kAdd || op == Op::kSub || op == Op::kMul || op == Op::kMax || op == Op::kMin;
      if (!adjusts && op != Op::kConvert) return false;
    }
  }

  Id WithoutDivision(Id steps) {
    const Instruction& division = out_[steps];
    if (division.op != Op::kDiv || !IsFromIntegerProduct(division.operands[0])) return steps;
    const std::optional<double> scale = out_.UniformValue(division.operands[1]);
    if (!scale || !IsModerateScale(*scale)) return steps;
    return out_.Binary(Op::kMul, division.operands[0], out_.Filled(division.type, 1 / *scale));
  }

  // `a` if `lesser` is below `greater`, else `b`.
  Id Pick(Id lesser, Id greater, Id a, Id b) {
    const prim::Type type = out_[a].type;
    const Id holds = out_.Add(
        {.op = Op::kLt, .type = {DType::kBool, type.shape}, .operands = {lesser, greater}});
    return out_.Add({.op = Op::kSelect, .type = type, .operands = {holds, a, b}});
  }

  std::optional<Id> Quantize(const Instruction& convert) {
    const DType dtype = convert.type.dtype;
    Id id = convert.operands[0];
    const prim::Type type = out_[id].type;
    if ((dtype != DType::kU8 && dtype != DType::kI8) || type.dtype != DType::kF32 ||
        type.rank() == 0)
      return std::nullopt;
    const bool is_shifted = out_[id].op == Op::kAdd;
    const std::optional<Id> zero_point =
        is_shifted ? ZeroPointIn(out_[id].operands[1], dtype) : out_.Filled({DType::kF32, {}}, 0);
    if (is_shifted) id = out_[id].operands[0];
    if (!zero_point || out_[id].op != Op::kRound) return std::nullopt;

    const std::optional<double> literal = out_.UniformValue(*zero_point);
    // The steps that give this byte. Against -0, unlike 0, LLVM still makes a maximum of a
    // comparison.
    const auto steps_to = [&](int byte) {
      if (literal) return out_.Filled(type, -(*literal - byte));
      return out_.Spread(out_.Binary(Op::kSub, out_.Filled({DType::kF32, {}}, byte), *zero_point),
                         type);
    };
    // NaN gives the byte 0.
    Id steps = WithoutDivision(out_[id].operands[0]);
    const int lowest = IsSigned(dtype) ? -kByteValues / 2 : 0;
    if (lowest != 0) {
      const Id is_number =
          out_.Add({.op = Op::kEq, .type = {DType::kBool, type.shape}, .operands = {steps, steps}});
      steps =
          out_.Add({.op = Op::kSelect, .type = type, .operands = {is_number, steps, steps_to(0)}});
    }
    const Id low = steps_to(lowest);
    const Id high = steps_to(lowest + kByteValues - 1);
    steps = Pick(low, steps, steps, low);
    steps = Pick(steps, high, steps, high);
    steps = out_.Binary(Op::kAdd, steps, out_.Filled(type, kRounder));

    const prim::Type whole{DType::kI32, type.shape};
    Id bits = out_.Add({.op = Op::kBitcast, .type = whole, .operands = {steps}});
    if (literal != 0) {
      bits = out_.Binary(Op::kAdd, bits,
                         literal ? out_.Filled(whole, *literal)
                                 : out_.Spread(out_.Convert(*zero_point, DType::kI32), whole));
    }
    const Id bytes = out_.Convert(bits, dtype);
    rounded_[bytes] = {steps, literal};
    return bytes;
  }

  std::optional<Id> Widen(const Instruction& convert) {
    const std::optional<Centered> x = AsCentered(out_, convert.operands[0]);
    if (!x || !out_.HasOneUse(x->bytes) || !out_.HasOneUse(convert.operands[0]))
      return std::nullopt;
    const auto found = rounded_.find(x->bytes);
    const std::optional<double> zero_point = x->zero_point ? out_.UniformValue(*x->zero_point) : 0;
    if (found == rounded_.end() || !zero_point || found->second.zero_point != zero_point)
      return std::nullopt;
    return out_.Binary(Op::kSub, found->second.steps, out_.Filled(convert.type, kRounder));
  }

  const prim::Program& in_;
  ProgramWriter out_;
  std::map<Id, Rounded> rounded_;  // By their bytes.
};

}  // namespace

prim::Program ShortenRoundingToBytes(const prim::Program& program) {
  return RoundingShortener(program).Run();
}

}  // namespace clusterjit::compiler
