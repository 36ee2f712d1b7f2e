#include "passes/rewrite/inference.h"

#include <algorithm>
#include <map>
#include <string>

#include "absl/strings/ascii.h"
#include "frontend/lower.h"
#include "frontend/schemas.h"
#include "passes/rewrite/operands.h"

namespace clusterjit::rewrite {
namespace {

bool IsPlainTensor(const ValueType& type) {
  return type.kind == ValueType::Kind::kTensor && !type.is_optional;
}

// How many elements there are, if they are worth following.
std::optional<int64_t> CountFollowed(const Facts& facts) {
  const DType dtype = facts.dtype;
  if (dtype != DType::kI64 && dtype != DType::kI32 && dtype != DType::kBool) return std::nullopt;
  if (!facts.shape || !IsStatic(*facts.shape)) return std::nullopt;
  const int64_t count = CountElements(Evaluate(*facts.shape)).value_or(INT64_MAX);
  return count <= kMaxFollowedElements ? std::optional(count) : std::nullopt;
}

// Exporters write "?", "None" or "-1" for dimensions that have nothing in common.
bool NamesAVariable(const std::string& name) {
  const std::string lower = absl::AsciiStrToLower(name);
  return std::ranges::any_of(name, absl::ascii_isalpha) && lower != "none" && lower != "unk" &&
         lower != "unknown" && lower != "dynamic";
}

// Whether lowering gets this extent of the op's outputs right even if it has to guess, because
// its questions about that axis only check that the node is valid.
bool SurvivesGuesses(const Op& op, int64_t axis) {
  if (op.Is("Split")) return AxisIn(op.Int("axis", 0), op.in(0)->rank()) != axis;
  if (op.IsAnyOf({"Conv", "ConvInteger", "ConvTranspose", "QLinearConv", "MaxPool", "AveragePool",
                  "LpPool"})) {
    return axis < 2;
  }
  return op.IsAnyOf({"Attention", "BatchNormalization", "DequantizeLinear", "Gather",
                     "GatherElements", "Gemm", "GroupNormalization", "GRU", "InstanceNormalization",
                     "LayerNormalization", "LSTM", "PRelu", "QuantizeLinear", "RMSNormalization",
                     "RNN", "RotaryEmbedding", "ScatterElements", "ScatterND", "Softmax"});
}

// Numbers the symbols of one node from 0, as a ShapeEnv does.
class LocalSymbols {
 public:
  LocalSymbols(const Symbols& symbols, ShapeEnv& env) : symbols_(symbols), env_(env) {}

  Shape ToLocal(Shape dims) {
    for (Dim& dim : dims) {
      dim = dim.Substitute([&](int id) {
        const auto [entry, is_new] = locals_.try_emplace(id);
        if (is_new) {
          entry->second = env_.AddSymbol(std::nullopt, symbols_.IsNonNegative(id));
          globals_.push_back(Dim::Symbol(id, symbols_.IsNonNegative(id)));
        }
        return std::optional(entry->second);
      });
    }
    return dims;
  }

  Dim ToGlobal(const Dim& dim) const {
    return dim.Substitute([&](int id) { return std::optional(globals_[id]); });
  }

 private:
  const Symbols& symbols_;
  ShapeEnv& env_;
  std::map<int, Dim> locals_;
  Shape globals_;
};

ValueType TypeOf(const Variable* var) {
  if (var == nullptr) return {};
  if (var->dtype() == DType::kUnknown) return var->declared;
  return {.kind = ValueType::Kind::kTensor, .dtype = var->dtype()};
}

}  // namespace

std::vector<ValueType> TypesOf(const std::vector<Variable*>& vars) {
  std::vector<ValueType> types(vars.size());
  std::ranges::transform(vars, types.begin(), TypeOf);
  return types;
}

bool IsLowered(const OpDefinition* definition, const Op& op) {
  return definition != nullptr && definition->lower && op.bodies.empty() &&
         !(definition->needs_eager && definition->needs_eager(op.node, TypesOf(op.inputs)));
}

void Inference::InferConstant(Variable& constant) {
  const Tensor& tensor = constant.constant;
  constant.facts = {tensor.dtype(), ToShape(tensor.shape())};
  if (!CountFollowed(constant.facts)) return;
  constant.facts.elements.emplace();
  for (int64_t i = 0; i < tensor.size(); ++i) constant.facts.elements->push_back(tensor.IntAt(i));
}

// Declared extents go stale when a model is edited, and nothing checks them. Neither is a declared
// scalar believed, since tools write an empty shape for an unknown one.
Facts Inference::FromDeclaration(const ValueType& type) {
  if (!IsPlainTensor(type)) return {};
  if (!type.shape || type.shape->empty()) return {type.dtype};
  return {type.dtype, symbols_.NewShape(type.shape->size())};
}

void Inference::InferAll(Block& main) {
  std::map<std::string, Dim> named;
  for (Variable* input : main.inputs) {
    input->facts = FromDeclaration(input->declared);
    if (!IsPlainTensor(input->declared) || !input->declared.shape) continue;
    Shape& shape = input->facts.shape.emplace();
    for (const DeclaredDim& dim : *input->declared.shape) {
      shape.push_back(dim.extent >= 0 ? dim.extent : symbols_.NewExtent());
      if (dim.extent < 0 && trust_dim_names_ && NamesAVariable(dim.name)) {
        shape.back() = named.try_emplace(dim.name, shape.back()).first->second;
      }
    }
    if (const std::optional<int64_t> count = CountFollowed(input->facts)) {
      for (Dim& element : input->facts.elements.emplace(*count)) element = symbols_.NewInteger();
    }
  }
  InferBody(main);
}

void Inference::InferBody(Block& block) {
  for (Op* op : block.ops) Infer(*op);
  for (Variable* output : block.yield.inputs) {
    if (output->is_constant()) InferConstant(*output);
  }
}

void Inference::Infer(Op& op) {
  for (Variable* input : op.inputs) {
    if (input != nullptr && input->is_constant() && !input->facts.shape) InferConstant(*input);
  }
  for (Block* body : op.bodies) {
    for (Variable* input : body->inputs) input->facts = FromDeclaration(input->declared);
    InferBody(*body);
  }
  const bool is_unknown =
      table_.Find(op.node) == nullptr || !IsStandardOp(op.node.domain, op.node.op);
  const std::vector<ValueType> types =
      TypesFromSchema(op.node, table_.Find(op.node), TypesOf(op.inputs));
  for (size_t i = 0; i < types.size(); ++i) {
    Variable* output = op.outputs[i];
    if (output == nullptr) continue;
    output->facts = FromDeclaration(output->declared);
    if (!is_unknown) output->facts.shape.reset();
    if (IsPlainTensor(types[i]) && types[i].dtype != DType::kUnknown) {
      output->facts.dtype = types[i].dtype;
    }
  }

  if (op.Is("If")) {
    InferFromBodies(op);
  } else if (!HasShapeRule(op)) {
    InferByLowering(op);
  } else if (std::optional<Shape> shape = ShapeByRule(op, symbols_)) {
    for (Dim& dim : *shape) dim = symbols_.Abbreviate(dim);
    op.out()->facts.shape = std::move(shape);
  }

  for (Variable* output : op.outputs) {
    const std::optional<int64_t> count = output ? CountFollowed(output->facts) : std::nullopt;
    if (!count) continue;
    std::optional<Shape>& elements = output->facts.elements = ElementsByRule(op, symbols_);
    if (elements && std::ssize(*elements) == *count) continue;
    for (Dim& element : elements.emplace(*count)) element = symbols_.NewInteger();
  }
}

void Inference::InferByLowering(Op& op) {
  const OpDefinition* definition = table_.Find(op.node);
  const bool has_domain = op.node.domain.empty() || op.node.domain == kMicrosoftDomain;
  if (!has_domain || !IsLowered(definition, op)) return;
  ShapeEnv env;
  Builder builder(env);
  LocalSymbols locals(symbols_, env);
  std::vector<Value> inputs(op.inputs.size());
  for (int i = 0; i < std::ssize(inputs); ++i) {
    const Variable* input = op.inputs[i];
    if (input == nullptr) continue;
    if (input->rank() < 0 || input->dtype() == DType::kUnknown) return;
    const Shape shape = locals.ToLocal(input->shape());
    const bool is_read = std::ranges::count(definition->constant_inputs, i) > 0;
    if (is_read && input->is_constant() && input->constant.size() <= kMaxReadElements) {
      inputs[i] = builder.Constant(input->constant);
    } else if (is_read && input->facts.elements) {
      const Value elements = builder.DimVector(locals.ToLocal(*input->facts.elements));
      inputs[i] = Convert(Reshape(elements, shape), input->dtype());
    } else {
      inputs[i] = builder.Parameter({{input->dtype(), shape}});
    }
  }
  if (!builder.status().ok()) return;
  const absl::StatusOr<LoweredNode> lowered =
      LowerNode(*definition, op.node, builder, std::move(inputs));
  if (!lowered.ok()) return;
  for (size_t i = 0; i < op.outputs.size(); ++i) {
    if (op.outputs[i] == nullptr) continue;
    const Value value = lowered->outputs[i];
    Shape shape;
    for (int axis = 0; axis < value.rank(); ++axis) {
      shape.push_back(!env.guessed() || SurvivesGuesses(op, axis)
                          ? symbols_.Abbreviate(locals.ToGlobal(value.dim(axis)))
                          : symbols_.NewExtent());
    }
    op.outputs[i]->facts = {value.dtype(), std::move(shape)};
  }
}

// An If's output has what its two branches have in common.
void Inference::InferFromBodies(Op& op) {
  for (size_t i = 0; i < op.outputs.size() && op.bodies.size() == 2; ++i) {
    const Variable* a = op.bodies[0]->yield.in(i);
    const Variable* b = op.bodies[1]->yield.in(i);
    if (op.outputs[i] == nullptr || a == nullptr || b == nullptr) continue;
    Facts& facts = op.outputs[i]->facts;
    if (a->dtype() != DType::kUnknown && a->dtype() == b->dtype()) facts.dtype = a->dtype();
    if (a->rank() < 0 || a->rank() != b->rank()) continue;
    Shape& shape = facts.shape.emplace();
    for (int axis = 0; axis < a->rank(); ++axis) {
      shape.push_back(a->dim(axis) == b->dim(axis) ? a->dim(axis) : symbols_.NewExtent());
    }
  }
}

}  // namespace clusterjit::rewrite
