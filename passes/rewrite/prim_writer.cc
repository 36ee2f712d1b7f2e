#include "passes/rewrite/prim_writer.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "passes/rewrite/operands.h"

namespace clusterjit::rewrite {

DType PrimWriter::HeldType(DType dtype) {
  if (TraitsOf(dtype).kind == DTypeTraits::Kind::kSigned && IsPacked(dtype)) return DType::kI8;
  if (TraitsOf(dtype).kind == DTypeTraits::Kind::kUnsigned && IsPacked(dtype)) return DType::kU8;
  return dtype;
}

DType PrimWriter::WorkingType(DType dtype) {
  if (IsHalf(dtype)) return DType::kF32;
  if (dtype == DType::kU32) return DType::kI64;
  const bool is_narrow = dtype == DType::kBool || (IsInteger(dtype) && BitWidth(dtype) < 32);
  return is_narrow ? DType::kI32 : dtype;
}

Shape PrimWriter::JoinShapes(const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return JoinShapes(b, a);
  Shape shape = a;
  for (size_t i = 1; i <= b.size(); ++i) {
    if (shape[a.size() - i] == 1) shape[a.size() - i] = b[b.size() - i];
  }
  return shape;
}

absl::StatusOr<Graph> PrimWriter::Run() {
  bool is_in_loop = false;
  for (const Instruction& in : program_.instructions) {
    is_in_loop = in.op == prim::Op::kLoopBegin || (is_in_loop && in.op != prim::Op::kLoopEnd);
    is_in_loop_.push_back(is_in_loop);
  }
  for (const prim::Parameter& parameter : program_.parameters) {
    parameters_.push_back(w_.Input(parameter.type.dtype));
  }
  std::vector<Ref> results;
  for (const Id id : program_.results) results.push_back(w_.Cast(Get(id), program_[id].type.dtype));
  return w_.Finish(results);
}

Ref PrimWriter::Get(Id id) {
  if (!values_[id]) {
    values_[id] = is_in_loop_[id] ? Write(id) : w_.OutsideLoop([&] { return Write(id); });
  }
  return values_[id];
}

PrimWriter::Compact PrimWriter::GetCompact(Id id) {
  const Instruction& in = program_[id];
  if (in.op != prim::Op::kBroadcast) return {Get(id), in.type.shape};
  return Align(Get(in.operands[0]), ShapeOf(in.operands[0]), in.axes, in.type.rank());
}

Ref PrimWriter::Write(Id id) {
  using enum prim::Op;
  const Instruction& in = program_[id];
  const Shape& shape = in.type.shape;
  if (prim::IsElementwise(in.op)) return Elementwise(in);
  switch (in.op) {
    case kParameter:
      return w_.Cast(parameters_[in.number], HeldType(in.type.dtype));
    case kConstant:
      return w_.Cast(w_.Constant(in.literal), HeldType(in.type.dtype));
    case kDimValue:
      return ExtentScalar(in.dims[0]);
    case kIota:
      return Iota(shape[0]);
    case kBroadcast:
      return Expand(GetCompact(id), shape);
    case kReshape:
      return Reshape(Get(in.operands[0]), ShapeOf(in.operands[0]), shape);
    case kTranspose:
      return Transpose(Get(in.operands[0]), in.axes);
    case kSlice:
      return Slice(Get(in.operands[0]), ShapeOf(in.operands[0]), in.dims, shape, in.strides);
    case kConcat: {
      std::vector<Ref> parts;
      for (const Id part : in.operands) parts.push_back(Get(part));
      return w_.Add("Concat", parts, {{"axis", in.axes[0]}});
    }
    case kPad: {
      Shape after = shape;
      for (size_t i = 0; i < after.size(); ++i)
        after[i] += -in.dims[i] - ShapeOf(in.operands[0])[i];
      const Ref x = Get(in.operands[0]);
      return Pad(x, Get(in.operands[1]), in.dims, after);
    }
    case kGather:
      return Gather(in);
    case kScatter:
      return Scatter(in);
    case kReduce:
      return Reduce(in);
    case kReduceWindow:
      return ReduceWindow(in);
    case kScan: {
      if (in.reducer != prim::Reducer::kSum) break;
      const Ref x = w_.Cast(Get(in.operands[0]), WorkingType(in.type.dtype));
      return w_.Cast(w_.Add("CumSum", {x, w_.Scalar(DType::kI64, in.axes[0])}), in.type.dtype);
    }
    case kContraction:
      return Contract(in);
    case kConvolution:
      return Convolve(in);
    case kLoopResult:
    case kLoopStack:
      return WriteLoop(in.operands[0], id);
    default:
      break;
  }
  return w_.Fail(absl::StrCat("ONNX has no op for its ", prim::OpName(in.op)),
                 w_.Input(in.type.dtype));
}

// Sets the values of all the loop's results, and returns the one that is `wanted`.
Ref PrimWriter::WriteLoop(Id end, Id wanted) {
  const std::vector<Id>& closing = program_[end].operands;
  const Id begin = closing[0];
  const int count = std::ssize(closing) - 1;
  std::vector<Ref> initial;
  for (int i = 0; i < count; ++i) initial.push_back(Get(program_[begin + 1 + i].operands[0]));
  std::vector<Id> results;
  for (Id id = end + 1; id < std::ssize(program_.instructions); ++id) {
    if (prim::IsLoopOp(program_[id].op) && std::ranges::count(program_[id].operands, end) > 0) {
      results.push_back(id);
    }
  }
  const auto is_stack = [&](Id id) { return program_[id].op == prim::Op::kLoopStack; };

  const auto write_body = [&](Ref iteration, const std::vector<Ref>& states) {
    values_[begin] = iteration;
    std::ranges::copy(states, values_.begin() + begin + 1);
    std::vector<Ref> next;
    for (int i = 0; i < count; ++i) next.push_back(Get(closing[1 + i]));
    for (const Id id : results) {
      if (is_stack(id)) next.push_back(Get(program_[id].operands[1]));
    }
    return next;
  };
  const std::vector<Ref> outputs =
      w_.Loop(ExtentScalar(program_[begin].dims[0]), initial, write_body);

  auto stack = outputs.begin() + count;
  for (const Id id : results) {
    // After no iterations, a runtime does not know a stack's other extents.
    values_[id] = is_stack(id) ? w_.Reshape(*stack++, ExtentVector(ShapeOf(id)))
                               : outputs[program_[id].operands[1] - begin - 1];
  }
  return values_[wanted];
}

Ref PrimWriter::Extent(const Dim& dim) {
  if (dim.is_constant()) return w_.Vector({dim.constant()});
  if (const auto known = extents_.find(dim); known != extents_.end()) return known->second;
  const Ref extent = w_.OutsideLoop([&] {
    const Term& first = dim.terms()[0];
    if (dim.terms().size() > 1 || dim.constant() != 0) {
      const Dim term = Dim::FromTerm(first);
      return w_.Add("Add", {Extent(term), Extent(dim - term)});
    }
    if (first.coefficient == 1 && first.atoms.size() == 1) return WriteAtom(*first.atoms[0]);
    Term rest = first;
    rest.atoms.pop_back();
    return w_.Add("Mul", {Extent(rest.atoms.empty() ? rest.coefficient : Dim::FromTerm(rest)),
                          Extent(Dim::FromTerm({1, {first.atoms.back()}}))});
  });
  return extents_[dim] = extent;
}

Ref PrimWriter::WriteAtom(const Atom& atom) {
  if (atom.kind == Atom::Kind::kSymbol) {
    const prim::SymbolSource& source = program_.symbols[atom.id];
    const Ref x = parameters_[source.parameter];
    const Ref list = source.is_element
                         ? w_.Add("Reshape", {w_.Cast(x, DType::kI64), w_.Vector({-1})})
                         : w_.Add("Shape", {x});
    return w_.Add("Gather", {list, w_.Vector({source.position})});
  }
  Ref a = Extent(atom.left), b = Extent(atom.right);
  if (atom.kind != Atom::Kind::kFloorDiv) return Extreme(atom.kind == Atom::Kind::kMax, a, b);
  if (!ProvablyAtMost(1, atom.right)) {
    const Ref is_zero = w_.Add("Equal", {b, w_.Vector({0})});
    a = w_.Add("Where", {is_zero, b, a});
    b = w_.Add("Where", {is_zero, w_.Vector({1}), b});
  }
  // Div truncates.
  if (!ProvablyAtMost(0, atom.left) || !ProvablyAtMost(0, atom.right)) {
    a = w_.Add("Sub", {a, w_.Add("Mod", {a, b})});
  }
  return w_.Add("Div", {a, b});
}

Ref PrimWriter::ExtentScalar(const Dim& dim) {
  if (dim.is_constant()) return w_.Constant(Tensor::Of<int64_t>({}, {dim.constant()}));
  return w_.OutsideLoop(
      [&] { return w_.AddWithAxes("Squeeze", Extent(dim), {0}, kFirstOpsetWithAxesInputs); });
}

Ref PrimWriter::ExtentVector(const Shape& dims) {
  if (IsStatic(dims)) return w_.Vector(Evaluate(dims));
  std::vector<Ref> parts;
  for (const Dim& dim : dims) parts.push_back(Extent(dim));
  if (parts.size() == 1) return parts[0];
  return w_.OutsideLoop([&] { return w_.Add("Concat", parts, {{"axis", int64_t{0}}}); });
}

Ref PrimWriter::Iota(const Dim& count) {
  return w_.OutsideLoop(
      [&] { return w_.Add("Range", {ExtentScalar(0), ExtentScalar(count), ExtentScalar(1)}); });
}

}  // namespace clusterjit::rewrite
