// Writes reductions, windows and contractions.

#include <algorithm>

#include "passes/rewrite/operands.h"
#include "passes/rewrite/prim_writer.h"

namespace clusterjit::rewrite {
namespace {

constexpr int kFirstOpsetWithAllReductionAxesInputs = 18;
// A window takes two nodes for each position along each axis.
constexpr int64_t kMaxWindowPositions = 256;

// How much padding must follow an axis for a window's last position to just fit. May be negative.
Dim PaddingAfter(const prim::Instruction& in, int spatial, const Dim& input, const Dim& window) {
  return (in.type.shape[2 + spatial] - 1) * in.strides[spatial] +
         (window - 1) * in.dilations[spatial] + 1 - in.dims[spatial] - input;
}

// A fixed amount that gives the same number of positions, whatever the input's extent.
std::optional<int64_t> FixedPaddingAfter(const prim::Instruction& in, int spatial, const Dim& input,
                                         const Dim& window) {
  const Dim span = (window - 1) * in.dilations[spatial] + 1;
  if (!span.is_constant() || !in.dims[spatial].is_constant()) return std::nullopt;
  const auto fits = [&](int64_t after) {
    return FloorDiv(input + in.dims[spatial] + after - span, in.strides[spatial]) + 1 ==
           in.type.shape[2 + spatial];
  };
  if (fits(in.dims[spatial].constant())) return in.dims[spatial].constant();
  for (int64_t after = 0; after <= kMaxWindowPositions; ++after) {
    if (fits(after)) return after;
  }
  return std::nullopt;
}

}  // namespace

Ref PrimWriter::Reduce(const Instruction& in) {
  using enum prim::Reducer;
  const DType dtype = in.type.dtype, working = WorkingType(dtype);
  const char* op = in.reducer == kSum       ? "ReduceSum"
                   : in.reducer == kProduct ? "ReduceProd"
                   : in.reducer == kMax     ? "ReduceMax"
                                            : "ReduceMin";
  const int since =
      in.reducer == kSum ? kFirstOpsetWithAxesInputs : kFirstOpsetWithAllReductionAxesInputs;
  // Keeping the axes is what fusions and runtimes expect.
  Shape kept = ShapeOf(in.operands[0]);
  for (const int64_t axis : in.axes) kept[axis] = 1;
  Ref y = w_.AddWithAxes(op, w_.Cast(Get(in.operands[0]), working), in.axes, since);
  if (working != dtype && (in.reducer == kMax || in.reducer == kMin)) {
    const Ref identity = w_.Cast(w_.Constant(prim::ReducerIdentity(in.reducer, dtype)), working);
    y = Extreme(in.reducer == kMax, y, identity);
  }
  return Reshape(w_.Cast(y, dtype), kept, in.type.shape);
}

// Merges shifted slices, one axis after another. ONNX's pools take neither integers nor sums.
Ref PrimWriter::ReduceWindow(const Instruction& in) {
  using enum prim::Reducer;
  const DType dtype = in.type.dtype, working = WorkingType(dtype);
  Ref x = w_.Cast(Get(in.operands[0]), working);
  if (std::ranges::any_of(in.window, [](int64_t n) { return n > kMaxWindowPositions; })) {
    return w_.Fail("its window is too large", x);
  }
  Shape shape = ShapeOf(in.operands[0]);
  Shape before(shape.size(), 0), after = before;
  for (size_t i = 0; i < in.window.size(); ++i) {
    before[2 + i] = in.dims[i];
    after[2 + i] = Max(PaddingAfter(in, i, shape[2 + i], in.window[i]), 0);
    shape[2 + i] += before[2 + i] + after[2 + i];
  }
  x = Pad(x, w_.Constant(prim::ReducerIdentity(in.reducer, dtype)), before, after);
  for (size_t i = 0; i < in.window.size(); ++i) {
    Shape starts(shape.size(), 0), sizes = shape;
    Ints strides(shape.size(), 1);
    sizes[2 + i] = in.type.shape[2 + i];
    strides[2 + i] = in.strides[i];
    Ref merged;
    for (int64_t position = 0; position < in.window[i]; ++position) {
      starts[2 + i] = position * in.dilations[i];
      const Ref part = Slice(x, shape, starts, sizes, strides);
      if (!merged) {
        merged = part;
      } else if (in.reducer == kSum || in.reducer == kProduct) {
        merged = w_.Add(in.reducer == kSum ? "Add" : "Mul", {merged, part});
      } else {
        merged = Extreme(in.reducer == kMax, merged, part);
      }
    }
    x = merged;
    shape = sizes;
  }
  return w_.Cast(x, dtype);
}

std::optional<PrimWriter::CenteredBytes> PrimWriter::AsBytes(Id id) const {
  const Instruction& in = program_[id];
  if (in.type.dtype != DType::kI16) return std::nullopt;
  if (in.op == prim::Op::kConvert) {
    const DType from = program_[in.operands[0]].type.dtype;
    if (from != DType::kI8 && from != DType::kU8) return std::nullopt;
    return CenteredBytes{in.operands[0]};
  }
  if (in.op != prim::Op::kSub || program_[in.operands[1]].op != prim::Op::kBroadcast) {
    return std::nullopt;
  }
  std::optional<CenteredBytes> centered = AsBytes(in.operands[0]);
  if (!centered || centered->zero_point) return std::nullopt;
  const DType dtype = program_[centered->bytes].type.dtype;
  const Id zero_point = program_[in.operands[1]].operands[0];
  const Instruction& source = program_[zero_point];
  const int64_t lowest = dtype == DType::kI8 ? -128 : 0;
  bool fits = source.op == prim::Op::kConstant ||
              (source.op == prim::Op::kConvert && program_[source.operands[0]].type.dtype == dtype);
  for (int64_t i = 0; source.op == prim::Op::kConstant && i < source.literal.size(); ++i) {
    fits &= source.literal.IntAt(i) >= lowest && source.literal.IntAt(i) < lowest + 256;
  }
  if (!fits) return std::nullopt;
  centered->zero_point = zero_point;
  centered->zero_point_axes = program_[in.operands[1]].axes;
  return centered;
}

Ref PrimWriter::ZeroPoint(const CenteredBytes& operand) {
  const DType dtype = program_[operand.bytes].type.dtype;
  return operand.zero_point ? w_.Cast(Get(*operand.zero_point), dtype) : w_.Scalar(dtype, 0);
}

// As MatMul, of [batch..., rows, depth] by [batch..., depth, columns].
Ref PrimWriter::Contract(const Instruction& in) {
  const Shape& shape = in.type.shape;
  Ints batch, rows, columns, summed;
  for (int64_t label = 0; label < std::ssize(shape); ++label) {
    const bool in_lhs = std::ranges::count(in.axes, label) > 0;
    const bool in_rhs = std::ranges::count(in.rhs_axes, label) > 0;
    if (in_lhs || in_rhs) (!in_rhs ? rows : !in_lhs ? columns : batch).push_back(label);
  }
  std::ranges::copy_if(in.axes, std::back_inserter(summed),
                       [&](int64_t label) { return label >= std::ssize(shape); });
  // The result's axes, in the groups that each become one. Without a batch, rows can stay apart.
  std::vector<Ints> lhs_groups, rhs_groups;
  for (const int64_t label : batch) rhs_groups.push_back({label});
  lhs_groups = rhs_groups;
  if (batch.empty() && !rows.empty()) {
    for (const int64_t label : rows) lhs_groups.push_back({label});
  } else {
    lhs_groups.push_back(rows);
  }
  std::vector<Ints> result_groups = lhs_groups;
  result_groups.push_back(columns);
  lhs_groups.push_back(summed);
  rhs_groups.insert(rhs_groups.end(), {summed, columns});

  const auto prepare = [&](Id id, const Ints& labels, const std::vector<Ints>& groups) {
    Ints order;
    Shape ordered, merged;
    for (const Ints& group : groups) {
      merged.emplace_back(1);
      for (const int64_t label : group) {
        order.push_back(std::ranges::find(labels, label) - labels.begin());
        ordered.push_back(ShapeOf(id)[order.back()]);
        merged.back() *= ordered.back();
      }
    }
    return Reshape(Transpose(Get(id), order), ordered, merged);
  };
  const std::optional<CenteredBytes> a = AsBytes(in.operands[0]), b = AsBytes(in.operands[1]);
  // Runtimes take one zero point or one for each column, and no signed bytes by unsigned ones.
  const bool are_bytes =
      a && b && a->zero_point_axes.empty() &&
      (b->zero_point_axes.empty() || (batch.empty() && b->zero_point_axes.size() == 1 &&
                                      columns == Ints{in.rhs_axes[b->zero_point_axes[0]]})) &&
      (program_[a->bytes].type.dtype == DType::kU8 || program_[b->bytes].type.dtype == DType::kI8);
  const Ref lhs = prepare(are_bytes ? a->bytes : in.operands[0], in.axes, lhs_groups);
  const Ref rhs = prepare(are_bytes ? b->bytes : in.operands[1], in.rhs_axes, rhs_groups);
  const DType working = WorkingType(in.type.dtype);
  const Ref product = are_bytes ? w_.Add("MatMulInteger", {lhs, rhs, ZeroPoint(*a), ZeroPoint(*b)})
                                : w_.Add("MatMul", {w_.Cast(lhs, working), w_.Cast(rhs, working)});

  Ints axes;
  Shape merged, apart;
  for (const Ints& group : result_groups) {
    merged.emplace_back(1);
    for (const int64_t label : group) {
      axes.push_back(label);
      apart.push_back(shape[label]);
      merged.back() *= shape[label];
    }
  }
  return Arrange(Reshape(w_.Cast(product, in.type.dtype), merged, apart), axes, shape);
}

Ref PrimWriter::Convolve(const Instruction& in) {
  const std::optional<CenteredBytes> a = AsBytes(in.operands[0]), b = AsBytes(in.operands[1]);
  const bool are_bytes = a && b && a->zero_point_axes.empty() && b->zero_point_axes.empty();
  Ref x = Get(are_bytes ? a->bytes : in.operands[0]);
  if (!are_bytes && !IsFloat(in.type.dtype)) {
    return w_.Fail("runtimes convolve no integers but bytes with one zero point", x);
  }
  const Shape& input = ShapeOf(in.operands[0]);
  const Shape& filter = ShapeOf(in.operands[1]);
  const int spatial = std::ssize(in.strides);
  Ints pads(2 * spatial);
  Shape before(input.size(), 0), after = before;
  for (int i = 0; i < spatial; ++i) {
    if (const std::optional<int64_t> fixed =
            FixedPaddingAfter(in, i, input[2 + i], filter[2 + i])) {
      pads[i] = in.dims[i].constant();
      pads[spatial + i] = *fixed;
    } else {
      before[2 + i] = in.dims[i];
      after[2 + i] = PaddingAfter(in, i, input[2 + i], filter[2 + i]);
    }
  }
  const Attributes attributes = {
      {"dilations", in.dilations}, {"group", in.number}, {"pads", pads}, {"strides", in.strides}};
  const Ref zero = are_bytes ? ZeroPoint(*a) : w_.Scalar(x.dtype, 0);
  x = Pad(x, zero, before, after);
  if (!are_bytes) return w_.Add("Conv", {x, Get(in.operands[1])}, attributes);
  return w_.Add("ConvInteger", {x, Get(b->bytes), zero, ZeroPoint(*b)}, attributes);
}

}  // namespace clusterjit::rewrite
