#include "compiler/emit/point.h"

#include <algorithm>
#include <bit>
#include <set>

#include "compiler/math/scalar_ops.h"

namespace clusterjit::emit {
namespace {

using compiler::Access;
using compiler::Expr;
using compiler::ExprId;
using prim::Op;

// Up to this stride, loading everything and shuffling beats a gather.
constexpr int kMaxInterleave = 4;

// The divider works beside the other units, so it matters only where they have little to do.
bool WaitsForDivider(const compiler::Stage& stage) {
  int balance = 0;
  for (const Expr& expr : stage.exprs) {
    if (expr.kind == Expr::Kind::kOp)
      balance += (expr.op == Op::kDiv ? 1 : -1) * TraitsOf(expr.op).cost;
  }
  return balance > 0;
}

bool IsFromInteger(const compiler::Stage& stage, ExprId id) {
  const Expr& expr = stage.exprs[id];
  if (expr.kind != Expr::Kind::kOp || expr.op != Op::kConvert) return false;
  const DType source = stage.exprs[expr.operands[0]].dtype;
  return IsInteger(source) && ByteSize(source) <= 4;
}

}  // namespace

Point Point::At(int var, const Dim& position) const {
  Point point = *this;
  point.positions_[var] = position;
  return point;
}

Point Point::AtLanes(int var, const Dim& position, int lanes, Val mask) const {
  const Dim lane = frame_->Name(frame_->Lanes(DType::kI64, lanes), lanes);
  Point point = At(var, position + lane);
  point.lane_symbol_ = *lane.symbol();
  point.lanes_ = lanes;
  point.mask_ = mask;
  return point;
}

Dim Point::Resolve(const Dim& dim) {
  return dim.Substitute([&](int id) -> std::optional<Dim> {
    for (size_t i = 0; i < stage_->exprs.size() && !positions_.contains(id); ++i) {
      const Expr& expr = stage_->exprs[i];
      if (expr.kind == Expr::Kind::kLookup && expr.number == id) Evaluate(static_cast<ExprId>(i));
    }
    const auto found = positions_.find(id);
    return found == positions_.end() ? std::nullopt : std::optional(found->second);
  });
}

Val Point::Evaluate(ExprId expr) {
  if (!values_[expr]) values_[expr] = Compute(stage_->exprs[expr]);
  return values_[expr];
}

void Point::Hoist(const std::vector<bool>& wanted) {
  std::set<int> open;
  for (const compiler::Var& var : stage_->AllVars()) {
    if (!positions_.contains(var.id)) open.insert(var.id);
  }
  const auto is_open = [&](const Dim& dim) {
    return std::ranges::any_of(open, [&](int id) { return dim.Mentions(id); });
  };
  std::vector<bool> waits(stage_->exprs.size());
  for (size_t id = 0; id < waits.size(); ++id) {
    const Expr& expr = stage_->exprs[id];
    waits[id] = expr.kind == Expr::Kind::kReduced || is_open(expr.dim) ||
                std::ranges::any_of(expr.access.index, is_open) ||
                std::ranges::any_of(expr.operands, [&](ExprId operand) { return waits[operand]; });
    if (waits[id] && expr.kind == Expr::Kind::kLookup) open.insert(expr.number);
    if (!waits[id] && wanted[id]) Evaluate(static_cast<ExprId>(id));
  }
}

Val Point::Compute(const Expr& expr) {
  Emitter& e = frame_->emitter;
  switch (expr.kind) {
    case Expr::Kind::kConstant:
      return e.Bits(expr.dtype, expr.bits);
    case Expr::Kind::kIndex:
      if (expr.dtype == DType::kI64) return frame_->Value(Resolve(expr.dim));
      return e.Bitcast(e.Cast(frame_->Value(expr.dim), DType::kU32), expr.dtype);
    case Expr::Kind::kLoad:
      return Load(expr.access, expr.dtype);
    case Expr::Kind::kReduced:
      return reduced_;
    case Expr::Kind::kOp:
      return ComputeOp(expr);
    case Expr::Kind::kLookup:
      break;
  }
  Val clamped = Evaluate(expr.operands[0]);
  if (expr.dim != Expr::kUnclamped)
    clamped = Greatest(Least(clamped, frame_->Value(expr.dim - 1)), 0);
  const Dim symbol = frame_->Name(clamped);
  positions_[expr.number] = symbol;
  if (clamped.lanes > 1) vector_lookups_.push_back(*symbol.symbol());
  return clamped;
}

Val Point::AddTo(Val addend, ExprId id) {
  const Expr& expr = stage_->exprs[id];
  if (!expr.may_fuse) return addend + Evaluate(id);
  const Val a = Evaluate(expr.operands[0]);
  return frame_->emitter.Fma(a, Evaluate(expr.operands[1]), addend);
}

Val Point::ComputeOp(const Expr& expr) {
  Emitter& e = frame_->emitter;
  if ((expr.op == Op::kAdd || expr.op == Op::kSub) && IsFloat(expr.dtype)) {
    const bool subtracts = expr.op == Op::kSub;
    if (stage_->exprs[expr.operands[0]].may_fuse) {
      const Val other = Evaluate(expr.operands[1]);
      return AddTo(subtracts ? -other : other, expr.operands[0]);
    }
    if (const Expr& product = stage_->exprs[expr.operands[1]]; product.may_fuse) {
      const Val a = Evaluate(product.operands[0]);
      const Val b = Evaluate(product.operands[1]);
      return e.Fma(subtracts ? -a : a, b, Evaluate(expr.operands[0]));
    }
  }
  Vals operands;
  for (ExprId operand : expr.operands) operands.push_back(Evaluate(operand));
  if (expr.op == Op::kDiv && expr.dtype == DType::kF32 && operands[0].lanes > operands[1].lanes &&
      e.target().capabilities().has_fma && IsFromInteger(*stage_, expr.operands[0]) &&
      WaitsForDivider(*stage_)) {
    return DivideWholeNumbers(operands[0], operands[1]);
  }
  if (expr.op != Op::kCheckIndex) return Elementwise(expr.op, expr.dtype, operands);
  const Val outside = (operands[0] < 0) | (operands[0] >= frame_->Value(expr.dim));
  frame_->FailIf(mask_ ? outside & mask_ : outside, expr.number);
  return operands[0];
}

Point::Spread Point::SpreadOf(const Access& access) {
  const Dim offset = Resolve(access.index[0]);
  const bool is_indirect =
      std::ranges::any_of(vector_lookups_, [&](int id) { return offset.Mentions(id); });
  return {offset, offset.Substitute(lane_symbol_, 0),
          is_indirect ? std::nullopt : offset.StrideOf(lane_symbol_)};
}

Val Point::Address(const Access& access, DType dtype) {
  return frame_->Address(frame_->buffers[access.buffer], SpreadOf(access).first, dtype);
}

Val Point::LanePointers(const Access& access, const Spread& spread, DType dtype) {
  Emitter& e = frame_->emitter;
  const Val base = frame_->buffers[access.buffer];
  if (!spread.stride) return e.Advance(base, e.Splat(frame_->Value(spread.all), lanes_), dtype);
  // Narrow offsets let one instruction gather a whole register.
  const bool is_narrow =
      spread.stride->is_constant() && std::abs(spread.stride->constant()) < INT32_MAX / 8 / lanes_;
  const DType type = is_narrow ? DType::kI32 : DType::kI64;
  return e.Advance(frame_->Address(base, spread.first, dtype),
                   frame_->Lanes(type, lanes_) * e.Cast(frame_->Value(*spread.stride), type),
                   dtype);
}

// Nothing past the last lane is touched: the parts have masks, or the last is loaded early.
Val Point::LoadInterleaved(Val base, int stride, DType dtype) {
  Emitter& e = frame_->emitter;
  const int early = mask_ ? 0 : stride - 1;
  const Dim span = mask_ ? (frame_->Count(mask_) - 1) * stride + 1 : lanes_ * stride;
  Vals parts;
  for (int part = 0; part < stride; ++part) {
    const int start = part * lanes_ - (part + 1 == stride ? early : 0);
    parts.push_back(frame_->Load(frame_->Address(base, start, dtype), dtype, lanes_,
                                 frame_->Mask(span - start, lanes_)));
  }
  parts.resize(std::bit_ceil(parts.size()), parts.back());
  std::vector<int64_t> picks;
  for (int position = 0; position < lanes_ * stride; position += stride) {
    picks.push_back(position + (position >= (stride - 1) * lanes_ ? early : 0));
  }
  const Val all = e.Concat(parts);
  return e.Shuffle(all, all, picks);
}

Val Point::Load(const Access& access, DType dtype) {
  Emitter& e = frame_->emitter;
  const Spread spread = SpreadOf(access);
  const auto address = [&](int shift) {
    return frame_->Address(frame_->buffers[access.buffer], spread.first + shift, dtype);
  };
  if (spread.stride == 0) return e.Load(address(0), dtype);
  if (spread.stride == 1) return frame_->Load(address(0), dtype, lanes_, mask_);
  if (spread.stride && spread.stride->is_constant()) {
    const int64_t stride = spread.stride->constant();
    if (stride > 1 && stride <= std::min(kMaxInterleave, lanes_) &&
        (!mask_ || e.target().capabilities().HasMaskedMemory(ByteSize(dtype))))
      return LoadInterleaved(address(0), static_cast<int>(stride), dtype);
    if (stride == -1 && !mask_) {
      const Val backwards = e.Load(address(1 - lanes_), dtype, lanes_);
      std::vector<int64_t> picks;
      for (int lane = lanes_ - 1; lane >= 0; --lane) picks.push_back(lane);
      return e.Shuffle(backwards, backwards, picks);
    }
  }
  return e.Load(LanePointers(access, spread, dtype), dtype, lanes_, mask_);
}

void Point::Store(const compiler::Store& store) {
  Emitter& e = frame_->emitter;
  Val value = e.Splat(Evaluate(store.value), lanes_);
  if (store.merge != prim::Reducer::kReplace)
    value = Combine(store.merge, e.Splat(Load(store.access, value.dtype), lanes_), value);
  const Spread spread = SpreadOf(store.access);
  if (lanes_ > 1 && spread.stride != 1)
    return e.Store(LanePointers(store.access, spread, value.dtype), value, mask_);
  frame_->Store(frame_->Address(frame_->buffers[store.access.buffer], spread.first, value.dtype),
                value, mask_);
}

}  // namespace clusterjit::emit
