#include "passes/rewrite/node_writer.h"

#include <map>

#include "absl/strings/str_cat.h"
#include "frontend/schemas.h"
#include "ir/builder.h"
#include "ir/status.h"
#include "passes/rewrite/operands.h"

namespace clusterjit::rewrite {

Tensor ScalarTensor(DType dtype, double value) {
  ShapeEnv env;
  Builder builder(env);
  return builder.PeekConstant(builder.Scalar(dtype, value))
      .value_or(Tensor::Of<double>({}, {value}));
}

Ref NodeWriter::Fail(std::string_view reason, Ref placeholder) {
  status_.Update(absl::UnimplementedError(reason));
  return placeholder;
}

Ref NodeWriter::NewValue(std::string name, DType dtype) {
  const ValueType type{.kind = ValueType::Kind::kTensor, .dtype = dtype};
  return {current_, current_->Add({std::move(name), type}), dtype};
}

Node NodeWriter::NewNode(std::string op, const std::vector<Ref>& inputs) {
  Node node{.op = op, .opset = opset_, .name = absl::StrCat(op, "_", nodes_++)};
  for (const Ref& input : inputs) node.inputs.push_back(IdOf(input));
  return node;
}

Ref NodeWriter::Input(DType dtype) {
  const Ref input = NewValue("input", dtype);
  current_->graph.inputs.push_back(input.id);
  return input;
}

Ref NodeWriter::Constant(Tensor elements) {
  const DType dtype = elements.dtype();
  return {&top_, top_.AddConstant("constant", std::move(elements)), dtype};
}

Ref NodeWriter::Vector(const Ints& values) {
  return Constant(Tensor::Of<int64_t>({std::ssize(values)}, values));
}

Ref NodeWriter::Add(std::string op, const std::vector<Ref>& inputs, Attributes attributes) {
  Node node = NewNode(std::move(op), inputs);
  node.attributes = std::move(attributes);
  node.outputs = {0};
  std::vector<ValueType> types;
  for (const Ref& input : inputs) {
    types.push_back({.kind = ValueType::Kind::kTensor, .dtype = input.dtype});
  }
  const OpDefinition* definition = table_.Find(node);
  const std::vector<ValueType> results = TypesFromSchema(node, definition, types);
  if (const absl::Status valid = CheckStandardNode(node, definition, types, results); !valid.ok()) {
    status_.Update(WithContext(absl::StrCat("it needs ", node.op, " of a newer opset"), valid));
  }
  const Ref output = NewValue(node.name + "_output", results[0].dtype);
  node.outputs = {output.id};
  current_->graph.nodes.push_back(std::move(node));
  return output;
}

Ref NodeWriter::AddWithAxes(std::string op, Ref x, const Ints& axes, int input_since,
                            Attributes attributes) {
  if (opset_ >= input_since) return Add(std::move(op), {x, Vector(axes)}, std::move(attributes));
  attributes["axes"] = axes;
  return Add(std::move(op), {x}, std::move(attributes));
}

Ref NodeWriter::Cast(Ref x, DType dtype) {
  return x.dtype == dtype ? x : Add("Cast", {x}, {{"to", static_cast<int64_t>(dtype)}});
}

Ref NodeWriter::Reshape(Ref x, Ref target) {
  if (opset_ >= kFirstOpsetWithAllowZero) {
    return Add("Reshape", {x, target}, {{"allowzero", int64_t{1}}});
  }
  // This gives the input an extent of 0 wherever the target has one, for it to copy.
  const Ref ones_and_zeros = Cast(Cast(target, DType::kBool), DType::kI64);
  const Ref padded = Add("Expand", {Add("Reshape", {x, Vector({-1})}), ones_and_zeros});
  return Add("Reshape", {padded, target});
}

std::vector<Ref> NodeWriter::Loop(
    Ref trips, const std::vector<Ref>& initial,
    absl::FunctionRef<std::vector<Ref>(Ref, const std::vector<Ref>&)> body) {
  std::map<std::string, OpenGraph> bodies;
  OpenGraph& inner = bodies["body"] = {current_};
  OpenGraph* const outer = std::exchange(current_, &inner);
  const Ref iteration = Input(DType::kI64), goes_on = Input(DType::kBool);
  for (const Ref& scalar : {iteration, goes_on}) inner.graph.values[scalar.id].type.shape.emplace();
  std::vector<Ref> states;
  for (const Ref& value : initial) states.push_back(Input(value.dtype));
  std::vector<Ref> results = body(iteration, states);
  inner.graph.outputs.push_back(goes_on.id);
  for (const Ref& result : results) inner.graph.outputs.push_back(IdOf(result));
  current_ = outer;

  std::vector<Ref> inputs = {trips, Scalar(DType::kBool, 1)};
  inputs.insert(inputs.end(), initial.begin(), initial.end());
  Node node = NewNode("Loop", inputs);
  CloseBodies(bodies, node);
  for (Ref& result : results) {
    result = NewValue(node.name + "_output", result.dtype);
    node.outputs.push_back(result.id);
  }
  current_->graph.nodes.push_back(std::move(node));
  return results;
}

Ref NodeWriter::OutsideLoop(absl::FunctionRef<Ref()> write) {
  OpenGraph* const inner = std::exchange(current_, &top_);
  const Ref result = write();
  current_ = inner;
  return result;
}

absl::StatusOr<Graph> NodeWriter::Finish(const std::vector<Ref>& outputs) {
  if (!status_.ok()) return status_;
  for (const Ref& output : outputs) top_.graph.outputs.push_back(IdOf(output));
  return std::move(top_.graph);
}

}  // namespace clusterjit::rewrite
