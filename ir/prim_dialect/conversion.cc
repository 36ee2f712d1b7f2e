#include "ir/prim_dialect/conversion.h"

#include <string>
#include <utility>
#include <vector>

#include "absl/log/check.h"
#include "ir/graph_dialect/attributes.h"
#include "ir/graph_dialect/dialect.h"

namespace clusterjit::prim_dialect {
namespace {

DimsAttr ToDims(mlir::MLIRContext* context, const Shape& dims) {
  return DimsAttr::get(context, TypeKey{{.shape = dims}});
}

// Fields that have their default are left out.
mlir::NamedAttrList AttributesOf(const prim::Instruction& instruction, mlir::Builder& builder) {
  mlir::NamedAttrList attributes;
  for (const auto& [name, field] : kListFields) {
    const std::vector<int64_t>& list = instruction.*field;
    if (!list.empty()) attributes.set(name, builder.getDenseI64ArrayAttr(list));
  }
  if (instruction.number != 0) {
    attributes.set("number", builder.getI64IntegerAttr(instruction.number));
  }
  if (instruction.origin >= 0) {
    attributes.set("origin", builder.getI64IntegerAttr(instruction.origin));
  }
  if (TraitsOf(instruction.op).has_reducer) {
    attributes.set("reducer", builder.getStringAttr(prim::ReducerName(instruction.reducer)));
  }
  if (!instruction.dims.empty()) {
    attributes.set("dims", ToDims(builder.getContext(), instruction.dims));
  }
  if (instruction.literal.present()) {
    attributes.set("literal", graph::ToElements(builder.getContext(), instruction.literal));
  }
  return attributes;
}

// Tells the program's expressions which of their symbols are extents, and so not negative.
void RestoreSigns(prim::Program& program) {
  const auto restore = [&](Dim& dim) {
    dim = dim.Substitute([&](int id) { return Dim::Symbol(id, !program.symbols[id].is_element); });
  };
  for (Guard& guard : program.guards) restore(guard.expression);
  for (prim::Parameter& parameter : program.parameters) {
    llvm::for_each(parameter.type.shape, restore);
  }
  for (prim::Instruction& instruction : program.instructions) {
    llvm::for_each(instruction.type.shape, restore);
    llvm::for_each(instruction.dims, restore);
  }
}

}  // namespace

ProgramOp ToDialect(const prim::Program& program, llvm::StringRef name, mlir::OpBuilder& builder) {
  mlir::MLIRContext* context = builder.getContext();
  context->loadDialect<PrimDialect, graph::GraphDialect>();  // The second has the type of strings.
  const mlir::Location nowhere = builder.getUnknownLoc();
  auto result = builder.create<ProgramOp>(nowhere, name, mlir::DenseI64ArrayAttr());
  const mlir::OpBuilder::InsertionGuard guard(builder);
  mlir::Block* block = builder.createBlock(&result.getBody());

  std::vector<int64_t> weights;
  for (const prim::Parameter& parameter : program.parameters) {
    if (parameter.is_weight) weights.push_back(block->getNumArguments());
    block->addArgument(ArrayType::get(context, TypeKey{parameter.type}), nowhere);
  }
  if (!weights.empty()) result.setWeights(weights);
  for (const prim::SymbolSource& symbol : program.symbols) {
    builder.create<SymbolOp>(nowhere, block->getArgument(symbol.parameter), symbol.is_element,
                             symbol.position, symbol.example);
  }
  for (const Guard& condition : program.guards) {
    builder.create<GuardOp>(nowhere, ToDims(context, {condition.expression}),
                            kRelationNames[static_cast<int>(condition.relation)]);
  }

  std::vector<mlir::Value> values;
  const auto values_of = [&](const std::vector<prim::Id>& ids) {
    return llvm::map_to_vector(ids, [&](prim::Id id) { return values[id]; });
  };
  for (const prim::Instruction& instruction : program.instructions) {
    if (instruction.op == prim::Op::kParameter) {
      values.push_back(block->getArgument(instruction.number));
      continue;
    }
    mlir::OperationState state(nowhere, "prim." + std::string(prim::OpName(instruction.op)));
    state.addOperands(values_of(instruction.operands));
    state.addTypes(ArrayType::get(context, TypeKey{instruction.type}));
    state.attributes = AttributesOf(instruction, builder);
    values.push_back(builder.create(state)->getResult(0));
  }
  builder.create<ReturnOp>(nowhere, values_of(program.results));
  return result;
}

prim::Program FromDialect(ProgramOp program) {
  prim::Program result;
  llvm::DenseMap<mlir::Value, prim::Id> ids;
  const auto append = [&](mlir::Value value, prim::Instruction instruction) {
    ids[value] = static_cast<prim::Id>(result.instructions.size());
    result.instructions.push_back(std::move(instruction));
  };
  mlir::Block& block = program.getBody().front();
  for (const mlir::BlockArgument argument : block.getArguments()) {
    const prim::Type type = mlir::cast<ArrayType>(argument.getType()).getKey().type;
    result.parameters.push_back({type});
    append(argument, {.op = prim::Op::kParameter, .type = type, .number = argument.getArgNumber()});
  }
  for (int64_t weight : program.getWeights().value_or(llvm::ArrayRef<int64_t>())) {
    result.parameters[weight].is_weight = true;
  }

  for (mlir::Operation& op : block) {
    std::vector<prim::Id> operands;
    for (const mlir::Value operand : op.getOperands()) operands.push_back(ids.at(operand));
    if (auto symbol = mlir::dyn_cast<SymbolOp>(op)) {
      result.symbols.push_back({operands[0], static_cast<int32_t>(symbol.getPosition()),
                                symbol.getIsElement(), static_cast<int64_t>(symbol.getExample())});
    } else if (auto guard = mlir::dyn_cast<GuardOp>(op)) {
      const auto relation = llvm::find(kRelationNames, guard.getRelation()) - kRelationNames;
      result.guards.push_back(
          {guard.getExpression().getKey().type.shape[0], static_cast<Guard::Relation>(relation)});
    } else if (mlir::isa<ReturnOp>(op)) {
      result.results = std::move(operands);
    } else {
      std::optional<prim::Instruction> instruction = InstructionOf(&op);
      CHECK(instruction.has_value());
      instruction->operands = std::move(operands);
      append(op.getResult(0), *std::move(instruction));
    }
  }
  RestoreSigns(result);
  return result;
}

}  // namespace clusterjit::prim_dialect
