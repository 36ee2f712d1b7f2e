#include "compiler/codegen/lower_to_llvm.h"

#include "llvm/IR/Module.h"
#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/LLVMCommon/ConversionTarget.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Conversion/VectorToLLVM/ConvertVectorToLLVM.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Vector/Transforms/LoweringPatterns.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/Diagnostics.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"

namespace clusterjit::emit {

absl::StatusOr<std::unique_ptr<llvm::Module>> LowerToLlvm(mlir::Operation* module,
                                                          llvm::LLVMContext& context,
                                                          std::string* listing) {
  mlir::MLIRContext& mlir_context = *module->getContext();
  std::string errors;
  const mlir::ScopedDiagnosticHandler handler(
      &mlir_context, [&](mlir::Diagnostic& diagnostic) { errors += diagnostic.str(); });
  if (listing != nullptr) {
    llvm::raw_string_ostream stream(*listing);
    module->print(stream);
  }
  mlir_context.loadDialect<mlir::cf::ControlFlowDialect>();
  mlir::registerBuiltinDialectTranslation(mlir_context);
  mlir::registerLLVMDialectTranslation(mlir_context);

  const mlir::LLVMTypeConverter converter(&mlir_context);
  mlir::RewritePatternSet patterns(&mlir_context);
  mlir::populateSCFToControlFlowConversionPatterns(patterns);
  mlir::cf::populateControlFlowToLLVMConversionPatterns(converter, patterns);
  mlir::arith::populateArithToLLVMConversionPatterns(converter, patterns);
  mlir::populateMathToLLVMConversionPatterns(converter, patterns);
  mlir::vector::populateVectorBroadcastLoweringPatterns(patterns);
  mlir::populateVectorToLLVMConversionPatterns(converter, patterns);
  mlir::LLVMConversionTarget target(mlir_context);
  target.addLegalOp<mlir::ModuleOp>();

  std::unique_ptr<llvm::Module> translated;
  if (mlir::succeeded(mlir::verify(module)) &&
      mlir::succeeded(mlir::applyFullConversion(module, target, std::move(patterns)))) {
    translated = mlir::translateModuleToLLVMIR(module, context, "kernels");
  }
  if (translated == nullptr) return absl::InternalError("lowering to LLVM failed: " + errors);
  return translated;
}

}  // namespace clusterjit::emit
