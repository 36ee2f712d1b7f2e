#ifndef CLUSTERJIT_COMPILER_STAGES_EXPR_WRITER_H_
#define CLUSTERJIT_COMPILER_STAGES_EXPR_WRITER_H_

#include <bit>
#include <cstdint>
#include <utility>
#include <vector>

#include "compiler/loops/context.h"
#include "compiler/loops/loop_ir.h"

namespace clusterjit::compiler {

// Adds expressions to a stage that no value of the program describes.
class ExprWriter {
 public:
  ExprWriter(Stage& stage, const Context& context) : stage_(stage), context_(context) {}

  ExprId Float(float value) {
    return stage_.Add({.dtype = DType::kF32, .bits = std::bit_cast<uint32_t>(value)});
  }
  ExprId Index(const Dim& dim) {
    return stage_.Add({.kind = Expr::Kind::kIndex, .dtype = DType::kI64, .dim = dim});
  }
  ExprId Reduced(DType dtype = DType::kF32) {
    return stage_.Add({.kind = Expr::Kind::kReduced, .dtype = dtype});
  }
  ExprId Load(const Access& access) {
    return stage_.Add({.kind = Expr::Kind::kLoad,
                       .dtype = context_.buffer(access.buffer).dtype,
                       .access = access});
  }
  // Of the type of its last operand, unless it compares.
  ExprId Apply(prim::Op op, std::vector<ExprId> operands) {
    const DType dtype = TraitsOf(op).compares ? DType::kBool : stage_.exprs[operands.back()].dtype;
    return stage_.Add(
        {.kind = Expr::Kind::kOp, .dtype = dtype, .op = op, .operands = std::move(operands)});
  }
  // A product that its one sum may take unrounded.
  ExprId Term(ExprId a, ExprId b) {
    const ExprId product = Apply(prim::Op::kMul, {a, b});
    stage_.exprs[product].may_fuse = true;
    return product;
  }
  ExprId Convert(ExprId x, DType dtype) {
    if (stage_.exprs[x].dtype == dtype) return x;
    return stage_.Add(
        {.kind = Expr::Kind::kOp, .dtype = dtype, .op = prim::Op::kConvert, .operands = {x}});
  }
  // Gives `symbol` the value of `x`.
  void Define(const Dim& symbol, ExprId x) {
    stage_.Add({.kind = Expr::Kind::kLookup,
                .dtype = DType::kI64,
                .operands = {x},
                .dim = Expr::kUnclamped,
                .number = symbol.symbol().value()});
  }

 private:
  Stage& stage_;
  const Context& context_;
};

}  // namespace clusterjit::compiler

#endif  // CLUSTERJIT_COMPILER_STAGES_EXPR_WRITER_H_
