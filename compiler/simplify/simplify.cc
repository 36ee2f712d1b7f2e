#include "compiler/simplify/simplify.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <utility>

#include "compiler/simplify/byte_products.h"
#include "compiler/simplify/int8_precision.h"
#include "compiler/simplify/program_writer.h"
#include "compiler/simplify/quantized_values.h"
#include "compiler/simplify/rounding_to_bytes.h"
#include "compiler/simplify/sliced_products.h"
#include "compiler/simplify/softmax_products.h"

namespace clusterjit::compiler {
namespace {

using prim::Id;
using prim::Instruction;
using prim::Op;

class Simplifier {
 public:
  Simplifier(const prim::Program& program, Context& context)
      : in_(program),
        out_(program),
        context_(context),
        byte_products_(out_, context),
        quantizer_(out_, context) {}

  prim::Program Run() {
    const std::vector<int> uses = CountUses(in_);
    std::vector<Id> moved;
    for (Instruction instruction : in_.instructions) {
      for (Id& operand : instruction.operands) operand = moved[operand];
      out_.SetOrigin(instruction.origin);
      const Id first_new = out_.size();
      const std::optional<Id> better = Improve(instruction);
      moved.push_back(better ? *better : out_.Add(std::move(instruction)));
      // A value that was there before has its own users too.
      out_.MarkOneUse(moved.back(), uses[moved.size() - 1] == 1 && moved.back() >= first_new);
    }
    return out_.Finish(moved);
  }

 private:
  // Changes the instruction, or writes what replaces it.
  std::optional<Id> Improve(Instruction& instruction) {
    switch (instruction.op) {
      case Op::kLoopBegin:
      case Op::kLoopEnd:
        rounded_.clear();
        byte_products_.CrossLoopEdge();
        quantizer_.CrossLoopEdge();
        return std::nullopt;
      case Op::kDiv:
        if (IsFloat(instruction.type.dtype)) DivideByMultiplying(instruction);
        return std::nullopt;
      case Op::kMul:
        return ScaleBeforeViews(instruction);
      case Op::kSub:
        if (!IsInteger(instruction.type.dtype) || out_.UniformValue(instruction.operands[1]) != 0)
          return std::nullopt;
        return instruction.operands[0];
      case Op::kConvert:
        return FindRoundTrip(instruction, out_);
      case Op::kContraction:
      case Op::kConvolution:
        return ImproveProduct(instruction);
      default:
        return DequantizeLater(instruction, out_, context_);
    }
  }

  std::optional<Id> ImproveProduct(Instruction& product) {
    if (const std::optional<Id> result = byte_products_.Rewrite(product)) return result;
    if (context_.options().int8 && quantizer_.Apply(product))
      return byte_products_.Rewrite(product);
    if (product.op == Op::kContraction && IsFloat(product.type.dtype)) {
      if (const std::optional<Id> result = NormalizeAfterwards(product, out_, context_))
        return result;
    }
    if (context_.options().bfloat16 && GainsFromBfloat16(product)) RoundOperands(product);
    return std::nullopt;
  }

  // Without the dot product only a weight that is read about once gains, by being half as large.
  bool GainsFromBfloat16(const Instruction& instruction) const {
    constexpr int64_t kMaxRows = 4;
    constexpr int64_t kMinElements = 4096;
    const bool multiplies = instruction.op == Op::kContraction || instruction.number == 1;
    if (!multiplies || instruction.type.dtype != DType::kF32) return false;
    const auto decline = [&](const std::string& why) {
      context_.Decline(instruction.origin, "no bfloat16: " + why);
      return false;
    };
    const Instruction& rhs = out_[out_.SkipReshapes(instruction.operands[1])];
    if (context_.Estimate(Product(rhs.type.shape)) < kMinElements)
      return decline("the product is small");
    if (context_.target().capabilities().multiplies_bfloat16_pairs) return true;
    Dim rows = 1;
    for (int64_t axis = 0; axis < instruction.type.rank(); ++axis) {
      if (std::ranges::count(instruction.rhs_axes, axis) == 0) rows *= instruction.type.shape[axis];
    }
    const bool streams_weight = instruction.op == Op::kContraction && rhs.op == Op::kParameter &&
                                in_.parameters[rhs.number].is_weight &&
                                ProvablyAtMost(rows, kMaxRows);
    return streams_weight ||
           decline("the CPU has no dot product for it, and no weight is streamed");
  }

  void RoundOperands(Instruction& instruction) {
    for (Id& operand : instruction.operands) {
      const auto [entry, is_new] = rounded_.try_emplace(operand);
      if (is_new) entry->second = out_.Convert(operand, DType::kBF16);
      operand = entry->second;
    }
    context_.AddRemark({RemarkKind::kInaccurate, "multiplies in bfloat16, since precision=bf16",
                        instruction.origin});
  }

  // A sum, perhaps scaled, shifted by a scalar or under a root.
  bool IsRowStatistic(Id id) const {
    for (;;) {
      const Instruction& instruction = out_[id];
      const Op op = instruction.op;
      if (op == Op::kReduce) return instruction.reducer == prim::Reducer::kSum;
      const bool adjusts = (op == Op::kAdd || op == Op::kMul || op == Op::kDiv) &&
                           out_.ScalarOf(instruction.operands[1]);
      if (!adjusts && op != Op::kSqrt && op != Op::kReshape) return false;
      id = instruction.operands[0];
    }
  }

  void DivideByMultiplying(Instruction& division) {
    constexpr int kMaxExponent = 100;  // So that the reciprocal is a normal float32.
    const auto decline = [&](const std::string& why) {
      context_.Decline(division.origin, "no reciprocal: " + why);
    };
    const Id divisor = division.operands[1];
    if (const std::optional<Id> scalar = out_.ScalarOf(divisor);
        scalar && out_[*scalar].op == Op::kConstant) {
      int exponent = 0;
      const double value = out_[*scalar].literal.DoubleAt(0);
      const bool has_exact_reciprocal =
          std::abs(std::frexp(value, &exponent)) == 0.5 && std::abs(exponent) < kMaxExponent;
      if (!has_exact_reciprocal) return decline("the divisor is no power of two");
      division.operands[1] = out_.Filled(division.type, 1 / value);
    } else {
      Instruction spread = out_[divisor];
      if (spread.op != Op::kBroadcast || !IsRowStatistic(spread.operands[0])) {
        return decline("the divisor is not a row's sum or deviation");
      }
      if (!context_.Enabled(Optimization::kRowReciprocal)) return;
      const prim::Type type = out_[spread.operands[0]].type;
      spread.operands[0] = out_.Add(
          {.op = Op::kDiv, .type = type, .operands = {out_.Filled(type, 1), spread.operands[0]}});
      division.operands[1] = out_.Add(std::move(spread));
    }
    division.op = Op::kMul;
  }

  // Exporters scale attention's heads after splitting them. Before that, it joins an epilogue.
  std::optional<Id> ScaleBeforeViews(const Instruction& product) {
    const std::optional<Id> scalar = out_.ScalarOf(product.operands[1]);
    std::vector<Id> views;
    Id source = product.operands[0];
    for (; out_.HasOneUse(source) &&
           (out_[source].op == Op::kReshape || out_[source].op == Op::kTranspose);
         source = out_[source].operands[0]) {
      views.push_back(source);
    }
    const bool is_computed =
        prim::IsElementwise(out_[source].op) || out_[source].op == Op::kContraction;
    if (!scalar || views.empty()) return std::nullopt;
    if (!is_computed || !out_.HasOneUse(source)) {
      return context_.Decline(
          product.origin,
          "the scale stays after the views: their source is given, or has other users");
    }
    const prim::Type type = out_[source].type;
    Id value =
        out_.Add({.op = Op::kMul, .type = type, .operands = {source, out_.Spread(*scalar, type)}});
    for (auto id = views.rbegin(); id != views.rend(); ++id) {
      Instruction view = out_[*id];
      view.operands[0] = value;
      value = out_.Add(std::move(view));
    }
    return value;
  }

  const prim::Program& in_;
  ProgramWriter out_;
  Context& context_;
  ByteProducts byte_products_;
  ProductQuantizer quantizer_;
  std::map<Id, Id> rounded_;  // Forgotten at the edges of loops, whose values stay inside.
};

}  // namespace

prim::Program Simplify(const prim::Program& program, Context& context) {
  const prim::Program sliced = SliceBeforeProducts(program);
  // The simplifier looks for quantisations as they were written.
  return ShortenRoundingToBytes(Simplifier(sliced, context).Run());
}

}  // namespace clusterjit::compiler
