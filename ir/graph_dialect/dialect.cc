#include "ir/graph_dialect/dialect.h"

#include <algorithm>
#include <string>

#include "llvm/ADT/TypeSwitch.h"
#include "mlir/IR/DialectImplementation.h"

// clang-format off
#include "ir/graph_dialect/dialect.cc.inc"
#define GET_TYPEDEF_CLASSES
#include "ir/graph_dialect/types.cc.inc"
#define GET_OP_CLASSES
#include "ir/graph_dialect/ops.cc.inc"
// clang-format on

namespace clusterjit::graph {
namespace {

using Kind = ValueType::Kind;

// A tensor has no keyword.
constexpr std::pair<Kind, llvm::StringLiteral> kKindKeywords[] = {
    {Kind::kUnknown, "any"}, {Kind::kSequence, "sequence"}, {Kind::kMap, "map"}};

mlir::ParseResult ParseDType(mlir::AsmParser& parser, DType& dtype) {
  llvm::StringRef name;
  if (parser.parseKeyword(&name)) return mlir::failure();
  dtype = DTypeFromName(name).value_or(DType::kUnknown);
  if (dtype != DType::kUnknown || name == "unknown") return mlir::success();
  return parser.emitError(parser.getCurrentLocation(), "unknown element type ") << name;
}

mlir::ParseResult ParseDim(mlir::AsmParser& parser, DeclaredDim& dim) {
  if (!parser.parseOptionalQuestion() || !parser.parseOptionalString(&dim.name)) {
    return mlir::success();
  }
  return parser.parseInteger(dim.extent);
}

llvm::StringRef StringAt(mlir::ArrayAttr strings, size_t i) {
  return mlir::cast<mlir::StringAttr>(strings[i]).getValue();
}

// The printer would spell the slashes of a name such as "/layer/Add" in hexadecimal.
void NameAll(mlir::ValueRange values, mlir::OpAsmSetValueNameFn set_name) {
  for (mlir::Value value : values) {
    std::string name = NameOf(value).ltrim('/').str();
    std::ranges::replace_if(name, [](char c) { return c == '/' || c == ':'; }, '.');
    set_name(value, name);
  }
}

// Null unless the block ends as it must.
YieldOp YieldOf(mlir::Region& region) {
  return region.front().empty() ? nullptr : mlir::dyn_cast<YieldOp>(region.front().back());
}

}  // namespace

void GraphDialect::initialize() {
  addTypes<ValType>();  // NOLINT(clang-analyzer-core.StackAddressEscape)
  addOperations<
#define GET_OP_LIST
#include "ir/graph_dialect/ops.cc.inc"
      >();
}

bool operator==(const TypeKey& a, const TypeKey& b) {
  const auto head = [](const ValueType& t) {
    return std::tuple(t.kind, t.is_optional, t.dtype, t.key_dtype, t.shape.has_value());
  };
  const auto same = [](const DeclaredDim& x, const DeclaredDim& y) {
    return x.extent == y.extent && x.name == y.name;
  };
  return head(a.type) == head(b.type) &&
         (!a.type.shape || std::ranges::equal(*a.type.shape, *b.type.shape, same));
}

llvm::hash_code hash_value(const TypeKey& key) {
  llvm::hash_code hash = llvm::hash_combine(key.type.kind, key.type.dtype);
  if (!key.type.shape) return hash;
  for (const DeclaredDim& dim : *key.type.shape) {
    hash = llvm::hash_combine(hash, dim.extent, dim.name);
  }
  return hash;
}

mlir::Type ValType::parse(mlir::AsmParser& parser) {
  ValueType type{.kind = Kind::kTensor};
  if (parser.parseLess()) return {};
  type.is_optional = !parser.parseOptionalKeyword("optional");
  for (const auto& [kind, keyword] : kKindKeywords) {
    if (!parser.parseOptionalKeyword(keyword)) type.kind = kind;
  }
  if (ParseDType(parser, type.dtype)) return {};
  if (!parser.parseOptionalKeyword("keys") && ParseDType(parser, type.key_dtype)) return {};
  if (!parser.parseOptionalLSquare()) {
    type.shape.emplace();
    const auto dim = [&] { return ParseDim(parser, type.shape->emplace_back()); };
    if (parser.parseOptionalRSquare() &&
        (parser.parseCommaSeparatedList(dim) || parser.parseRSquare())) {
      return {};
    }
  }
  return parser.parseGreater() ? mlir::Type() : ToType(parser.getContext(), type);
}

void ValType::print(mlir::AsmPrinter& printer) const {
  const ValueType& type = getImpl()->key.type;
  const auto name = [](DType dtype) {
    return llvm::StringRef(dtype == DType::kUnknown ? "unknown" : DTypeName(dtype));
  };
  printer << (type.is_optional ? "<optional " : "<");
  for (const auto& [kind, keyword] : kKindKeywords) {
    if (type.kind == kind) printer << keyword << " ";
  }
  printer << name(type.dtype);
  if (type.key_dtype != DType::kUnknown) printer << " keys " << name(type.key_dtype);
  if (type.shape) {
    printer << "[";
    llvm::interleaveComma(*type.shape, printer, [&](const DeclaredDim& dim) {
      if (dim.extent >= 0) {
        printer << dim.extent;
      } else if (dim.name.empty()) {
        printer << "?";
      } else {
        printer.printString(dim.name);
      }
    });
    printer << "]";
  }
  printer << ">";
}

mlir::LogicalResult ModelOp::verifyRegions() {
  const size_t inputs = getBody().getNumArguments();
  if (getInputNames().size() != inputs || (getDefaults() && getDefaults()->size() != inputs)) {
    return emitOpError("needs a name for each input, and a default for each or none");
  }
  YieldOp yield = YieldOf(getBody());
  if (!yield || yield.getNumOperands() != getOutputNames().size()) {
    return emitOpError("must yield a value for each output");
  }
  return mlir::success();
}

mlir::LogicalResult NodeOp::verify() {
  if (getOutputNames().size() != getNumResults())
    return emitOpError("needs a name for each output");
  if ((getBodyNames() ? getBodyNames()->size() : 0) != getNumRegions()) {
    return emitOpError("needs a name for each body");
  }
  const auto misfits = [&](mlir::ArrayAttr list) {
    return list && list.size() != getNumOperands();
  };
  if (misfits(getKeptApartAttr()) || misfits(getKeptApartOptionsAttr())) {
    return emitOpError("needs an entry of kept_apart for each input");
  }
  return mlir::success();
}

mlir::LogicalResult ClusterOp::verifyRegions() {
  YieldOp yield = YieldOf(getBody());
  if (!yield || yield.getNumOperands() != getNumResults() ||
      getBody().getNumArguments() != getNumOperands()) {
    return emitOpError("must have the inputs and outputs of its body");
  }
  return mlir::success();
}

void ModelOp::getAsmBlockArgumentNames(mlir::Region& body, mlir::OpAsmSetValueNameFn set_name) {
  NameAll(body.getArguments(), set_name);
}
void ClusterOp::getAsmBlockArgumentNames(mlir::Region& body, mlir::OpAsmSetValueNameFn set_name) {
  NameAll(body.getArguments(), set_name);
}
void ClusterOp::getAsmResultNames(mlir::OpAsmSetValueNameFn set_name) {
  NameAll(getOutputs(), set_name);
}
void NodeOp::getAsmResultNames(mlir::OpAsmSetValueNameFn set_name) {
  NameAll(getOutputs(), set_name);
}
void LiteralOp::getAsmResultNames(mlir::OpAsmSetValueNameFn set_name) {
  NameAll(getResult(), set_name);
}
void WeightOp::getAsmResultNames(mlir::OpAsmSetValueNameFn set_name) {
  NameAll(getResult(), set_name);
}

mlir::Type ToType(mlir::MLIRContext* context, const ValueType& type) {
  return ValType::get(context, TypeKey{type});
}

const ValueType& TypeOf(mlir::Value value) {
  static const ValueType kUnknown;
  const auto type = mlir::dyn_cast<ValType>(value.getType());
  return type ? type.getImpl()->key.type : kUnknown;
}

std::vector<ValueType> TypesOf(mlir::ValueRange values) {
  std::vector<ValueType> types;
  types.reserve(values.size());
  for (mlir::Value value : values) types.push_back(TypeOf(value));
  return types;
}

llvm::StringRef NameOf(mlir::Value value) {
  if (const auto argument = mlir::dyn_cast<mlir::BlockArgument>(value)) {
    mlir::Operation* owner = argument.getOwner()->getParentOp();
    const unsigned position = argument.getArgNumber();
    if (auto model = mlir::dyn_cast<ModelOp>(owner))
      return StringAt(model.getInputNames(), position);
    if (mlir::isa<ClusterOp>(owner)) return NameOf(owner->getOperand(position));
    const auto location = mlir::dyn_cast<mlir::NameLoc>(argument.getLoc());
    return location ? location.getName().getValue() : "";
  }
  const unsigned position = mlir::cast<mlir::OpResult>(value).getResultNumber();
  return llvm::TypeSwitch<mlir::Operation*, llvm::StringRef>(value.getDefiningOp())
      .Case([&](NodeOp node) { return StringAt(node.getOutputNames(), position); })
      .Case([&](ClusterOp cluster) {
        return NameOf(YieldOf(cluster.getBody()).getOperand(position));
      })
      .Case<LiteralOp, WeightOp>([](auto constant) { return constant.getValueName(); })
      .Default([](mlir::Operation*) { return ""; });
}

void ForEachUse(mlir::Operation* op, llvm::function_ref<void(mlir::OpOperand&)> visit) {
  op->walk<mlir::WalkOrder::PreOrder>([&](mlir::Operation* user) {
    for (mlir::OpOperand& use : user->getOpOperands()) {
      if (user == op || !op->isAncestor(use.get().getParentBlock()->getParentOp())) visit(use);
    }
  });
}

}  // namespace clusterjit::graph
