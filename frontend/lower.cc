#include "frontend/lower.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "absl/log/check.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "ir/float_mode.h"
#include "ir/status.h"
#include "ir/symbol_solver.h"

namespace clusterjit {
namespace {

absl::Status AtNode(const Node& node, const absl::Status& status) {
  return WithContext(absl::StrCat("node '", node.name, "' (", node.op, ")"), status);
}

// Whether an op from 64-bit integers to the same type works in floats, which cannot hold them all.
bool RoundsWideIntegers(const OpContext& context) {
  const Value input = context.input(0);
  const Value output = context.outputs().empty() ? Value() : context.outputs().front();
  if (!input || !output || input.dtype() != output.dtype() || !IsInteger(input.dtype()) ||
      ByteSize(input.dtype()) < 8) {
    return false;
  }
  // An op that passes on an input, which some Cast made, has rounded nothing.
  const auto is_output = [&](Value value) { return value && value.id() == output.id(); };
  if (std::ranges::any_of(context.inputs(), is_output)) return false;
  const prim::Instruction& last = context.builder().instruction(output.id());
  return last.op == prim::Op::kConvert && last.operands[0] > input.id() &&
         IsFloat(context.builder().instruction(last.operands[0]).type.dtype);
}

absl::StatusOr<LoweredNode> RunLowering(const OpDefinition& definition, const Node& node,
                                        Builder& builder, std::vector<Value> inputs) {
  const std::vector<int64_t> round_to = NodeView(node).Ints(kRoundOutputsTo);
  const bool keeps_half = definition.keeps_half && round_to.empty();
  DType half = DType::kUnknown;
  for (Value& input : inputs) {
    if (keeps_half || !input || !IsHalf(input.dtype())) continue;
    if (half == DType::kUnknown) half = input.dtype();
    input = Convert(input, DType::kF32);
  }
  OpContext context(node, builder, std::move(inputs));
  ABSL_RETURN_IF_ERROR(definition.lower(context));
  ABSL_RETURN_IF_ERROR(builder.status());
  if (RoundsWideIntegers(context)) {
    context.Remark(RemarkKind::kInaccurate,
                   "64-bit integers are computed in floating point, which rounds those past 2^53");
  }

  LoweredNode lowered{.outputs = context.outputs(), .remarks = context.remarks()};
  for (int i = 0; i < context.num_outputs(); ++i) {
    Value& output = lowered.outputs[i];
    CLUSTERJIT_REQUIRE(output || !context.wants_output(i), "it has no output ", i);
    const DType narrow =
        i < std::ssize(round_to) ? DTypeFromOnnx(round_to[i]).value_or(DType::kUnknown) : half;
    if (output && IsHalf(narrow) && output.dtype() == DType::kF32) output = Convert(output, narrow);
  }
  if (definition.flops) lowered.flops = definition.flops(context);
  return lowered;
}

bool AnyMarked(const std::vector<ValueId>& values, const std::vector<bool>& marked) {
  return std::ranges::any_of(values, [&](ValueId id) { return id != kNoValue && marked[id]; });
}

// For each node, whether an output of the graph depends on it.
std::vector<bool> NeededNodes(const Graph& graph) {
  std::vector<bool> needed(graph.nodes.size()), used(graph.values.size());
  for (ValueId output : graph.outputs) used[output] = true;
  for (size_t i = graph.nodes.size(); i-- > 0;) {
    needed[i] = AnyMarked(graph.nodes[i].outputs, used);
    for (ValueId input : graph.nodes[i].inputs) {
      if (needed[i] && input != kNoValue) used[input] = true;
    }
  }
  return needed;
}

// In atoms. A node may double the formula of an extent, and all later work would double with it.
constexpr int64_t kMaxExtentSize = 512;

// One attempt at lowering a graph, under what earlier attempts found out about its symbols.
class GraphLowering {
 public:
  GraphLowering(const Graph& graph, const OpTable& table, const SymbolSolver& solver)
      : graph_(graph), table_(table), solver_(solver), values_(graph.values.size()) {}

  absl::StatusOr<LoweredGraph> Run(absl::Span<const LoweringInput> inputs,
                                   const std::vector<prim::SymbolSource>& symbols,
                                   const std::function<bool()>& cancelled) {
    solver_.Declare(env_);
    const std::vector<bool> read = InputsReadByLowering(graph_, table_);
    for (size_t i = 0; i < inputs.size(); ++i) {
      ABSL_ASSIGN_OR_RETURN(values_[graph_.inputs[i]], AddInput(inputs[i], read[i]));
    }
    const std::vector<bool> needed = NeededNodes(graph_);
    for (size_t i = 0; i < needed.size(); ++i) {
      if (cancelled && cancelled()) return absl::CancelledError("the compile was cancelled");
      if (needed[i]) ABSL_RETURN_IF_ERROR(AddNode(static_cast<int32_t>(i)));
    }
    builder_.SetOrigin(-1);
    ABSL_ASSIGN_OR_RETURN(const std::vector<Value> results, ValuesOf(graph_.outputs));
    ABSL_ASSIGN_OR_RETURN(lowered_.program, builder_.Finish(results));
    lowered_.program.symbols = symbols;
    return std::move(lowered_);
  }

  // The symbols of `inputs`, in the order in which AddInput takes them.
  static std::vector<prim::SymbolSource> ListSymbols(absl::Span<const LoweringInput> inputs,
                                                     const std::vector<bool>& read) {
    std::vector<prim::SymbolSource> symbols;
    for (int32_t i = 0; i < std::ssize(inputs); ++i) {
      const Tensor& example = inputs[i].example;
      for (int32_t axis = 0; axis < example.rank(); ++axis) {
        if (IsSymbolic(inputs[i], axis)) symbols.push_back({i, axis, false, example.shape()[axis]});
      }
      if (!read[i] || !inputs[i].symbolic_elements) continue;
      CHECK(IsInteger(example.dtype()) || example.dtype() == DType::kBool);
      for (int32_t k = 0; k < example.size(); ++k)
        symbols.push_back({i, k, true, example.IntAt(k)});
    }
    return symbols;
  }

 private:
  static bool IsSymbolic(const LoweringInput& input, int axis) {
    return !input.is_weight && axis < std::ssize(input.symbolic_axes) && input.symbolic_axes[axis];
  }

  absl::StatusOr<Value> AddInput(const LoweringInput& input, bool is_read) {
    const Tensor& example = input.example;
    Shape shape = ToShape(example.shape());
    for (int axis = 0; axis < example.rank(); ++axis) {
      if (IsSymbolic(input, axis)) shape[axis] = solver_.ValueOf(next_symbol_++);
    }
    const Value parameter = builder_.Parameter({{example.dtype(), shape}, input.is_weight});
    if (!is_read) return parameter;

    for (const Dim& extent : shape) env_.Specialize(extent);
    if (!input.symbolic_elements) {
      // The program outlives the run that lent the example.
      ABSL_ASSIGN_OR_RETURN(Tensor literal, example.Clone());
      return builder_.Constant(std::move(literal));
    }
    Shape elements(example.size());
    for (Dim& element : elements) element = solver_.ValueOf(next_symbol_++);
    return Convert(Reshape(builder_.DimVector(elements), ToShape(example.shape())),
                   example.dtype());
  }

  absl::StatusOr<std::vector<Value>> ValuesOf(const std::vector<ValueId>& ids) {
    std::vector<Value> values;
    for (ValueId id : ids) {
      if (id != kNoValue && !values_[id]) {
        const ValueInfo& info = graph_.values[id];
        CLUSTERJIT_REQUIRE(info.constant.present(), "nothing produces '", info.name, "'");
        values_[id] = builder_.Constant(info.constant);
      }
      values.push_back(id == kNoValue ? Value() : values_[id]);
    }
    return values;
  }

  absl::Status AddNode(int32_t position) {
    const Node& node = graph_.nodes[position];
    const OpDefinition* definition = table_.Find(node);
    if (definition == nullptr || !definition->lower) {
      return AtNode(node, absl::UnimplementedError("it cannot be built from primitives"));
    }
    builder_.SetOrigin(position);
    ABSL_ASSIGN_OR_RETURN(std::vector<Value> inputs, ValuesOf(node.inputs));
    ABSL_ASSIGN_OR_RETURN(LoweredNode lowered,
                          LowerNode(*definition, node, builder_, std::move(inputs)));
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i] == kNoValue) continue;
      values_[node.outputs[i]] = lowered.outputs[i];
      const auto is_too_large = [](const Dim& extent) { return extent.size() > kMaxExtentSize; };
      if (std::ranges::any_of(lowered.outputs[i].shape(), is_too_large))
        return AtNode(node, absl::UnimplementedError("the formula of its shape is too long"));
    }
    for (NodeRemark& remark : lowered.remarks) {
      remark.origin = position;
      lowered_.remarks.push_back(std::move(remark));
    }
    return absl::OkStatus();
  }

  const Graph& graph_;
  const OpTable& table_;
  const SymbolSolver& solver_;
  ShapeEnv env_;
  Builder builder_{env_};
  std::vector<Value> values_;
  int next_symbol_ = 0;
  LoweredGraph lowered_;
};

}  // namespace

absl::StatusOr<LoweredNode> LowerNode(const OpDefinition& definition, const Node& node,
                                      Builder& builder, std::vector<Value> inputs) {
  absl::StatusOr<LoweredNode> lowered = RunLowering(definition, node, builder, std::move(inputs));
  // The builder's error came first, and may have caused the op's own.
  absl::Status status = builder.TakeStatus();
  status.Update(lowered.status());
  if (!status.ok()) return AtNode(node, status);
  return lowered;
}

std::vector<bool> InputsReadByLowering(const Graph& graph, const OpTable& table) {
  const std::vector<bool> needed = NeededNodes(graph);
  std::vector<bool> read(graph.values.size());
  for (size_t position = graph.nodes.size(); position-- > 0;) {
    const Node& node = graph.nodes[position];
    const OpDefinition* definition = table.Find(node);
    if (!needed[position] || definition == nullptr) continue;
    const bool output_is_read = AnyMarked(node.outputs, read);
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      const bool is_read =
          std::ranges::count(definition->constant_inputs, i) > 0 ||
          (output_is_read && std::ranges::count(definition->shape_only_inputs, i) == 0);
      if (is_read && node.inputs[i] != kNoValue) read[node.inputs[i]] = true;
    }
  }
  std::vector<bool> inputs;
  for (ValueId input : graph.inputs) inputs.push_back(read[input]);
  return inputs;
}

absl::StatusOr<LoweredGraph> LowerGraph(const Graph& graph, const OpTable& table,
                                        absl::Span<const LoweringInput> inputs,
                                        const std::function<bool()>& cancelled) {
  const FloatModeScope standard;  // Folded constants are cached for sessions of any mode.
  CHECK(inputs.size() == graph.inputs.size());
  const std::vector<prim::SymbolSource> symbols =
      GraphLowering::ListSymbols(inputs, InputsReadByLowering(graph, table));
  SymbolSolver solver(symbols);
  while (true) {
    absl::StatusOr<LoweredGraph> lowered =
        GraphLowering(graph, table, solver).Run(inputs, symbols, cancelled);
    if (!lowered.ok() || !solver.Learn(lowered->program)) return lowered;
  }
}

}  // namespace clusterjit
