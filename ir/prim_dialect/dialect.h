#ifndef CLUSTERJIT_IR_PRIM_DIALECT_DIALECT_H_
#define CLUSTERJIT_IR_PRIM_DIALECT_DIALECT_H_

#include <optional>
#include <utility>
#include <vector>

#include "ir/prim.h"
#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/ExtensibleDialect.h"
#include "mlir/IR/OpDefinition.h"
#include "mlir/IR/OpImplementation.h"

namespace clusterjit::prim_dialect {

// A prim::Type that MLIR can unique. Whether its symbols may be negative is not kept.
struct TypeKey {
  prim::Type type;

  friend bool operator==(const TypeKey&, const TypeKey&) = default;
  friend llvm::hash_code hash_value(const TypeKey& key) {
    return llvm::hash_value(key.type.ToString());
  }
};

}  // namespace clusterjit::prim_dialect

#include "ir/prim_dialect/dialect.h.inc"
#define GET_ATTRDEF_CLASSES
#include "ir/prim_dialect/attributes.h.inc"
#define GET_TYPEDEF_CLASSES
#include "ir/prim_dialect/types.h.inc"
#define GET_OP_CLASSES
#include "ir/prim_dialect/ops.h.inc"

namespace clusterjit::prim_dialect {

// In the order of Guard::Relation.
inline constexpr llvm::StringLiteral kRelationNames[] = {"zero", "nonzero", "nonnegative"};

// The fields of an instruction that are lists of numbers, by the names of their attributes.
inline constexpr std::pair<llvm::StringLiteral, std::vector<int64_t> prim::Instruction::*>
    kListFields[] = {{"axes", &prim::Instruction::axes},
                     {"rhs_axes", &prim::Instruction::rhs_axes},
                     {"window", &prim::Instruction::window},
                     {"strides", &prim::Instruction::strides},
                     {"dilations", &prim::Instruction::dilations}};

// The primitive that `op` stands for, without its operands. Reports why there is none.
std::optional<prim::Instruction> InstructionOf(mlir::Operation* op);

}  // namespace clusterjit::prim_dialect

#endif  // CLUSTERJIT_IR_PRIM_DIALECT_DIALECT_H_
