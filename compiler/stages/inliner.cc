#include "compiler/stages/inliner.h"

#include <algorithm>
#include <cstring>

#include "absl/log/check.h"

namespace clusterjit::compiler {
namespace {

using prim::Id;
using prim::Instruction;
using prim::Op;

// Keeps products of indices, and the reasoning on their ranges, clear of overflow.
constexpr int64_t kMaxFoldedIndex = int64_t{1} << 24;

// The difference between neighbours, if the instruction is a few evenly spaced bytes.
std::optional<int64_t> StepOfShifts(const Instruction& instruction) {
  const Tensor& list = instruction.literal;
  if (instruction.op != Op::kConstant || list.dtype() != DType::kU8 || list.rank() != 1 ||
      list.size() > 4) {
    return std::nullopt;
  }
  const int64_t step = list.IntAt(1) - list.IntAt(0);
  for (int64_t i = 2; i < list.size(); ++i) {
    if (list.IntAt(i) - list.IntAt(i - 1) != step) return std::nullopt;
  }
  return step;
}

bool IsSmall(const Dim& dim) {
  const auto small = [](int64_t value) {
    return value > -kMaxFoldedIndex && value < kMaxFoldedIndex;
  };
  return small(dim.constant()) && dim.terms().size() <= 8 &&
         std::ranges::all_of(dim.terms(),
                             [&](const Term& term) { return small(term.coefficient); });
}

}  // namespace

Shape ReshapeIndex(const Shape& index, const Shape& from, const Shape& to) {
  Shape result(to.size());
  // Axes are matched in groups of equal size, which keeps the expressions small.
  size_t from_begin = 0;
  size_t to_begin = 0;
  while (from_begin < from.size() && to_begin < to.size()) {
    size_t from_end = from.size();
    size_t to_end = to.size();
    Dim from_size = 1;
    for (size_t i = from_begin; i < from_end; ++i) {
      from_size *= from[i];
      Dim to_size = 1;
      for (size_t j = to_begin; j < to_end && i < from_end; ++j) {
        to_size *= to[j];
        if (to_size == from_size) {
          from_end = i + 1;
          to_end = j + 1;
        }
      }
    }
    Dim linear = 0;
    for (size_t i = from_begin; i < from_end; ++i) linear = linear * from[i] + index[i];
    for (size_t j = to_end - 1; j > to_begin; --j) {
      result[j] = Mod(linear, to[j]);
      linear = FloorDiv(linear, to[j]);
    }
    result[to_begin] = to[to_begin] == 1 ? 0 : linear;
    from_begin = from_end;
    to_begin = to_end;
  }
  return result;
}

Shape OperandIndexOfView(const Instruction& view, const Shape& operand_shape, const Shape& index) {
  if (view.op == Op::kReshape) return ReshapeIndex(index, view.type.shape, operand_shape);
  Shape result(operand_shape.size());
  for (size_t axis = 0; axis < result.size(); ++axis) {
    if (view.op == Op::kTranspose) {
      result[view.axes[axis]] = index[axis];
    } else if (view.op == Op::kSlice) {
      result[axis] = view.dims[axis] + index[axis] * view.strides[axis];
    } else if (operand_shape[axis] != 1) {
      result[axis] = index[view.axes[axis]];
    }
  }
  return result;
}

bool Inliner::KeyOrder::operator()(const std::pair<Id, Shape>& a,
                                   const std::pair<Id, Shape>& b) const {
  return a.first != b.first ? a.first < b.first
                            : std::ranges::lexicographical_compare(a.second, b.second, DimOrder());
}

ExprId Inliner::Element(Id value, const Shape& index) {
  if (value == defined_.first) return defined_.second;
  const std::pair<Id, Shape> key = {value, index};
  if (const auto found = known_.find(key); found != known_.end()) return found->second;
  return known_[key] = Compute(value, index);
}

ExprId Inliner::Constant(const Tensor& scalar) {
  Expr expr{.kind = Expr::Kind::kConstant, .dtype = scalar.dtype()};
  std::memcpy(&expr.bits, scalar.data(), scalar.bytes());
  return stage_.Add(expr);
}

ExprId Inliner::Load(BufferId buffer, Shape index) {
  return stage_.Add({.kind = Expr::Kind::kLoad,
                     .dtype = context_.buffer(buffer).dtype,
                     .access = {buffer, std::move(index)}});
}

ExprId Inliner::Convert(ExprId x, DType dtype) {
  if (stage_.exprs[x].dtype == dtype) return x;
  return stage_.Add({.kind = Expr::Kind::kOp, .dtype = dtype, .op = Op::kConvert, .operands = {x}});
}

ExprId Inliner::Index(const Dim& dim) {
  return stage_.Add({.kind = Expr::Kind::kIndex, .dtype = DType::kI64, .dim = dim});
}

ExprId Inliner::Compute(Id value, const Shape& index) {
  const Instruction& instruction = program_[value];
  // No element of an empty tensor is ever used, so any value will do.
  const Expr unused{.kind = Expr::Kind::kConstant, .dtype = instruction.type.dtype};
  if (Product(instruction.type.shape) == 0) return stage_.Add(unused);
  if (instruction.op == Op::kConstant && instruction.literal.size() == 1)
    return Constant(instruction.literal);
  // In an unrolled loop, the shifts that unpack a byte are then constants.
  if (const std::optional<int64_t> step = StepOfShifts(instruction))
    return Convert(Index(index[0] * *step + instruction.literal.IntAt(0)), DType::kU8);
  if (const std::optional<BufferId> buffer = buffers_.Find(value)) return Load(*buffer, index);
  // Equal broadcasts are shared, and name only the first node that needed one. So are the reshapes
  // that drop their operands' unit axes.
  const auto is_its_broadcast = [&](Id user) {
    return program_[user].op == Op::kBroadcast && program_[user].origin == instruction.origin;
  };
  const bool is_shared = instruction.op == Op::kBroadcast ||
                         (instruction.op == Op::kReshape &&
                          std::ranges::any_of(placement_[value].users, is_its_broadcast));
  if (instruction.origin >= 0 && !is_shared) stage_.origins.insert(instruction.origin);
  if (prim::IsElementwise(instruction.op)) return Elementwise(value, index);
  if (IsView(instruction.op)) {
    const Id operand = instruction.operands[0];
    return Element(operand, OperandIndexOfView(instruction, program_[operand].type.shape, index));
  }
  switch (instruction.op) {
    case Op::kDimValue:
      return Index(instruction.dims[0]);
    case Op::kIota:
      return Index(index[0]);
    case Op::kLoopBegin:
      return Index(Dim::Bounded(context_.iteration_symbol(), instruction.dims[0]));
    case Op::kGather:
      return Element(instruction.operands[0], IndirectIndex(instruction, index));
    default:
      CHECK(instruction.op == Op::kConcat || instruction.op == Op::kPad)
          << prim::OpName(instruction.op);
  }
  if (const std::optional<Piece> piece = FindPiece(instruction, index))
    return Element(piece->value, piece->index);
  if (cut_) return stage_.Add(unused);
  context_.Decline(instruction.origin,
                   "it is not inlined: its user's loops cannot be cut where its pieces meet");
  return Load(buffers_.Store(value), index);
}

std::optional<Dim> Inliner::AsIndex(ExprId id) const {
  const Expr& expr = stage_.exprs[id];
  if (expr.dtype != DType::kI64) return std::nullopt;
  if (expr.kind != Expr::Kind::kConstant && expr.kind != Expr::Kind::kIndex) return std::nullopt;
  const Dim dim = expr.kind == Expr::Kind::kIndex ? expr.dim : Dim(static_cast<int64_t>(expr.bits));
  return IsSmall(dim) ? std::optional(dim) : std::nullopt;
}

ExprId Inliner::Elementwise(Id value, const Shape& index) {
  const Instruction& instruction = program_[value];
  Expr expr{.kind = Expr::Kind::kOp,
            .dtype = instruction.type.dtype,
            .op = instruction.op,
            .may_fuse = placement_[value].may_fuse};
  for (Id operand : instruction.operands) expr.operands.push_back(Element(operand, index));
  const std::optional<Dim> a = AsIndex(expr.operands.front());
  const std::optional<Dim> b = AsIndex(expr.operands.back());
  if (a && b) {
    if (expr.op == Op::kAdd) return Index(*a + *b);
    if (expr.op == Op::kSub) return Index(*a - *b);
    if (expr.op == Op::kNeg) return Index(-*a);
    if (expr.op == Op::kMul && (a->is_constant() || b->is_constant())) return Index(*a * *b);
  }
  if (expr.op == Op::kCheckIndex) {
    expr.dim = instruction.dims[0];
    expr.number = instruction.origin;
  }
  return stage_.Add(std::move(expr));
}

Shape Inliner::IndirectIndex(const Instruction& instruction, const Shape& index) {
  const bool scatters = instruction.op == Op::kScatter;
  const Shape& shape = program_[instruction.operands[0]].type.shape;
  const Dim count =
      Product(scatters ? program_[instruction.operands[1]].type.shape : instruction.type.shape);
  size_t next_operand = scatters ? 2 : 1;
  Shape result;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (instruction.axes[axis] >= 0) {
      result.push_back(index[instruction.axes[axis]]);
      continue;
    }
    const Dim& extent = shape[axis];
    if (!ProvablyAtMost(1, extent))
      stage_.requirements.push_back({extent - Min(count, 1), instruction.origin});
    const ExprId position = Element(instruction.operands[next_operand++], index);
    const std::optional<Dim> direct = AsIndex(position);
    if (direct && ProvablyAtMost(0, *direct) && ProvablyAtMost(*direct + 1, extent)) {
      result.push_back(*direct);
      continue;
    }
    const Var lookup = context_.NewVar(extent);
    stage_.Add({.kind = Expr::Kind::kLookup,
                .dtype = DType::kI64,
                .operands = {position},
                .dim = extent,
                .number = lookup.id});
    result.push_back(lookup.dim());
  }
  return result;
}

std::optional<bool> Inliner::IsBefore(const Dim& position, const Dim& boundary) {
  if (ProvablyAtMost(position + 1, boundary)) return true;
  if (ProvablyAtMost(boundary, position)) return false;
  for (const Var& var : stage_.parallel) {
    const Dim at = boundary - (position - var.dim());
    if (may_cut_ && !cut_ && at.is_constant() && var.extent.is_constant() && at.constant() > 0 &&
        at.constant() < var.extent.constant()) {
      cut_ = {var.id, at.constant()};
    }
  }
  return std::nullopt;
}

std::optional<Inliner::Piece> Inliner::FindPiece(const Instruction& instruction, Shape index) {
  if (instruction.op == Op::kConcat) {
    const int64_t axis = instruction.axes[0];
    for (size_t part = 0; part + 1 < instruction.operands.size(); ++part) {
      const Dim& extent = program_[instruction.operands[part]].type.shape[axis];
      const std::optional<bool> inside = IsBefore(index[axis], extent);
      if (!inside) return std::nullopt;
      if (*inside) return Piece{instruction.operands[part], index};
      index[axis] = index[axis] - extent;
    }
    return Piece{instruction.operands.back(), index};
  }
  const Shape& shape = program_[instruction.operands[0]].type.shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == instruction.type.shape[axis]) continue;
    index[axis] = index[axis] - instruction.dims[axis];
    for (const bool at_end : {false, true}) {
      const std::optional<bool> before = IsBefore(index[axis], at_end ? shape[axis] : 0);
      if (!before) return std::nullopt;
      if (*before != at_end) return Piece{instruction.operands[1], {}};
    }
  }
  return Piece{instruction.operands[0], index};
}

}  // namespace clusterjit::compiler
