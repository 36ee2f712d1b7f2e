// Replaces shape computations by what symbolic shapes prove.

#include <algorithm>
#include <map>
#include <tuple>

#include "passes/rewrite/patterns/patterns.h"

namespace clusterjit::rewrite {
namespace {

constexpr int kFirstOpsetWithShapeRanges = 15;

Tensor TensorOf(const Facts& facts) {
  const Extents shape = Evaluate(*facts.shape);
  const Ints values = Evaluate(*facts.elements);
  if (facts.dtype == DType::kI64) return Tensor::Of(shape, values);
  if (facts.dtype == DType::kI32) {
    return Tensor::Of(shape, std::vector<int32_t>(values.begin(), values.end()));
  }
  return Tensor::Of(shape, std::vector<bool>(values.begin(), values.end()));
}

const Facts* FollowedOutput(const Op& op) {
  const bool is_followed = op.outputs.size() == 1 && op.out() && op.out()->facts.elements;
  return is_followed && !op.Is("Identity") ? &op.out()->facts : nullptr;
}

bool FoldShape(Rewriter& r, Op& op) {
  const Facts* facts = FollowedOutput(op);
  if (facts == nullptr || facts->elements->empty() || !IsStatic(*facts->elements)) return false;
  // Arithmetic on constants alone is not about shapes.
  const auto is_variable = [](const Variable* input) { return input && !input->is_constant(); };
  return std::ranges::any_of(op.inputs, is_variable) &&
         r.Forward(op.out(), r.Constant(op.out()->name, TensorOf(*facts)));
}

struct FactsOrder {
  bool operator()(const Facts* a, const Facts* b) const {
    if (a->dtype != b->dtype) return a->dtype < b->dtype;
    if (a->shape != b->shape) {
      return std::ranges::lexicographical_compare(*a->shape, *b->shape, DimOrder());
    }
    return std::ranges::lexicographical_compare(*a->elements, *b->elements, DimOrder());
  }
};

int64_t ReuseShapes(Rewriter& r) {
  int64_t reused = 0;
  for (const Block* block : r.graph().Blocks()) {
    std::map<const Facts*, Op*, FactsOrder> firsts;
    for (Op* op : std::vector(block->ops.begin(), block->ops.end())) {
      const Facts* facts = op->is_erased ? nullptr : FollowedOutput(*op);
      if (facts == nullptr || IsStatic(*facts->elements)) continue;
      Op*& first = firsts.try_emplace(facts, op).first->second;
      if (first->is_erased) first = op;
      if (first == op || op->out()->is_graph_output()) continue;
      r.Forward(op->out(), first->out());
      ++reused;
    }
  }
  return reused;
}

// The tensors whose Shape the op's result is computed from, a few steps up.
void FindMeasured(const Rewriter& r, const Op& op, int depth, std::vector<Variable*>& measured) {
  if (op.Is("Shape")) return measured.push_back(op.in(0));
  for (const Variable* input : op.inputs) {
    const Op* producer = r.Producer(input);
    if (producer != nullptr && input->facts.elements && depth > 0 && measured.size() < 8) {
      FindMeasured(r, *producer, depth - 1, measured);
    }
  }
}

bool ReadShapeDirectly(Rewriter& r, Op& op) {
  const Facts* facts = FollowedOutput(op);
  if (facts == nullptr || facts->dtype != DType::kI64 || facts->shape->size() != 1 ||
      IsStatic(*facts->elements)) {
    return false;
  }
  // The model's inputs come first: their shapes keep no intermediate result alive.
  std::vector<Variable*> sources = r.graph().main().inputs;
  if (!op.Is("Shape")) FindMeasured(r, op, /*depth=*/4, sources);
  for (Variable* source : sources) {
    if (source->rank() < 0) continue;
    const auto run = std::ranges::search(source->shape(), *facts->elements);
    if (run.empty()) continue;
    if (op.Is("Shape") && op.in(0) == source) return false;
    const int64_t start = run.begin() - source->shape().begin();
    const int64_t end = start + std::ssize(run);
    Attributes range;
    if (start > 0) range["start"] = start;
    if (end < source->rank()) range["end"] = end;
    if (range.empty() || r.opset() >= kFirstOpsetWithShapeRanges) {
      return r.Replace(op, {"Shape", {source}, range});
    }
  }
  return false;
}

bool FixReshapeTarget(Rewriter& r, Op& op) {
  if (op.in(1)->is_constant()) return false;
  const std::optional<Ints> target = ConstantTarget(op.in(0), op);
  return target && r.Replace(op, {"Reshape", {op.in(0), r.IntsConstant(*target)}});
}

}  // namespace

void AddShapePatterns(Patterns& patterns) {
  patterns.insert(
      patterns.end(),
      {{"fold-shapes",
        "Makes a constant of a shape computation whose result is the same for all inputs",
        1,
        {},
        FoldShape},
       {"reshape-target",
        "Gives a Reshape a constant target, with 0 and -1 for its dynamic extents",
        kFirstNumpyOpset,
        {"Reshape"},
        FixReshapeTarget},
       {.name = "reuse-shapes",
        .summary = "Merges shape computations whose results are always equal",
        .first_opset = 1,
        .sweep = ReuseShapes},
       {"read-shapes",
        "Replaces a computation that only picks extents by one Shape",
        1,
        {"Shape", "Gather", "Slice", "Unsqueeze", "Reshape", "Concat"},
        ReadShapeDirectly}});
}

}  // namespace clusterjit::rewrite
