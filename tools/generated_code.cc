#include "tools/generated_code.h"

#include <memory>

#include "llvm/AsmParser/Parser.h"
#include "llvm/IR/Module.h"
#include "llvm/IR/Verifier.h"
#include "llvm/Support/MemoryBufferRef.h"
#include "llvm/Support/SourceMgr.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/DialectRegistry.h"

namespace clusterjit {

void AddKernelDialects(mlir::DialectRegistry& registry) {
  registry.insert<mlir::arith::ArithDialect, mlir::LLVM::LLVMDialect, mlir::math::MathDialect,
                  mlir::scf::SCFDialect, mlir::vector::VectorDialect>();
}

absl::StatusOr<std::string> ReprintLlvm(const std::string& text, const std::string& name) {
  llvm::LLVMContext context;
  llvm::SMDiagnostic error;
  const std::unique_ptr<llvm::Module> module =
      llvm::parseAssembly(llvm::MemoryBufferRef(text, name), error, context);
  std::string printed;
  llvm::raw_string_ostream stream(printed);
  if (module == nullptr) {
    error.print(nullptr, stream, /*ShowColors=*/false, /*ShowKindLabel=*/false);
    return absl::InvalidArgumentError(printed);
  }
  if (llvm::verifyModule(*module, &stream))
    return absl::InvalidArgumentError(name + ": " + printed);
  stream << *module;
  return printed;
}

}  // namespace clusterjit
