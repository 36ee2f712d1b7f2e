#include "ir/prim_dialect/dialect.h"

#include <string>

#include "ir/graph_dialect/attributes.h"
#include "llvm/ADT/TypeSwitch.h"
#include "mlir/IR/DialectImplementation.h"

namespace clusterjit::prim_dialect {
using mlir::Attribute;  // Generated code means this one, and not a node's.
}  // namespace clusterjit::prim_dialect

// clang-format off
#include "ir/prim_dialect/dialect.cc.inc"
#define GET_ATTRDEF_CLASSES
#include "ir/prim_dialect/attributes.cc.inc"
#define GET_TYPEDEF_CLASSES
#include "ir/prim_dialect/types.cc.inc"
#define GET_OP_CLASSES
#include "ir/prim_dialect/ops.cc.inc"
// clang-format on

namespace clusterjit::prim_dialect {
namespace {

using prim::Op;

// Every primitive but kParameter, which is a block's argument.
std::vector<Op> Primitives() {
  std::vector<Op> ops = prim::AllOps();
  std::erase(ops, Op::kParameter);
  return ops;
}

mlir::ParseResult ParseDim(mlir::AsmParser& parser, Dim& dim);

mlir::ParseResult ParseFactor(mlir::AsmParser& parser, Dim& factor) {
  llvm::StringRef word;
  if (parser.parseOptionalKeyword(&word)) {
    uint64_t number = 0;
    if (parser.parseInteger(number)) return mlir::failure();
    factor = static_cast<int64_t>(number);
    return mlir::success();
  }
  if (uint16_t id = 0; word.starts_with("s") && !word.drop_front().getAsInteger(10, id)) {
    factor = Dim::Symbol(id, /*nonnegative=*/false);
    return mlir::success();
  }
  if (word != "floordiv" && word != "min" && word != "max") {
    return parser.emitError(parser.getCurrentLocation(), "unknown symbol or function ") << word;
  }
  Dim a, b;
  if (parser.parseLParen() || ParseDim(parser, a) || parser.parseComma() || ParseDim(parser, b) ||
      parser.parseRParen()) {
    return mlir::failure();
  }
  factor = word == "floordiv" ? FloorDiv(a, b) : word == "min" ? Min(a, b) : Max(a, b);
  return mlir::success();
}

// Reads what Dim::ToString writes.
mlir::ParseResult ParseDim(mlir::AsmParser& parser, Dim& dim) {
  bool negative = mlir::succeeded(parser.parseOptionalMinus());
  do {
    Dim term = negative ? -1 : 1;
    do {
      Dim factor;
      if (ParseFactor(parser, factor)) return mlir::failure();
      term *= factor;
    } while (!parser.parseOptionalStar());
    dim += term;
    negative = mlir::succeeded(parser.parseOptionalMinus());
  } while (negative || !parser.parseOptionalPlus());
  return mlir::success();
}

mlir::ParseResult ParseDims(mlir::AsmParser& parser, Shape& dims) {
  return parser.parseCommaSeparatedList(mlir::AsmParser::Delimiter::Square,
                                        [&] { return ParseDim(parser, dims.emplace_back()); });
}

mlir::ParseResult ParsePrimitive(mlir::OpAsmParser& parser, mlir::OperationState& state) {
  llvm::SmallVector<mlir::OpAsmParser::UnresolvedOperand> operands;
  llvm::SmallVector<mlir::Type> types;
  ArrayType result;
  if (parser.parseOperandList(operands) || parser.parseOptionalAttrDict(state.attributes) ||
      parser.parseColon()) {
    return mlir::failure();
  }
  const auto parse_type = [&] {
    ArrayType type;
    const mlir::ParseResult parsed = parser.parseCustomTypeWithFallback(type);
    types.push_back(type);
    return parsed;
  };
  if (!operands.empty() && (parser.parseCommaSeparatedList(parse_type) || parser.parseArrow())) {
    return mlir::failure();
  }
  if (parser.parseCustomTypeWithFallback(result)) return mlir::failure();
  state.addTypes(result);
  return parser.resolveOperands(operands, types, parser.getNameLoc(), state.operands);
}

void PrintPrimitive(mlir::Operation* op, mlir::OpAsmPrinter& printer, llvm::StringRef) {
  const auto print_type = [&](mlir::Type type) { mlir::cast<ArrayType>(type).print(printer); };
  printer << op->getName();
  if (op->getNumOperands() > 0) printer << " " << op->getOperands();
  printer.printOptionalAttrDict(op->getAttrs());
  printer << " : ";
  llvm::interleaveComma(op->getOperandTypes(), printer, print_type);
  if (op->getNumOperands() > 0) printer << " -> ";
  print_type(op->getResultTypes()[0]);
}

// False if no field has that name and takes such a value.
bool SetField(prim::Instruction& instruction, llvm::StringRef name, mlir::Attribute value) {
  for (const auto& [field_name, field] : kListFields) {
    const auto list = mlir::dyn_cast<mlir::DenseI64ArrayAttr>(value);
    if (!list || name != field_name) continue;
    instruction.*field = list.asArrayRef().vec();
    return true;
  }
  if (const auto number = mlir::dyn_cast<mlir::IntegerAttr>(value)) {
    if (!number.getType().isSignlessInteger(64)) return false;
    if (name == "number") instruction.number = number.getInt();
    if (name == "origin") instruction.origin = static_cast<int32_t>(number.getInt());
    return name == "number" || name == "origin";
  }
  if (const auto dims = mlir::dyn_cast<DimsAttr>(value)) {
    instruction.dims = dims.getKey().type.shape;
    return name == "dims";
  }
  if (const auto text = mlir::dyn_cast<mlir::StringAttr>(value)) {
    const std::optional<prim::Reducer> reducer = prim::ReducerFromName(text.str());
    if (reducer) instruction.reducer = *reducer;
    return reducer && name == "reducer";
  }
  instruction.literal = graph::FromElements(value);
  return name == "literal" && instruction.literal.present();
}

}  // namespace

std::optional<prim::Instruction> InstructionOf(mlir::Operation* op) {
  const auto refuse = [&](const llvm::Twine& message) {
    op->emitOpError(message);
    return std::nullopt;
  };
  prim::Instruction instruction;
  for (Op primitive : Primitives()) {
    if (op->getName().getStringRef() == "prim." + std::string(prim::OpName(primitive))) {
      instruction.op = primitive;
    }
  }
  if (instruction.op == Op::kParameter) return refuse("is not a primitive");
  if (op->getNumResults() != 1 || !mlir::isa<ArrayType>(op->getResultTypes()[0]) ||
      !llvm::all_of(op->getOperandTypes(), llvm::IsaPred<ArrayType>)) {
    return refuse("must take tensors and give one");
  }
  if (!TakesOperands(instruction.op, static_cast<int>(op->getNumOperands()))) {
    return refuse("has the wrong number of operands");
  }
  instruction.type = mlir::cast<ArrayType>(op->getResultTypes()[0]).getKey().type;
  for (const mlir::NamedAttribute& attribute : op->getAttrs()) {
    if (!SetField(instruction, attribute.getName(), attribute.getValue())) {
      return refuse("has an unknown or malformed attribute '" + attribute.getName().strref() + "'");
    }
  }
  const Tensor& literal = instruction.literal;
  if (instruction.op == Op::kConstant &&
      instruction.type != prim::Type{literal.dtype(), ToShape(literal.shape())}) {
    return refuse("needs a literal of its own type");
  }
  return instruction;
}

void PrimDialect::initialize() {
  // NOLINTBEGIN(clang-analyzer-core.StackAddressEscape)
  addAttributes<DimsAttr>();
  addTypes<ArrayType>();
  // NOLINTEND(clang-analyzer-core.StackAddressEscape)
  addOperations<ProgramOp, SymbolOp, GuardOp, ReturnOp>();
  for (Op primitive : Primitives()) {
    registerDynamicOp(mlir::DynamicOpDefinition::get(
        prim::OpName(primitive), this,
        [](mlir::Operation* op) { return mlir::success(InstructionOf(op).has_value()); },
        [](mlir::Operation*) { return mlir::success(); }, ParsePrimitive, PrintPrimitive));
  }
}

mlir::Type ArrayType::parse(mlir::AsmParser& parser) {
  TypeKey key;
  llvm::StringRef name;
  if (parser.parseLess() || parser.parseKeyword(&name) || ParseDims(parser, key.type.shape) ||
      parser.parseGreater()) {
    return {};
  }
  key.type.dtype = DTypeFromName(name).value_or(DType::kUnknown);
  if (name.str() == DTypeName(key.type.dtype)) return get(parser.getContext(), key);
  parser.emitError(parser.getNameLoc(), "unknown element type ") << name;
  return {};
}

void ArrayType::print(mlir::AsmPrinter& printer) const {
  printer << "<" << getKey().type.ToString() << ">";
}

mlir::Attribute DimsAttr::parse(mlir::AsmParser& parser, mlir::Type) {
  TypeKey key;
  if (parser.parseLess() || ParseDims(parser, key.type.shape) || parser.parseGreater()) return {};
  return get(parser.getContext(), key);
}

void DimsAttr::print(mlir::AsmPrinter& printer) const {
  printer << "<" << ToString(getKey().type.shape) << ">";
}

mlir::LogicalResult SymbolOp::verify() {
  const prim::Type type = getSource().getType().getKey().type;
  const Dim positions = getIsElement() ? Product(type.shape) : type.rank();
  if (!mlir::isa<mlir::BlockArgument>(getSource())) return emitOpError("must read a parameter");
  if (ProvablyAtMost(positions, getPosition())) return emitOpError("reads beyond its parameter");
  return mlir::success();
}

mlir::LogicalResult GuardOp::verify() {
  if (getExpression().getKey().type.rank() != 1) return emitOpError("takes one expression");
  if (!llvm::is_contained(kRelationNames, getRelation()))
    return emitOpError("has no such relation");
  return mlir::success();
}

mlir::LogicalResult ProgramOp::verifyRegions() {
  mlir::Block& block = getBody().front();
  if (block.empty() || !mlir::isa<ReturnOp>(block.back())) return emitOpError("must return");
  if (!llvm::all_of(block.getArgumentTypes(), llvm::IsaPred<ArrayType>)) {
    return emitOpError("must take tensors");
  }
  for (int64_t weight : getWeights().value_or(llvm::ArrayRef<int64_t>())) {
    if (weight < 0 || weight >= block.getNumArguments()) return emitOpError("has no such weight");
  }
  const auto symbols = llvm::range_size(block.getOps<SymbolOp>());
  bool bound = true;
  mlir::AttrTypeWalker walker;
  const auto check = [&](const TypeKey& key) {
    for (const Dim& dim : key.type.shape) {
      for (int id : dim.Symbols()) bound = bound && id < symbols;
    }
  };
  walker.addWalk([&](ArrayType type) { check(type.getKey()); });
  walker.addWalk([&](DimsAttr dims) { check(dims.getKey()); });
  for (mlir::Type type : block.getArgumentTypes()) walker.walk(type);
  for (mlir::Operation& op : block) {
    if (op.getDialect() != (*this)->getDialect() || op.getNumRegions() > 0) {
      return op.emitOpError("cannot be in a program");
    }
    walker.walk(op.getAttrDictionary());
    for (mlir::Type type : op.getResultTypes()) walker.walk(type);
  }
  return bound ? mlir::success() : emitOpError("uses a symbol that it does not bind");
}

}  // namespace clusterjit::prim_dialect
