#include "compiler/simplify/split_sums.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "compiler/loops/attention_pattern.h"
#include "compiler/simplify/program_writer.h"

namespace clusterjit::compiler {
namespace {

using prim::Id;
using prim::Instruction;
using prim::Op;

constexpr int64_t kMinParts = 8;
constexpr int64_t kMaxParts = 64;
// A part has at least this many terms for each result, so that merging costs little,
constexpr double kMinTerms = 512;
// and this many in all, or that many if the micro-kernel multiplies them.
constexpr double kMinWork = 1 << 14;
constexpr double kMinProductWork = 1 << 17;
// Results make one task if they fit in a register tile's rows or columns.
constexpr int64_t kMaxSide = 64;
constexpr int64_t kEnoughTasks = 8;

// A reduced axis: its position in each operand.
struct Summed {
  Dim extent;
  std::vector<int64_t> positions;
};

class Splitter {
 public:
  Splitter(const prim::Program& program, Context& context)
      : in_(program), out_(program), context_(context), uses_(program.instructions.size()) {
    for (const Instruction& instruction : in_.instructions) {
      const bool is_input = instruction.op == Op::kParameter;
      bool is_constant = !is_input || in_.parameters[instruction.number].is_weight;
      for (Id operand : instruction.operands) {
        ++uses_[operand];
        is_constant &= is_constant_[operand];
      }
      is_constant_.push_back(is_constant);
    }
    for (Id result : in_.results) ++uses_[result];
  }

  prim::Program Run() {
    // Attention takes long sums in parts by itself.
    std::set<Id> whole;
    for (const Attention& a : FindAttentions(in_, context_))
      whole.insert({a.products, a.maximum, a.total, a.output});
    std::vector<Id> moved;
    for (const Instruction& original : in_.instructions) {
      Instruction instruction = original;
      for (Id& operand : instruction.operands) operand = moved[operand];
      out_.SetOrigin(instruction.origin);
      const std::optional<Id> split = whole.contains(static_cast<Id>(moved.size()))
                                          ? std::nullopt
                                          : Split(original, instruction);
      moved.push_back(split ? *split : out_.Add(std::move(instruction)));
    }
    return out_.Finish(moved);
  }

 private:
  // Whether it is read in place, however it is cut up.
  bool IsInput(Id id) const {
    while (IsView(in_[id].op)) id = in_[id].operands[0];
    return in_[id].op == Op::kParameter;
  }

  // Weights are packed for the whole sum, and a value with other users shares a kernel with them.
  bool MayCut(Id id) const { return !is_constant_[id] && (IsInput(id) || uses_[id] == 1); }

  // The least work for a part, if the results are too few for threads.
  std::optional<double> WorkPerPart(const Instruction& sum) const {
    if (!IsStatic(sum.type.shape)) return std::nullopt;
    if (sum.op == Op::kReduce) {
      const bool keeps_lanes = sum.axes.back() + 1 < in_[sum.operands[0]].type.rank();
      const int64_t lanes = keeps_lanes ? sum.type.shape.back().constant() : 1;
      const int64_t tasks =
          Product(sum.type.shape).constant() / std::clamp<int64_t>(lanes, 1, kMaxSide);
      return tasks < (lanes > 1 ? 2 : kEnoughTasks) ? std::optional(kMinWork) : std::nullopt;
    }
    int64_t batches = 1, rows = 1, columns = 1;
    for (int64_t label = 0; label < sum.type.rank(); ++label) {
      const bool in_lhs = std::ranges::count(sum.axes, label) > 0;
      const bool in_rhs = std::ranges::count(sum.rhs_axes, label) > 0;
      (in_lhs && in_rhs ? batches : in_lhs ? rows : columns) *= sum.type.shape[label].constant();
    }
    if (batches >= kEnoughTasks || std::max(rows, columns) > kMaxSide) return std::nullopt;
    return std::min(rows, columns) > 1 ? kMinProductWork : kMinWork;
  }

  std::vector<Summed> SummedAxes(const Instruction& sum) const {
    const Shape& shape = in_[sum.operands[0]].type.shape;
    std::vector<Summed> axes;
    for (int64_t i = 0; i < std::ssize(sum.axes); ++i) {
      if (sum.op == Op::kReduce) {
        axes.push_back({shape[sum.axes[i]], {sum.axes[i]}});
      } else if (sum.axes[i] >= sum.type.rank()) {
        const int64_t other = std::ranges::find(sum.rhs_axes, sum.axes[i]) - sum.rhs_axes.begin();
        axes.push_back({shape[i], {i, other}});
      }
    }
    return axes;
  }

  // The divisor of `extent` that is nearest to `wanted`, or 0.
  static int64_t EvenParts(const Dim& extent, int64_t wanted) {
    int64_t best = 0;
    for (int64_t parts = kMinParts; parts <= std::min(2 * wanted, kMaxParts); ++parts) {
      const bool is_nearer = best == 0 || std::abs(parts - wanted) < std::abs(best - wanted);
      if (is_nearer && Mod(extent, parts) == 0) best = parts;
    }
    return best;
  }

  // `original` names the operands of the given program, and `sum` those of the new one.
  std::optional<Id> Split(const Instruction& original, const Instruction& sum) {
    if ((sum.op != Op::kReduce && sum.op != Op::kContraction) || sum.axes.empty())
      return std::nullopt;
    const auto decline = [&](const std::string& why) {
      return context_.Decline(sum.origin, "the sum is not split: " + why);
    };
    const std::optional<double> least_work = WorkPerPart(original);
    if (!least_work) return decline("its results are enough for threads, or their number varies");
    const std::vector<Summed> axes = SummedAxes(original);
    double terms = 1;
    for (const Summed& axis : axes) terms *= static_cast<double>(context_.Estimate(axis.extent));
    const double work = terms * static_cast<double>(Product(sum.type.shape).constant());
    const auto wanted = static_cast<int64_t>(
        std::min({terms / kMinTerms, work / *least_work, static_cast<double>(kMaxParts)}));
    const auto axis = std::ranges::find_if(
        axes, [&](const Summed& a) { return context_.Estimate(a.extent) >= kMinParts; });
    if (wanted < kMinParts || axis == axes.end()) return decline("it is too short");
    if (in_[original.operands[0]].type.dtype != sum.type.dtype)
      return decline("its operands are narrower than its result");
    if (!std::ranges::all_of(original.operands, [&](Id id) { return MayCut(id); })) {
      return decline("an operand is a weight, or has other users");
    }

    if (const int64_t parts = EvenParts(axis->extent, wanted)) return InParts(sum, *axis, parts);
    // What is left over is summed apart, which would compute any other operand twice.
    if (!std::ranges::all_of(original.operands, [&](Id id) { return IsInput(id); })) {
      return decline("it does not divide evenly, and an operand is computed");
    }
    const int64_t parts =
        std::clamp(context_.Estimate(axis->extent) / kMinParts, kMinParts, wanted);
    const Dim even = FloorDiv(axis->extent, parts) * parts;
    const Id most = InParts(Sliced(sum, *axis, 0, even), *axis, parts);
    return out_.Binary(Merger(sum), most, out_.Add(Sliced(sum, *axis, even, axis->extent - even)));
  }

  static Op Merger(const Instruction& sum) {
    const bool is_logical = sum.type.dtype == DType::kBool;
    switch (sum.op == Op::kReduce ? sum.reducer : prim::Reducer::kSum) {
      case prim::Reducer::kMax:
        return is_logical ? Op::kOr : Op::kMax;
      case prim::Reducer::kMin:
        return is_logical ? Op::kAnd : Op::kMin;
      case prim::Reducer::kProduct:
        return Op::kMul;
      default:
        return Op::kAdd;
    }
  }

  Instruction Sliced(Instruction sum, const Summed& axis, const Dim& start, const Dim& size) {
    for (size_t side = 0; side < sum.operands.size(); ++side) {
      Instruction slice{.op = Op::kSlice,
                        .type = out_[sum.operands[side]].type,
                        .operands = {sum.operands[side]}};
      slice.strides.assign(slice.type.rank(), 1);
      slice.dims.resize(slice.type.rank());
      slice.dims[axis.positions[side]] = start;
      slice.type.shape[axis.positions[side]] = size;
      sum.operands[side] = out_.Add(std::move(slice));
    }
    return sum;
  }

  // `parts` divides the operands' extent along `axis`.
  Id InParts(const Instruction& sum, const Summed& axis, int64_t parts) {
    Instruction partial = sum;
    for (size_t side = 0; side < sum.operands.size(); ++side) {
      prim::Type type = out_[sum.operands[side]].type;
      const auto place = type.shape.begin() + axis.positions[side];
      *place = FloorDiv(*place, parts);
      type.shape.insert(place, parts);
      partial.operands[side] =
          out_.Add({.op = Op::kReshape, .type = type, .operands = {sum.operands[side]}});
    }
    int64_t parts_axis = 0;
    if (sum.op == Op::kReduce) {
      parts_axis = axis.positions[0];
      for (int64_t& reduced : partial.axes) {
        if (reduced < axis.positions[0]) --parts_axis;
        if (reduced >= axis.positions[0]) ++reduced;
      }
    } else {
      for (size_t side = 0; side < 2; ++side) {
        std::vector<int64_t>& labels = side == 0 ? partial.axes : partial.rhs_axes;
        for (int64_t& label : labels) ++label;
        labels.insert(labels.begin() + axis.positions[side], 0);
      }
    }
    partial.type.shape.insert(partial.type.shape.begin() + parts_axis, parts);
    return out_.Add({.op = Op::kReduce,
                     .type = sum.type,
                     .operands = {out_.Add(std::move(partial))},
                     .reducer = sum.op == Op::kReduce ? sum.reducer : prim::Reducer::kSum,
                     .axes = {parts_axis}});
  }

  const prim::Program& in_;
  ProgramWriter out_;
  Context& context_;
  std::vector<int> uses_;
  std::vector<bool> is_constant_;
};

}  // namespace

prim::Program SplitSums(const prim::Program& program, Context& context) {
  if (!context.Enabled(Optimization::kSplitSums)) return program;
  return Splitter(program, context).Run();
}

}  // namespace clusterjit::compiler
