// Evaluates the nodes whose inputs are constants, weights included.

#include <algorithm>

#include "frontend/lower.h"
#include "ir/evaluator.h"
#include "ir/graph_utilities/value_types.h"
#include "passes/rewrite/patterns/patterns.h"

namespace clusterjit::rewrite {
namespace {

constexpr int64_t kMaxEagerInputBytes = 1 << 20;
// Bound the work of a node whose inputs and outputs are small but whose inner steps are not.
constexpr int64_t kMaxStepElements = 1 << 26;
constexpr int64_t kMaxFlops = int64_t{1} << 33;

using Results = std::optional<std::vector<Tensor>>;

int64_t CountStatic(const Shape& shape) {
  return IsStatic(shape) ? CountElements(Evaluate(shape)).value_or(INT64_MAX) : INT64_MAX;
}

double StoredBytes(DType dtype, int64_t elements) {
  return static_cast<double>(elements) * (dtype == DType::kString ? 8 : BitWidth(dtype) / 8.0);
}

// How many bytes the results may take: those of the inputs that go with the node, and a little.
double Allowance(const Rewriter& r, const Op& op) {
  double bytes = r.max_growth_bytes();
  for (const Variable* input : op.inputs) {
    if (input != nullptr && input->users.size() == 1) {
      bytes += StoredBytes(input->dtype(), input->constant.size());
    }
  }
  return bytes;
}

// One tensor for each output that is present. Null if they are too large or too much work.
Results RunLowered(const Rewriter& r, const OpDefinition& definition, Op& op) {
  ShapeEnv env;
  Builder builder(env);
  std::vector<Value> inputs;
  int64_t largest_step = kMaxStepElements;
  for (const Variable* input : op.inputs) {
    inputs.push_back(input != nullptr ? builder.Constant(input->constant) : Value());
    if (input != nullptr) largest_step = std::max(largest_step, input->constant.size());
  }
  const absl::StatusOr<LoweredNode> lowered =
      LowerNode(definition, op.node, builder, std::move(inputs));
  // Another runtime may be exact where ours remarks that it is not.
  if (!lowered.ok() || !lowered->remarks.empty() || lowered->flops.constant() > kMaxFlops) {
    return std::nullopt;
  }
  std::vector<Value> outputs;
  double bytes = 0;
  for (size_t i = 0; i < op.outputs.size(); ++i) {
    if (op.outputs[i] == nullptr) continue;
    outputs.push_back(lowered->outputs[i]);
    bytes += StoredBytes(outputs.back().dtype(), CountStatic(outputs.back().shape()));
  }
  if (bytes > Allowance(r, op)) return std::nullopt;
  const absl::StatusOr<prim::Program> program = builder.Finish(outputs);
  const auto is_cheap = [&](const prim::Instruction& step) {
    return CountStatic(step.type.shape) <= largest_step;
  };
  if (!program.ok() || !std::ranges::all_of(program->instructions, is_cheap)) return std::nullopt;
  absl::StatusOr<std::vector<Tensor>> results = Evaluate(*program, {});
  op.failed_to_fold = !results.ok();
  return results.ok() ? Results(*std::move(results)) : std::nullopt;
}

// Runs an eager kernel that has no bodies.
class ConstantContext : public EagerContext {
 public:
  ConstantContext(const Node& node, std::vector<Datum> inputs)
      : EagerContext(node), inputs_(std::move(inputs)), outputs_(node.outputs.size()) {}

  const Datum& input(int i) const override { return i < num_inputs() ? inputs_[i] : omitted_; }
  void SetOutput(int i, Datum value) override {
    if (i < num_outputs()) outputs_[i] = std::move(value);
  }
  absl::StatusOr<std::vector<Datum>> RunBody(std::string_view, std::vector<Datum>) override {
    return absl::UnimplementedError("bodies are not folded");
  }
  absl::StatusOr<std::shared_ptr<void>> State(
      const std::function<absl::StatusOr<std::shared_ptr<void>>()>& make) override {
    return make();
  }

  const Datum& output(size_t i) const { return outputs_[i]; }

 private:
  const Datum omitted_;
  std::vector<Datum> inputs_;
  std::vector<Datum> outputs_;
};

Results RunEagerly(const Rewriter& r, const OpDefinition& definition, Op& op) {
  // A kernel's work is known only afterwards, so it is tried once, and only on small inputs.
  op.failed_to_fold = true;
  std::vector<Datum> inputs(op.inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (op.inputs[i] == nullptr) continue;
    absl::StatusOr<Tensor> aligned = op.inputs[i]->constant.Aligned();
    if (!aligned.ok() || aligned->bytes() > kMaxEagerInputBytes) return std::nullopt;
    inputs[i] = *std::move(aligned);
  }
  ConstantContext context(op.node, std::move(inputs));
  if (!definition.eager(context).ok()) return std::nullopt;
  std::vector<Tensor> results;
  double bytes = 0;
  for (size_t i = 0; i < op.outputs.size(); ++i) {
    if (op.outputs[i] == nullptr) continue;
    const Tensor* tensor = std::get_if<Tensor>(&context.output(i));
    // An optional is held as its content, but has another type.
    if (tensor == nullptr || op.Is("Optional")) return std::nullopt;
    results.push_back(*tensor);
    bytes += StoredBytes(tensor->dtype(), tensor->size());
  }
  return bytes <= Allowance(r, op) ? Results(std::move(results)) : std::nullopt;
}

Results Run(const Rewriter& r, Op& op) {
  const OpDefinition* definition = r.table().Find(op.node);
  if (definition == nullptr || definition->is_random || op.failed_to_fold || !op.bodies.empty()) {
    return std::nullopt;
  }
  // Runtimes find their integer kernels by the DequantizeLinear on a weight. An Identity that is
  // still here names an output. The text of a number differs from runtime to runtime.
  if (op.node.op == "DequantizeLinear" || op.Is("Identity")) return std::nullopt;
  std::vector<ValueType> types;
  for (const Variable* input : op.inputs) {
    if (input != nullptr && !input->is_constant()) return std::nullopt;
    types.push_back(input != nullptr ? ValueTypeOf(input->constant) : ValueType());
  }
  if (op.IsAnyOf({"Cast", "CastLike"}) && op.out()->dtype() == DType::kString) return std::nullopt;
  const bool is_lowered =
      definition->lower && !(definition->needs_eager && definition->needs_eager(op.node, types));
  if (is_lowered) return RunLowered(r, *definition, op);
  return definition->eager ? RunEagerly(r, *definition, op) : std::nullopt;
}

Results FixedShape(const Op& op) {
  if (!op.IsAnyOf({"Shape", "Size"})) return std::nullopt;
  const Facts& facts = op.out()->facts;
  if (!facts.elements || !IsStatic(*facts.elements)) return std::nullopt;
  return {{Tensor::Of<int64_t>(Evaluate(*facts.shape), Evaluate(*facts.elements))}};
}

bool Fold(Rewriter& r, Op& op) {
  Results results = FixedShape(op);
  if (!results) results = Run(r, op);
  if (!results) return false;
  auto result = results->begin();
  for (Variable* output : op.outputs) {
    if (output != nullptr) EditableGraph::ReplaceUses(output, r.Constant(output->name, *result++));
  }
  r.graph().EraseIfUnused(op);
  return true;
}

int64_t FoldConstants(Rewriter& r) {
  int64_t folded = 0;
  for (const Block* block : r.graph().Blocks()) {
    for (Op* op : std::vector(block->ops.begin(), block->ops.end())) {
      if (op->is_erased) continue;
      // A new constant may fix a shape, and that the next constant, layer after layer.
      if (folded > 0) r.inference().Infer(*op);
      folded += Fold(r, *op) ? 1 : 0;
    }
  }
  return folded;
}

}  // namespace

void AddFoldingPatterns(Patterns& patterns) {
  patterns.push_back({.name = "fold-constants",
                      .summary = "Evaluates nodes on constants, weights and fixed shapes",
                      .first_opset = 1,
                      .sweep = FoldConstants});
}

}  // namespace clusterjit::rewrite
