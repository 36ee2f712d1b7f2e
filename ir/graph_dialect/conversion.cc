#include "ir/graph_dialect/conversion.h"

#include <algorithm>
#include <map>
#include <string>
#include <utility>

#include "ir/graph_dialect/attributes.h"
#include "ir/graph_utilities/open_graph.h"
#include "ir/graph_utilities/value_types.h"

namespace clusterjit::graph {
namespace {

constexpr int64_t kNoDefault = -1;

std::vector<Tensor>& WeightsOf(mlir::MLIRContext* context) {
  return context->getLoadedDialect<GraphDialect>()->weights;
}

int64_t AddWeight(mlir::MLIRContext* context, const Tensor& elements) {
  std::vector<Tensor>& weights = WeightsOf(context);
  weights.push_back(elements);
  return std::ssize(weights) - 1;
}

Tensor WeightAt(mlir::MLIRContext* context, uint64_t number) {
  const std::vector<Tensor>& weights = WeightsOf(context);
  return number < weights.size() ? weights[number] : Tensor();
}

// Builds the block of one graph.
class BlockBuilder {
 public:
  BlockBuilder(const Graph& graph, mlir::Region& region)
      : graph_(graph), builder_(region.getContext()), values_(graph.values.size()) {
    builder_.createBlock(&region);
  }

  // `captures` stand for the graph's last inputs.
  void Build(mlir::ValueRange captures) {
    const size_t declared = graph_.inputs.size() - captures.size();
    for (const auto [i, id] : llvm::enumerate(graph_.inputs)) {
      const auto name = mlir::NameLoc::get(builder_.getStringAttr(graph_.values[id].name));
      values_[id] = i < declared ? builder_.getBlock()->addArgument(TypeFor(id), name)
                                 : captures[i - declared];
    }
    for (const Node& node : graph_.nodes) AddNode(node);
    builder_.create<YieldOp>(builder_.getUnknownLoc(), ValuesFor(graph_.outputs));
  }

  mlir::ArrayAttr NamesFor(const std::vector<ValueId>& ids) {
    llvm::SmallVector<llvm::StringRef> names;
    for (const ValueId id : ids) {
      names.push_back(id == kNoValue ? llvm::StringRef() : graph_.values[id].name);
    }
    return builder_.getStrArrayAttr(names);
  }

 private:
  mlir::Type TypeFor(ValueId id) {
    if (id == kNoValue) return builder_.getNoneType();
    return ToType(builder_.getContext(), graph_.values[id].type);
  }

  // Creates constants at their first use.
  llvm::SmallVector<mlir::Value> ValuesFor(const std::vector<ValueId>& ids) {
    llvm::SmallVector<mlir::Value> values;
    for (const ValueId id : ids) {
      mlir::Value& value = id == kNoValue ? none_ : values_[id];
      if (!value && id == kNoValue) {
        value = builder_.create<NoneOp>(builder_.getUnknownLoc(), builder_.getNoneType());
      } else if (!value) {
        value = CreateConstant(builder_, graph_.values[id].name, graph_.values[id].constant);
      }
      values.push_back(value);
    }
    return values;
  }

  void AddNode(const Node& node) {
    const llvm::SmallVector<mlir::Value> inputs = ValuesFor(node.inputs);
    const llvm::SmallVector<mlir::Value> captures = ValuesFor(node.captures);
    llvm::SmallVector<mlir::Type> types;
    for (const ValueId id : node.outputs) types.push_back(TypeFor(id));
    auto op = builder_.create<NodeOp>(builder_.getUnknownLoc(), types, inputs,
                                      llvm::ArrayRef<mlir::NamedAttribute>(), node.bodies.size());
    op.setOpType(node.op);
    if (!node.domain.empty()) op.setDomainAttr(builder_.getStringAttr(node.domain));
    op.setOpset(node.opset);
    op.setNodeName(node.name);
    op.setOutputNamesAttr(NamesFor(node.outputs));
    mlir::NamedAttrList settings;
    for (const auto& [name, attribute] : node.attributes) {
      settings.append(name, ToAttribute(builder_.getContext(), attribute));
    }
    if (!settings.empty()) op.setSettingsAttr(settings.getDictionary(builder_.getContext()));
    llvm::SmallVector<llvm::StringRef> body_names;
    for (auto [body, region] : llvm::zip_equal(node.bodies, op.getBodies())) {
      body_names.push_back(body.attribute);
      BlockBuilder(*body.graph, region).Build(captures);
    }
    if (!body_names.empty()) op.setBodyNamesAttr(builder_.getStrArrayAttr(body_names));
    for (const auto [id, result] : llvm::zip_equal(node.outputs, op.getOutputs())) {
      if (id != kNoValue) values_[id] = result;
    }
  }

  const Graph& graph_;
  mlir::OpBuilder builder_;
  std::vector<mlir::Value> values_;
  mlir::Value none_;
};

Node NodeWithoutValues(NodeOp op) {
  Node node{.op = op.getOpType().str(),
            .domain = op.getDomain().str(),
            .opset = static_cast<int>(op.getOpset()),
            .name = op.getNodeName().str()};
  if (!op.getSettingsAttr()) return node;
  for (const mlir::NamedAttribute setting : op.getSettingsAttr()) {
    if (std::optional<Attribute> value = FromAttribute(setting.getValue())) {
      node.attributes.emplace(setting.getName().str(), *std::move(value));
    }
  }
  return node;
}

class Exporter {
 public:
  void AddBlock(mlir::Block& block, OpenGraph& target) {
    for (mlir::Value argument : block.getArguments()) {
      target.graph.inputs.push_back(Define(argument, target));
    }
    for (mlir::Operation& op : block.without_terminator()) {
      if (mlir::isa<NodeOp, ClusterOp>(op)) {
        target.graph.nodes.push_back(ToNode(op, target));
      } else {
        Define(op.getResult(0), target);
      }
    }
    for (mlir::Value output : block.getTerminator()->getOperands()) {
      target.graph.outputs.push_back(Find(output, target));
    }
  }

  ValueId Define(mlir::Value value, OpenGraph& target) {
    if (IsOmitted(value)) return kNoValue;
    const ValueId id = IsConstant(value)
                           ? target.AddConstant(NameOf(value).str(), ElementsOf(value))
                           : target.Add({NameOf(value).str(), TypeOf(value)});
    // A weight that was read from text has a type, but no elements.
    if (!target.graph.values[id].constant.present()) target.graph.values[id].type = TypeOf(value);
    places_[value] = {&target, id};
    return id;
  }

  void AddBodies(NodeOp op, OpenGraph& target, Node& node) {
    std::map<std::string, OpenGraph> bodies;
    for (auto [i, region] : llvm::enumerate(op.getBodies())) {
      const auto name = mlir::cast<mlir::StringAttr>(op.getBodyNamesAttr()[i]);
      AddBlock(region.front(), bodies[name.str()] = {&target});
    }
    CloseBodies(bodies, node);
  }

 private:
  ValueId Find(mlir::Value value, OpenGraph& target) {
    if (IsOmitted(value)) return kNoValue;
    const auto [owner, id] = places_.at(value);
    return target.Take(*owner, id);
  }

  Node ToNode(mlir::Operation& op, OpenGraph& target) {
    Node node;
    if (auto cluster = mlir::dyn_cast<ClusterOp>(op)) {
      node = {kClusterOp, kClusterDomain, /*opset=*/1, cluster.getClusterName().str()};
      std::map<std::string, OpenGraph> bodies;
      OpenGraph& body = bodies["body"];
      body.graph.name = node.name;
      AddBlock(cluster.getBody().front(), body);
      CloseBodies(bodies, node);
    } else {
      node = NodeWithoutValues(mlir::cast<NodeOp>(op));
      AddBodies(mlir::cast<NodeOp>(op), target, node);
    }
    for (mlir::Value input : op.getOperands()) node.inputs.push_back(Find(input, target));
    for (mlir::Value output : op.getResults()) node.outputs.push_back(Define(output, target));
    return node;
  }

  llvm::DenseMap<mlir::Value, std::pair<OpenGraph*, ValueId>> places_;
};

}  // namespace

mlir::Value CreateConstant(mlir::OpBuilder& builder, llvm::StringRef name, const Tensor& elements) {
  mlir::MLIRContext* context = builder.getContext();
  const mlir::Type type = ToType(context, ValueTypeOf(elements));
  if (elements.size() > kMaxLiteralElements) {
    return builder.create<WeightOp>(builder.getUnknownLoc(), type, name,
                                    AddWeight(context, elements));
  }
  return builder.create<LiteralOp>(builder.getUnknownLoc(), type, name,
                                   ToElements(context, elements));
}

Tensor ElementsOf(mlir::Value value) {
  if (auto literal = value.getDefiningOp<LiteralOp>()) return FromElements(literal.getElements());
  auto weight = value.getDefiningOp<WeightOp>();
  return weight ? WeightAt(value.getContext(), weight.getNumber()) : Tensor();
}

mlir::OwningOpRef<ModelOp> ToDialect(const Graph& graph, mlir::MLIRContext& context) {
  context.loadDialect<GraphDialect>();
  mlir::OpBuilder builder(&context);
  auto model =
      builder.create<ModelOp>(builder.getUnknownLoc(), mlir::TypeRange(), mlir::ValueRange());
  BlockBuilder block(graph, model.getBody());
  model.setGraphName(graph.name);
  model.setInputNamesAttr(block.NamesFor(graph.inputs));
  model.setOutputNamesAttr(block.NamesFor(graph.outputs));
  std::vector<int64_t> defaults;
  for (const ValueId id : graph.inputs) {
    const Tensor& fallback = graph.values[id].constant;
    defaults.push_back(fallback.present() ? AddWeight(&context, fallback) : kNoDefault);
  }
  if (std::ranges::count(defaults, kNoDefault) < std::ssize(defaults)) {
    model.setDefaultsAttr(builder.getDenseI64ArrayAttr(defaults));
  }
  block.Build({});
  return model;
}

Graph FromDialect(ModelOp model) {
  OpenGraph top;
  Graph& graph = top.graph;
  graph.name = model.getGraphName();
  Exporter().AddBlock(model.getBody().front(), top);
  for (const auto [i, number] :
       llvm::enumerate(model.getDefaults().value_or(llvm::ArrayRef<int64_t>()))) {
    graph.values[graph.inputs[i]].constant = WeightAt(model.getContext(), number);
  }
  // Passes let outputs of different names share a value only if it is a constant.
  for (const auto [id, name] :
       llvm::zip_equal(graph.outputs, model.getOutputNames().getAsValueRange<mlir::StringAttr>())) {
    if (graph.values[id].name == name) continue;
    if (top.constants.contains(id)) id = top.Add(graph.values[id]);
    graph.values[id].name = name;
  }
  return std::move(graph);
}

Node DetachedNode(NodeOp op) {
  Node node = NodeWithoutValues(op);
  for (mlir::Value input : op.getInputs()) node.inputs.push_back(IsOmitted(input) ? kNoValue : 0);
  for (mlir::Value output : op.getOutputs())
    node.outputs.push_back(IsOmitted(output) ? kNoValue : 0);
  if (op.getBodies().empty()) return node;
  Exporter exporter;
  OpenGraph surroundings;
  ForEachUse(op, [&](mlir::OpOperand& use) { exporter.Define(use.get(), surroundings); });
  exporter.AddBodies(op, surroundings, node);
  return node;
}

}  // namespace clusterjit::graph
