#include "ir/graph_dialect/attributes.h"

#include <algorithm>
#include <string>
#include <vector>

#include "absl/functional/overload.h"
#include "ir/graph_dialect/dialect.h"

namespace clusterjit::graph {
namespace {

// Null for a number that is no DType.
mlir::Type ElementType(mlir::MLIRContext* context, DType dtype) {
  const auto integer = [&](int bits, bool is_signed) {
    return mlir::IntegerType::get(
        context, bits, is_signed ? mlir::IntegerType::Signless : mlir::IntegerType::Unsigned);
  };
  if (IsInteger(dtype)) return integer(8 * ByteSize(dtype), IsSigned(dtype));
  switch (dtype) {
    case DType::kBool:
      return integer(1, true);
    case DType::kI4:
    case DType::kU4:
      return integer(4, dtype == DType::kI4);
    case DType::kI2:
    case DType::kU2:
      return integer(2, dtype == DType::kI2);
    case DType::kF32:
      return mlir::Float32Type::get(context);
    case DType::kF64:
      return mlir::Float64Type::get(context);
    case DType::kF16:
      return mlir::Float16Type::get(context);
    case DType::kBF16:
      return mlir::BFloat16Type::get(context);
    case DType::kF8E4M3FN:
      return mlir::Float8E4M3FNType::get(context);
    case DType::kF8E4M3FNUZ:
      return mlir::Float8E4M3FNUZType::get(context);
    case DType::kF8E5M2:
      return mlir::Float8E5M2Type::get(context);
    case DType::kF8E5M2FNUZ:
      return mlir::Float8E5M2FNUZType::get(context);
    case DType::kF8E8M0:
      return mlir::Float8E8M0FNUType::get(context);
    case DType::kF6E2M3:
      return mlir::Float6E2M3FNType::get(context);
    case DType::kF6E3M2:
      return mlir::Float6E3M2FNType::get(context);
    case DType::kF4E2M1:
      return mlir::Float4E2M1FNType::get(context);
    case DType::kString:
      return ToType(context, {.kind = ValueType::Kind::kTensor, .dtype = DType::kString});
    default:
      return {};
  }
}

DType DTypeOfElements(mlir::Type type) {
  // Making the type of strings would need the graph dialect, which a prim.program does not load.
  if (mlir::isa<ValType>(type)) return DType::kString;
  for (const DTypeTraits& traits : kDTypes) {
    if (traits.type == DType::kString) continue;
    if (ElementType(type.getContext(), traits.type) == type) return traits.type;
  }
  return DType::kUnknown;
}

}  // namespace

mlir::DenseElementsAttr ToElements(mlir::MLIRContext* context, const Tensor& tensor) {
  const auto type =
      mlir::RankedTensorType::get(tensor.shape(), ElementType(context, tensor.dtype()));
  if (tensor.dtype() == DType::kString) {
    const std::string* strings = tensor.data<std::string>();
    return mlir::DenseStringElementsAttr::get(
        type, std::vector<llvm::StringRef>(strings, strings + tensor.size()));
  }
  if (tensor.dtype() == DType::kBool) {
    return mlir::DenseElementsAttr::get(type, llvm::ArrayRef(tensor.data<bool>(), tensor.size()));
  }
  return mlir::DenseElementsAttr::getFromRawBuffer(
      type, llvm::ArrayRef(tensor.data<char>(), tensor.bytes()));
}

Tensor FromElements(mlir::Attribute attribute) {
  const auto elements = mlir::dyn_cast<mlir::DenseElementsAttr>(attribute);
  const DType dtype = elements ? DTypeOfElements(elements.getElementType()) : DType::kUnknown;
  if (dtype == DType::kUnknown) return {};
  Tensor tensor = Tensor::Allocate(dtype, elements.getType().getShape().vec()).value_or(Tensor());
  const int width = ByteSize(dtype);
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const int64_t stored = elements.isSplat() ? 0 : i;
    if (dtype == DType::kString) {
      tensor.mutable_data<std::string>()[i] = elements.getRawStringData()[stored];
    } else if (dtype == DType::kBool) {
      tensor.mutable_data<bool>()[i] = elements.getValues<bool>()[i];
    } else {
      std::copy_n(&elements.getRawData()[stored * width], width,
                  tensor.mutable_data<char>() + i * width);
    }
  }
  return tensor;
}

mlir::Attribute ToAttribute(mlir::MLIRContext* context, const Attribute& attribute) {
  mlir::Builder builder(context);
  const absl::Overload convert{
      [&](int64_t number) { return builder.getI64IntegerAttr(number); },
      [&](float number) { return builder.getF32FloatAttr(number); },
      [&](const std::string& text) { return builder.getStringAttr(text); },
      [&](const Tensor& tensor) { return ToElements(context, tensor); },
      [&](const std::vector<int64_t>& list) { return builder.getDenseI64ArrayAttr(list); },
      [&](const std::vector<float>& list) { return builder.getDenseF32ArrayAttr(list); },
      [&](const std::vector<std::string>& list) {
        return builder.getStrArrayAttr(std::vector<llvm::StringRef>(list.begin(), list.end()));
      },
      [&](const ValueType& type) { return mlir::TypeAttr::get(ToType(context, type)); }};
  return std::visit<mlir::Attribute>(convert, attribute);
}

std::optional<Attribute> FromAttribute(mlir::Attribute attribute) {
  if (auto number = mlir::dyn_cast<mlir::IntegerAttr>(attribute)) {
    return number.getValue().getSExtValue();
  }
  if (auto number = mlir::dyn_cast<mlir::FloatAttr>(attribute);
      number && number.getType().isF32()) {
    return number.getValue().convertToFloat();
  }
  if (auto text = mlir::dyn_cast<mlir::StringAttr>(attribute)) return text.str();
  if (auto list = mlir::dyn_cast<mlir::DenseI64ArrayAttr>(attribute))
    return list.asArrayRef().vec();
  if (auto list = mlir::dyn_cast<mlir::DenseF32ArrayAttr>(attribute))
    return list.asArrayRef().vec();
  if (auto list = mlir::dyn_cast<mlir::ArrayAttr>(attribute)) {
    if (!llvm::all_of(list, llvm::IsaPred<mlir::StringAttr>)) return std::nullopt;
    std::vector<std::string> strings;
    for (llvm::StringRef text : list.getAsValueRange<mlir::StringAttr>())
      strings.push_back(text.str());
    return strings;
  }
  if (auto holder = mlir::dyn_cast<mlir::TypeAttr>(attribute)) {
    if (auto type = mlir::dyn_cast<ValType>(holder.getValue())) return type.getKey().type;
  }
  if (Tensor tensor = FromElements(attribute); tensor.present()) return tensor;
  return std::nullopt;
}

}  // namespace clusterjit::graph
