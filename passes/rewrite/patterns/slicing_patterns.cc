// Chains and no-ops of Slice, Split and Concat.

#include <algorithm>

#include "passes/rewrite/patterns/patterns.h"

namespace clusterjit::rewrite {
namespace {

constexpr int kFirstOpsetWithSliceInputs = 10;
constexpr int kFirstOpsetWithSplitInput = 13;

bool RemoveSlice(Rewriter& r, Op& op) {
  const std::optional<std::vector<Range>> ranges = RangesOf(op);
  return ranges && std::ranges::all_of(*ranges, [](const Range& x) { return x.step > 0; }) &&
         HaveSameShape(op.in(0), op.out()) && r.Forward(op.out(), op.in(0));
}

NewOp NewSlice(Rewriter& r, Variable* source, const std::vector<Range>& ranges) {
  Ints starts, ends, axes, steps;
  for (const Range& range : ranges) {
    starts.push_back(range.start.constant());
    ends.push_back(range.end.constant());
    axes.push_back(range.axis);
    steps.push_back(range.step);
  }
  NewOp slice = r.WithInts({"Slice", {source}}, kFirstOpsetWithSliceInputs, "starts", starts);
  slice = r.WithInts(slice, kFirstOpsetWithSliceInputs, "ends", ends);
  slice = r.WithInts(slice, kFirstOpsetWithSliceInputs, "axes", axes);
  if (std::ranges::count(steps, 1) < std::ssize(steps))
    slice.inputs.push_back(r.IntsConstant(steps));
  return slice;
}

// The one range that takes `second` from what `first` takes of `extent`.
std::optional<Range> Compose(Range first, Range second, const Dim& extent) {
  if (extent.is_constant()) {
    const auto outer = Resolve(first, extent);
    const auto inner = outer ? Resolve(second, outer->second) : std::nullopt;
    if (!inner || first.step > INT32_MAX || second.step > INT32_MAX) return std::nullopt;
    const int64_t step = first.step * second.step;
    const Dim start = outer->first + inner->first * first.step;
    const Dim end = inner->second == 0 ? start : start + (inner->second - 1) * step + 1;
    return Range{first.axis, start, end, step};
  }
  const int64_t offset = first.start.constant(), limit = first.end.constant();
  const int64_t start = second.start.constant(), end = second.end.constant();
  if (first.step != 1 || second.step < 1 || std::min({offset, limit, start, end}) < 0) {
    return std::nullopt;
  }
  const auto shifted = [&](int64_t bound) { return offset + std::min(bound, INT64_MAX - offset); };
  return Range{first.axis, shifted(start), std::min(limit, shifted(end)), second.step};
}

bool MergeSlices(Rewriter& r, Op& op) {
  const Op* inner = r.PrivateProducer(op.in(0), "Slice");
  if (inner == nullptr) return false;
  std::optional<std::vector<Range>> ranges = RangesOf(*inner);
  const std::optional<std::vector<Range>> later = RangesOf(op);
  const auto is_fixed = [](const Range& range) { return IsStatic({range.start, range.end}); };
  if (!ranges || !later || !std::ranges::all_of(*ranges, is_fixed) ||
      !std::ranges::all_of(*later, is_fixed)) {
    return false;
  }
  for (const Range& range : *later) {
    const auto earlier = std::ranges::find(*ranges, range.axis, &Range::axis);
    if (earlier == ranges->end()) {
      ranges->push_back(range);
      continue;
    }
    const std::optional<Range> both = Compose(*earlier, range, inner->in(0)->dim(range.axis));
    if (!both) return false;
    *earlier = *both;
  }
  return r.Replace(op, NewSlice(r, inner->in(0), *ranges));
}

// Makes `parts`, which are the consecutive pieces of `source`, the outputs of one new Split.
bool SplitInto(Rewriter& r, Variable* source, int64_t axis, const std::vector<Variable*>& parts) {
  Ints sizes;
  for (const Variable* part : parts) {
    const std::optional<Piece> piece = PieceOf(part);
    if (!piece || piece->begin == piece->end) return false;
    sizes.push_back(piece->end - piece->begin);
  }
  const Op& split = r.Add(
      r.WithInts({"Split", {source}, {{"axis", axis}}}, kFirstOpsetWithSplitInput, "split", sizes),
      parts.size());
  for (size_t i = 0; i < parts.size(); ++i) {
    split.out(i)->name = parts[i]->name;
    EditableGraph::ReplaceUses(parts[i], split.out(i));
  }
  for (const Variable* part : parts) r.graph().EraseIfUnused(*part->producer);
  return true;
}

// Whether `parts` are all of `source` along `axis`, in order.
bool Cover(const std::vector<Variable*>& parts, const Variable* source, int64_t axis) {
  int64_t next = 0;
  for (const Variable* part : parts) {
    const std::optional<Piece> piece = PieceOf(part);
    if (!piece || piece->source != source || piece->axis != axis || piece->begin != next) {
      return false;
    }
    next = piece->end;
  }
  return source->dim(axis) == next;
}

// All the Slices along the axis must take part.
bool SlicesToSplit(Rewriter& r, Op& op) {
  const std::optional<Piece> piece = PieceOf(op.out());
  if (!piece || piece->begin != 0) return false;
  std::vector<Variable*> parts;
  for (const Op* user : piece->source->users) {
    if (user->block != op.block || !user->Is("Slice")) continue;
    const std::optional<Piece> other = PieceOf(user->out());
    if (other && other->source == piece->source && other->axis == piece->axis) {
      parts.push_back(user->out());
    }
  }
  std::ranges::sort(parts, {}, [](const Variable* part) { return PieceOf(part)->begin; });
  if (parts.size() < 2 || !Cover(parts, piece->source, piece->axis)) return false;
  // The Split goes before the earliest of them.
  const Op* producer = r.Producer(piece->source);
  const auto is_part = [&](const Op* other) { return std::ranges::count(parts, other->out()) > 0; };
  r.MoveTo(**std::find_if(producer ? producer->position : op.block->ops.begin(),
                          op.block->ops.end(), is_part));
  return SplitInto(r, piece->source, piece->axis, parts);
}

bool RemoveSplit(Rewriter& r, Op& op) {
  return op.outputs.size() == 1 && op.out() != nullptr && r.Forward(op.out(), op.in(0));
}

bool MergeSplits(Rewriter& r, Op& op) {
  const std::optional<int64_t> axis = AxisIn(op.Int("axis", 0), op.in(0)->rank());
  if (!axis || std::ranges::count(op.outputs, nullptr) > 0) return false;
  std::vector<Variable*> parts;
  bool has_inner = false;
  for (Variable* output : op.outputs) {
    const Op* inner = r.OnlyUser(output, "Split");
    if (inner != nullptr && std::ranges::count(inner->outputs, nullptr) == 0 &&
        output->rank() > *axis && Cover(inner->outputs, output, *axis)) {
      parts.insert(parts.end(), inner->outputs.begin(), inner->outputs.end());
      has_inner = true;
    } else {
      parts.push_back(output);
    }
  }
  return has_inner && SplitInto(r, op.in(0), *axis, parts);
}

std::optional<int64_t> ConcatAxis(const Op& op) {
  return AxisIn(op.Int("axis", 1), op.out()->rank());
}

bool RemoveEmptyParts(Rewriter& r, Op& op) {
  std::vector<Variable*> parts = op.inputs;
  if (const std::optional<int64_t> axis = ConcatAxis(op)) {
    std::erase_if(parts,
                  [&](const Variable* x) { return x->rank() > *axis && x->dim(*axis) == 0; });
  }
  if (parts.size() == 1) return r.Forward(op.out(), parts[0]);
  return !parts.empty() && parts != op.inputs &&
         r.Replace(op, {"Concat", parts, op.node.attributes});
}

bool MergeConcats(Rewriter& r, Op& op) {
  std::vector<Variable*> parts;
  for (Variable* input : op.inputs) {
    const Op* inner = input->users.size() == 1 ? r.Producer(input, "Concat") : nullptr;
    if (inner != nullptr && (inner->Int("axis", 1) == op.Int("axis", 1) ||
                             (ConcatAxis(op) && ConcatAxis(op) == ConcatAxis(*inner)))) {
      parts.insert(parts.end(), inner->inputs.begin(), inner->inputs.end());
    } else {
      parts.push_back(input);
    }
  }
  return parts != op.inputs && r.Replace(op, {"Concat", parts, op.node.attributes});
}

bool RemoveConcatOfPieces(Rewriter& r, Op& op) {
  const Op* split = r.Producer(op.in(0), "Split");
  const std::optional<int64_t> axis = ConcatAxis(op);
  if (split != nullptr && split->outputs == op.inputs &&
      (split->Int("axis", 0) == op.Int("axis", 1) ||
       (axis && axis == AxisIn(split->Int("axis", 0), op.out()->rank())))) {
    return r.Forward(op.out(), split->in(0));
  }
  const std::optional<Piece> first = PieceOf(op.in(0));
  return first && first->axis == axis && Cover(op.inputs, first->source, *axis) &&
         r.Forward(op.out(), first->source);
}

// The input of a Concat that `piece` is.
Variable* PartAt(const Op& concat, const Piece& piece) {
  if (ConcatAxis(concat) != piece.axis) return nullptr;
  Dim begin = 0;
  for (Variable* part : concat.inputs) {
    if (part->rank() <= piece.axis) break;
    if (begin == piece.begin && part->dim(piece.axis) == piece.end - piece.begin) return part;
    begin += part->dim(piece.axis);
  }
  return nullptr;
}

bool RemovePiecesOfConcat(Rewriter& r, Op& op) {
  const Op* concat = r.Producer(op.in(0), "Concat");
  if (concat == nullptr) return false;
  bool applied = false;
  for (Variable* output : op.outputs) {
    if (output == nullptr || output->users.empty()) continue;
    const std::optional<Piece> piece = PieceOf(output);
    if (Variable* part = piece ? PartAt(*concat, *piece) : nullptr)
      applied = r.Forward(output, part);
  }
  return applied;
}

}  // namespace

void AddSlicingPatterns(Patterns& patterns) {
  constexpr int kAny = kFirstNumpyOpset;
  patterns.insert(
      patterns.end(),
      {{"slice-no-op", "Removes a Slice that takes everything", kAny, {"Slice"}, RemoveSlice},
       {"slice-chain", "Merges two Slices", kAny, {"Slice"}, MergeSlices},
       {"split-no-op", "Removes a Split into one part", kAny, {"Split"}, RemoveSplit},
       {"split-chain", "Merges Splits along the same axis", kAny, {"Split"}, MergeSplits},
       {"concat-no-op",
        "Drops a Concat's empty inputs, and removes one that has a single input",
        kAny,
        {"Concat"},
        RemoveEmptyParts},
       {"concat-chain", "Merges Concats along the same axis", kAny, {"Concat"}, MergeConcats},
       {"split-concat",
        "Removes a Concat that puts back together what was split or sliced",
        kAny,
        {"Concat"},
        RemoveConcatOfPieces},
       {"concat-split",
        "Takes a Concat's input in place of the Split or Slice that recovers it",
        kAny,
        {"Split", "Slice"},
        RemovePiecesOfConcat},
       {.name = "slices-to-split",
        .summary = "Turns the Slices that divide up an axis into one Split",
        .roots = {"Slice"},
        .apply = SlicesToSplit,
        .waits = true}});
}

}  // namespace clusterjit::rewrite
