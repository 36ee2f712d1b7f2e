#include <algorithm>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "frontend/lower.h"
#include "frontend/schemas.h"
#include "ir/graph_dialect/conversion.h"
#include "ir/graph_utilities/value_types.h"
#include "passes/dim_names.h"
#include "passes/passes.h"
#include "passes/queries.h"
#include "passes/shape_flow.h"
#include "passes/survey.h"

namespace clusterjit::passes {

#define GEN_PASS_DEF_INFERTYPES
#include "passes/passes.h.inc"

namespace {

// How far an inferred type can be relied on.
enum class Trust : uint8_t {
  kAdvice,  // It rests on a guess, or on a declaration that nothing enforces.
  kSound,
  kStatic,  // Sound, and no symbol had a part in it.
};

struct Inferred {
  Value value;  // Absent unless it is a tensor of known element type and rank.
  Trust trust = Trust::kAdvice;
};

class Inference {
 public:
  explicit Inference(ModelOp model, Survey* survey = nullptr, DimNames::Examples examples = {})
      : model_(model), survey_(survey), flow_(model), names_(env_, std::move(examples)) {}

  const DimNames& names() const { return names_; }

  absl::Status Run() {
    mlir::Block& block = model_.getBody().front();
    std::map<std::string, int> uses_of_name;
    for (mlir::Value input : block.getArguments()) {
      for (const DeclaredDim& dim : DimsOf(input)) ++uses_of_name[dim.name];
    }
    for (mlir::BlockArgument input : block.getArguments()) {
      // Runs check fixed extents, but not a scalar's rank, or that dimensions of one name are
      // equal.
      Trust trust = DimsOf(input).empty() ? Trust::kAdvice : Trust::kStatic;
      for (const DeclaredDim& dim : DimsOf(input)) {
        if (dim.extent >= 0) continue;
        const bool shared = !dim.name.empty() && uses_of_name[dim.name] > 1;
        trust = std::min(trust, shared ? Trust::kAdvice : Trust::kSound);
      }
      const Tensor fallback = DefaultToRead(input);
      Bind(input, fallback.present() ? builder_.Constant(fallback) : StandIn(graph::TypeOf(input)),
           names_.is_concrete() ? Trust::kStatic
           : fallback.present() ? Trust::kAdvice
                                : trust);
    }
    return InferBlock(block);
  }

 private:
  static llvm::ArrayRef<DeclaredDim> DimsOf(mlir::Value value) {
    const ValueType& type = graph::TypeOf(value);
    return type.shape ? llvm::ArrayRef(*type.shape) : llvm::ArrayRef<DeclaredDim>();
  }

  static Dim ElementsIn(const std::vector<Value>& values) {
    Dim elements;
    for (const Value value : values) elements += value ? Product(value.shape()) : 0;
    return elements;
  }

  // Absent but in a survey, since a run may override it.
  Tensor DefaultToRead(mlir::BlockArgument input) {
    const auto defaults = model_.getDefaults();
    if (survey_ == nullptr || !defaults || !flow_.DecidesShapes(input)) return {};
    const int64_t number = (*defaults)[input.getArgNumber()];
    if (number < 0) return {};
    const Tensor& fallback = mlir::cast<graph::GraphDialect>(model_->getDialect())->weights[number];
    if (fallback.size() > kMaxShapeElements) return {};
    return fallback.Aligned().value_or(Tensor());
  }

  absl::Status InferBlock(mlir::Block& block) {
    for (mlir::Operation& op : block.without_terminator()) {
      if (auto node = mlir::dyn_cast<NodeOp>(op)) {
        ABSL_RETURN_IF_ERROR(InferNode(node));
      } else if (mlir::isa<graph::LiteralOp, graph::WeightOp>(op)) {
        const mlir::Value constant = op.getResult(0);
        const bool may_read = mlir::isa<graph::LiteralOp>(op) || flow_.IsReadByLowering(constant);
        Tensor elements = may_read ? graph::ElementsOf(constant) : Tensor();
        known_[constant] = {elements.present() ? builder_.Constant(std::move(elements))
                                               : StandIn(graph::TypeOf(constant)),
                            Trust::kStatic};
      }
    }
    return absl::OkStatus();
  }

  absl::Status InferNode(NodeOp op) {
    for (mlir::Region& body : op.getBodies()) {
      for (mlir::Value argument : body.getArguments()) Assume(argument, graph::TypeOf(argument));
      ABSL_RETURN_IF_ERROR(InferBlock(body.front()));
    }
    std::vector<Value> inputs;
    Trust trust = Trust::kStatic;
    bool all_known = true;
    for (mlir::Value input : op.getInputs()) {
      const Inferred known = known_.lookup(input);
      inputs.push_back(known.value);
      if (graph::IsOmitted(input)) continue;
      all_known &= static_cast<bool>(known.value);
      trust = std::min(trust, known.trust);
    }
    const Node node = graph::DetachedNode(op);
    if (survey_ != nullptr && all_known && !IsLowered(op)) {
      survey_->nodes[op].elements = ElementsIn(inputs);
    }
    if (!all_known || !IsLowered(op)) return AssumeOutputs(op, node);

    const auto earlier_guards = std::ssize(env_.guards());
    builder_.TakeStatus().IgnoreError();
    const absl::StatusOr<LoweredNode> lowered =
        LowerNode(*DefinitionOf(op), node, builder_, std::move(inputs));
    builder_.TakeStatus().IgnoreError();
    if (trust == Trust::kSound && env_.guessed()) trust = Trust::kAdvice;
    if (!lowered.ok()) {
      // A body may be invalid for these shapes and never run with them.
      const bool always_fails = absl::IsInvalidArgument(lowered.status()) &&
                                trust != Trust::kAdvice && op->getParentOp() == model_;
      if (always_fails && survey_ == nullptr) return lowered.status();
      if (always_fails) survey_->nodes[op].error = lowered.status().message();
      if (survey_ != nullptr) {
        survey_->nodes[op].failed_under = {env_.guards().begin() + earlier_guards,
                                           env_.guards().end()};
      }
      return AssumeOutputs(op, node);
    }
    if (survey_ == nullptr) {
      op.setStaticInputs(trust == Trust::kStatic);
    } else {
      survey_->nodes[op] = {.lowered = true,
                            .flops = lowered->flops,
                            .remarks = lowered->remarks,
                            .elements = ElementsIn(lowered->outputs)};
    }
    for (const auto [output, value] : llvm::zip_equal(op.getOutputs(), lowered->outputs)) {
      if (!graph::IsOmitted(output)) Record(output, value, trust);
    }
    return absl::OkStatus();
  }

  // For a node that cannot be lowered here.
  absl::Status AssumeOutputs(NodeOp op, const Node& node) {
    const OpDefinition* definition = DefinitionOf(op);
    const std::vector<ValueType> inputs = graph::TypesOf(op.getInputs());
    std::vector<ValueType> types;
    if (definition != nullptr && definition->eager_types)
      types = definition->eager_types(node, inputs);
    types.resize(op.getNumResults());
    const std::vector<ValueType> by_schema = TypesFromSchema(node, definition, inputs);
    for (auto [output, type, fallback] : llvm::zip_equal(op.getOutputs(), types, by_schema)) {
      if (graph::IsOmitted(output)) continue;
      // Earlier inference wrote expressions, for which there are no examples.
      if (names_.is_concrete()) FillIn(type, fallback);
      // What follows from the inputs is surer than what the file says.
      if (type.dtype == DType::kUnknown) type.dtype = fallback.dtype;
      FillIn(type, graph::TypeOf(output));
      FillIn(type, fallback);
      Assume(output, type);
    }
    return absl::OkStatus();
  }

  void Assume(mlir::Value value, const ValueType& type) {
    value.setType(graph::ToType(value.getContext(), type));
    if (const Value stand_in = StandIn(type)) Record(value, stand_in, Trust::kAdvice);
  }

  Value StandIn(const ValueType& type) {
    if (type.kind != ValueType::Kind::kTensor || type.is_optional || !type.shape ||
        type.dtype == DType::kUnknown) {
      return {};
    }
    Shape shape;
    for (const DeclaredDim& dim : *type.shape) shape.push_back(names_.ToDim(dim));
    const Value parameter = builder_.Parameter({{type.dtype, std::move(shape)}});
    return builder_.TakeStatus().ok() ? parameter : Value();
  }

  // Writes the type of `lowered` on `value`.
  void Record(mlir::Value value, Value lowered, Trust trust) {
    std::vector<DeclaredDim> shape;
    bool abbreviated = false;
    for (const Dim& dim : lowered.shape()) {
      shape.push_back(names_.ToDeclared(dim));
      abbreviated |= !dim.is_constant() && names_.ToDim(shape.back()) != dim;
    }
    const ValueType type{
        .kind = ValueType::Kind::kTensor, .dtype = lowered.dtype(), .shape = std::move(shape)};
    value.setType(graph::ToType(value.getContext(), type));
    Bind(value, abbreviated ? StandIn(type) : lowered, abbreviated ? Trust::kAdvice : trust);
  }

  // Integers that come from data and go on to decide shapes become symbols, so that those shapes
  // keep their ranks and fixed extents.
  void Bind(mlir::Value value, Value lowered, Trust trust) {
    const int64_t size = FixedSize(graph::TypeOf(value)).value_or(INT64_MAX);
    if (names_.is_concrete() && lowered && flow_.DecidesShapes(value) &&
        size <= kMaxShapeElements && trust != Trust::kAdvice) {
      absl::StatusOr<Tensor> elements = builder_.AsTensor(lowered);
      builder_.TakeStatus().IgnoreError();
      if (elements.ok()) survey_->elements[value] = *std::move(elements);
    }
    if (lowered && flow_.DecidesShapes(value) && IsSigned(lowered.dtype()) &&
        size <= kMaxLiteralElements && !builder_.AsDims(lowered).ok()) {
      builder_.TakeStatus().IgnoreError();
      Shape elements(size);
      for (Dim& element : elements) element = names_.Fresh();
      lowered = Convert(Reshape(builder_.DimVector(elements), lowered.shape()), lowered.dtype());
      trust = Trust::kAdvice;
    }
    // Of other tensors only the type matters. With one value for each type, repeated layers build
    // the same instructions, and the builder stays small.
    if (lowered && IsFloat(lowered.dtype()) && lowered.rank() > 0 && !flow_.DecidesShapes(value)) {
      Value& shared = by_type_[value.getType()];
      if (!shared) shared = builder_.Parameter({lowered.type()});
      if (shared.type() == lowered.type()) lowered = shared;
    }
    known_[value] = {lowered, trust};
  }

  ModelOp model_;
  Survey* survey_;  // Null in the pass.
  const ShapeFlow flow_;
  ShapeEnv env_;
  Builder builder_{env_};
  DimNames names_;
  llvm::DenseMap<mlir::Value, Inferred> known_;
  llvm::DenseMap<mlir::Type, Value> by_type_;
};

struct InferTypes : impl::InferTypesBase<InferTypes> {
  void runOnOperation() override {
    if (const absl::Status status = Inference(getOperation()).Run(); !status.ok()) {
      mlir::emitError(getOperation().getLoc()) << std::string(status.message());
      signalPassFailure();
    }
  }
};

}  // namespace

Survey TakeSurvey(ModelOp model, DimNames::Examples examples) {
  Survey survey;
  Inference inference(model, &survey, std::move(examples));
  inference.Run().IgnoreError();  // The survey has the errors.
  survey.symbols = inference.names().symbol_names();
  survey.given_extents = inference.names().GivenExtents();
  return survey;
}

}  // namespace clusterjit::passes
