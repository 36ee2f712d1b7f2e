#include "compiler/codegen/lower_to_llvm.h"

#include "absl/log/log.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/Module.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/BuiltinOps.h"

namespace clusterjit::emit {
namespace {

namespace arith = mlir::arith;
namespace LLVM = mlir::LLVM;
using llvm::CmpInst;
using llvm::Instruction;

CmpInst::Predicate PredicateOf(arith::CmpFPredicate predicate) {
  switch (predicate) {
    case arith::CmpFPredicate::OEQ:
      return CmpInst::FCMP_OEQ;
    case arith::CmpFPredicate::UNE:
      return CmpInst::FCMP_UNE;
    case arith::CmpFPredicate::OLT:
      return CmpInst::FCMP_OLT;
    case arith::CmpFPredicate::OLE:
      return CmpInst::FCMP_OLE;
    default:
      LOG(FATAL) << "an unknown comparison of floats";
  }
}

CmpInst::Predicate PredicateOf(arith::CmpIPredicate predicate) {
  switch (predicate) {
    case arith::CmpIPredicate::eq:
      return CmpInst::ICMP_EQ;
    case arith::CmpIPredicate::ne:
      return CmpInst::ICMP_NE;
    case arith::CmpIPredicate::slt:
      return CmpInst::ICMP_SLT;
    case arith::CmpIPredicate::sle:
      return CmpInst::ICMP_SLE;
    case arith::CmpIPredicate::ult:
      return CmpInst::ICMP_ULT;
    case arith::CmpIPredicate::ule:
      return CmpInst::ICMP_ULE;
    default:
      LOG(FATAL) << "an unknown comparison of integers";
  }
}

class Translator {
 public:
  explicit Translator(llvm::Module& module) : module_(module), b_(module.getContext()) {}

  void Define(LLVM::LLVMFuncOp source) {
    llvm::SmallVector<llvm::Type*> parameters;
    for (const mlir::Type type : source.getArgumentTypes()) parameters.push_back(TypeOf(type));
    auto* type = llvm::FunctionType::get(TypeOf(source.getFunctionType().getReturnType()),
                                         parameters, /*isVarArg=*/false);
    auto* function =
        llvm::cast<llvm::Function>(module_.getOrInsertFunction(source.getName(), type).getCallee());
    if (source.isExternal()) return;
    if (source.getLinkage() == LLVM::Linkage::Internal)
      function->setLinkage(llvm::Function::InternalLinkage);
    for (llvm::Argument& argument : function->args()) {
      values_[source.getArgument(argument.getArgNo())] = &argument;
      if (source.getArgAttr(argument.getArgNo(), LLVM::LLVMDialect::getNoAliasAttrName()))
        argument.addAttr(llvm::Attribute::NoAlias);
    }
    b_.SetInsertPoint(llvm::BasicBlock::Create(b_.getContext(), "", function));
    Translate(source.front());
  }

 private:
  using Values = llvm::SmallVector<llvm::Value*>;

  llvm::Type* TypeOf(mlir::Type type) {
    if (const auto vector = llvm::dyn_cast<mlir::VectorType>(type))
      return llvm::FixedVectorType::get(TypeOf(vector.getElementType()), vector.getNumElements());
    if (auto number = llvm::dyn_cast<mlir::FloatType>(type))
      return llvm::Type::getFloatingPointTy(b_.getContext(), number.getFloatSemantics());
    if (type.isInteger()) return b_.getIntNTy(type.getIntOrFloatBitWidth());
    return llvm::isa<LLVM::LLVMVoidType>(type) ? b_.getVoidTy() : b_.getPtrTy();
  }

  Values ValuesOf(mlir::ValueRange values) {
    Values found;
    for (const mlir::Value value : values) found.push_back(values_.at(value));
    return found;
  }

  llvm::Constant* ConstantOf(mlir::Attribute attribute) {
    if (const auto number = llvm::dyn_cast<mlir::FloatAttr>(attribute))
      return llvm::ConstantFP::get(b_.getContext(), number.getValue());
    if (const auto number = llvm::dyn_cast<mlir::IntegerAttr>(attribute))
      return b_.getInt(number.getValue());
    const auto dense = llvm::cast<mlir::DenseElementsAttr>(attribute);
    if (dense.isSplat()) {
      return llvm::ConstantVector::getSplat(llvm::ElementCount::getFixed(dense.size()),
                                            ConstantOf(dense.getSplatValue<mlir::Attribute>()));
    }
    llvm::SmallVector<llvm::Constant*> lanes;
    for (const mlir::Attribute lane : dense.getValues<mlir::Attribute>())
      lanes.push_back(ConstantOf(lane));
    return llvm::ConstantVector::get(lanes);
  }

  // Returns what the block yields.
  Values Translate(mlir::Block& block) {
    for (mlir::Operation& op : block) {
      if (auto loop = llvm::dyn_cast<mlir::scf::ForOp>(op)) {
        Loop(loop);
      } else if (auto branch = llvm::dyn_cast<mlir::scf::IfOp>(op)) {
        Branch(branch);
      } else if (!llvm::isa<mlir::scf::YieldOp>(op)) {
        llvm::Value* result = Compute(op);
        if (op.getNumResults() > 0) values_[op.getResult(0)] = result;
      }
    }
    return ValuesOf(block.getTerminator()->getOperands());
  }

  llvm::BasicBlock* NewBlock() { return llvm::BasicBlock::Create(b_.getContext()); }

  void Enter(llvm::BasicBlock* block) {
    block->insertInto(b_.GetInsertBlock()->getParent());
    b_.SetInsertPoint(block);
  }

  void Loop(mlir::scf::ForOp loop) {
    llvm::BasicBlock* before = b_.GetInsertBlock();
    llvm::BasicBlock* header = NewBlock();
    llvm::BasicBlock* body = NewBlock();
    llvm::BasicBlock* after = NewBlock();
    b_.CreateBr(header);
    Enter(header);
    Values initial = ValuesOf(loop.getInitArgs());
    initial.insert(initial.begin(), values_.at(loop.getLowerBound()));
    llvm::SmallVector<llvm::PHINode*> carried;
    for (const auto [argument, value] : llvm::zip(loop.getBody()->getArguments(), initial)) {
      values_[argument] = carried.emplace_back(b_.CreatePHI(value->getType(), 2));
      carried.back()->addIncoming(value, before);
    }
    b_.CreateCondBr(b_.CreateICmpSLT(carried[0], values_.at(loop.getUpperBound())), body, after);
    Enter(body);
    Values next = Translate(*loop.getBody());
    next.insert(next.begin(), b_.CreateAdd(carried[0], values_.at(loop.getStep())));
    for (const auto [phi, value] : llvm::zip(carried, next))
      phi->addIncoming(value, b_.GetInsertBlock());
    b_.CreateBr(header);
    Enter(after);
    for (const auto [result, phi] : llvm::zip(loop.getResults(), llvm::drop_begin(carried)))
      values_[result] = phi;
  }

  void Branch(mlir::scf::IfOp branch) {
    llvm::BasicBlock* sides[] = {NewBlock(), NewBlock()};
    llvm::BasicBlock* after = NewBlock();
    b_.CreateCondBr(values_.at(branch.getCondition()), sides[0], sides[1]);
    Values results[2];
    for (int i = 0; i < 2; ++i) {
      Enter(sides[i]);
      results[i] = Translate(branch.getRegion(i).front());
      sides[i] = b_.GetInsertBlock();
      b_.CreateBr(after);
    }
    Enter(after);
    for (size_t k = 0; k < results[0].size(); ++k) {
      llvm::PHINode* phi = b_.CreatePHI(results[0][k]->getType(), 2);
      for (int i = 0; i < 2; ++i) phi->addIncoming(results[i][k], sides[i]);
      values_[branch.getResult(k)] = phi;
    }
  }

  llvm::Value* Compute(mlir::Operation& op) {
    const Values v = ValuesOf(op.getOperands());
    llvm::Type* type = op.getNumResults() > 0 ? TypeOf(op.getResult(0).getType()) : b_.getVoidTy();
    const auto binary = [&](Instruction::BinaryOps code) {
      return [&, code](mlir::Operation*) { return b_.CreateBinOp(code, v[0], v[1]); };
    };
    const auto cast = [&](Instruction::CastOps code) {
      return [&, code](mlir::Operation*) { return b_.CreateCast(code, v[0], type); };
    };
    const auto intrinsic = [&](llvm::Intrinsic::ID id) {
      return [&, id](mlir::Operation*) { return b_.CreateIntrinsic(id, {type}, v); };
    };
    const auto call = [&](llvm::StringRef name) {
      llvm::SmallVector<llvm::Type*> parameters;
      for (const llvm::Value* argument : v) parameters.push_back(argument->getType());
      auto* signature = llvm::FunctionType::get(type, parameters, /*isVarArg=*/false);
      return b_.CreateCall(module_.getOrInsertFunction(name, signature), v);
    };
    const llvm::Align any(1);
    return llvm::TypeSwitch<mlir::Operation*, llvm::Value*>(&op)
        .Case([&](arith::ConstantOp constant) { return ConstantOf(constant.getValue()); })
        .Case<arith::AddIOp>(binary(Instruction::Add))
        .Case<arith::MulIOp>(binary(Instruction::Mul))
        .Case<arith::SubIOp>(binary(Instruction::Sub))
        .Case<arith::DivSIOp>(binary(Instruction::SDiv))
        .Case<arith::DivUIOp>(binary(Instruction::UDiv))
        .Case<arith::RemSIOp>(binary(Instruction::SRem))
        .Case<arith::RemUIOp>(binary(Instruction::URem))
        .Case<arith::AndIOp>(binary(Instruction::And))
        .Case<arith::OrIOp>(binary(Instruction::Or))
        .Case<arith::XOrIOp>(binary(Instruction::Xor))
        .Case<arith::ShLIOp>(binary(Instruction::Shl))
        .Case<arith::ShRSIOp>(binary(Instruction::AShr))
        .Case<arith::ShRUIOp>(binary(Instruction::LShr))
        .Case<arith::AddFOp>(binary(Instruction::FAdd))
        .Case<arith::SubFOp>(binary(Instruction::FSub))
        .Case<arith::MulFOp>(binary(Instruction::FMul))
        .Case<arith::DivFOp>(binary(Instruction::FDiv))
        .Case<arith::RemFOp>(binary(Instruction::FRem))
        .Case([&](arith::NegFOp) { return b_.CreateFNeg(v[0]); })
        .Case<arith::CmpFOp, arith::CmpIOp>([&](auto compare) {
          return b_.CreateCmp(PredicateOf(compare.getPredicate()), v[0], v[1]);
        })
        .Case([&](arith::SelectOp) { return b_.CreateSelect(v[0], v[1], v[2]); })
        .Case<arith::BitcastOp, LLVM::BitcastOp>(cast(Instruction::BitCast))
        .Case<arith::ExtFOp>(cast(Instruction::FPExt))
        .Case<arith::TruncFOp>(cast(Instruction::FPTrunc))
        .Case<arith::FPToSIOp>(cast(Instruction::FPToSI))
        .Case<arith::FPToUIOp>(cast(Instruction::FPToUI))
        .Case<arith::SIToFPOp>(cast(Instruction::SIToFP))
        .Case<arith::UIToFPOp>(cast(Instruction::UIToFP))
        .Case<arith::ExtSIOp>(cast(Instruction::SExt))
        .Case<arith::ExtUIOp>(cast(Instruction::ZExt))
        .Case<arith::TruncIOp>(cast(Instruction::Trunc))
        .Case<mlir::math::FmaOp>(intrinsic(llvm::Intrinsic::fma))
        .Case<mlir::math::AbsFOp>(intrinsic(llvm::Intrinsic::fabs))
        .Case<mlir::math::FloorOp>(intrinsic(llvm::Intrinsic::floor))
        .Case<mlir::math::CeilOp>(intrinsic(llvm::Intrinsic::ceil))
        .Case<mlir::math::RoundEvenOp>(intrinsic(llvm::Intrinsic::roundeven))
        .Case<mlir::math::SqrtOp>(intrinsic(llvm::Intrinsic::sqrt))
        .Case([&](mlir::vector::BroadcastOp broadcast) {
          return b_.CreateVectorSplat(broadcast.getResultVectorType().getNumElements(), v[0]);
        })
        .Case([&](mlir::vector::ExtractOp extract) {
          return b_.CreateExtractElement(v[0], extract.getStaticPosition()[0]);
        })
        .Case([&](mlir::vector::InsertOp insert) {
          return b_.CreateInsertElement(v[1], v[0], insert.getStaticPosition()[0]);
        })
        .Case([&](mlir::vector::ShuffleOp shuffle) {
          return b_.CreateShuffleVector(v[0], v[1], llvm::to_vector_of<int>(shuffle.getMask()));
        })
        .Case([&](mlir::vector::ReductionOp) { return b_.CreateOrReduce(v[0]); })
        .Case(
            [&](LLVM::GEPOp step) { return b_.CreateGEP(TypeOf(step.getElemType()), v[0], v[1]); })
        .Case([&](LLVM::LoadOp load) {
          return b_.CreateAlignedLoad(type, v[0], any, load.getVolatile_());
        })
        .Case([&](LLVM::StoreOp) { return b_.CreateAlignedStore(v[0], v[1], any); })
        .Case([&](LLVM::MaskedLoadOp) { return b_.CreateMaskedLoad(type, v[0], any, v[1], v[2]); })
        .Case([&](LLVM::MaskedStoreOp) { return b_.CreateMaskedStore(v[0], v[1], any, v[2]); })
        .Case(
            [&](LLVM::masked_gather) { return b_.CreateMaskedGather(type, v[0], any, v[1], v[2]); })
        .Case([&](LLVM::masked_scatter) { return b_.CreateMaskedScatter(v[0], v[1], any, v[2]); })
        .Case([&](LLVM::Prefetch prefetch) {
          return b_.CreateIntrinsic(
              llvm::Intrinsic::prefetch, {b_.getPtrTy()},
              {v[0], b_.getInt32(prefetch.getRw()), b_.getInt32(prefetch.getHint()),
               b_.getInt32(prefetch.getCache())});
        })
        .Case([&](LLVM::FreezeOp) { return b_.CreateFreeze(v[0]); })
        .Case([&](LLVM::AllocaOp slot) {
          return b_.CreateAlloca(TypeOf(slot.getElemType()), /*AddrSpace=*/0, v[0]);
        })
        .Case([&](LLVM::CallOp direct) { return call(direct.getCalleeAttr().getValue()); })
        .Case([&](LLVM::CallIntrinsicOp named) { return call(named.getIntrin()); })
        .Case([&](LLVM::ReturnOp) { return v.empty() ? b_.CreateRetVoid() : b_.CreateRet(v[0]); })
        .Default([](mlir::Operation* other) -> llvm::Value* {
          LOG(FATAL) << "no translation of " << other->getName().getStringRef().str();
        });
  }

  llvm::Module& module_;
  llvm::IRBuilder<> b_;
  llvm::DenseMap<mlir::Value, llvm::Value*> values_;
};

}  // namespace

std::unique_ptr<llvm::Module> LowerToLlvm(mlir::Operation* module, llvm::LLVMContext& context) {
  auto translated = std::make_unique<llvm::Module>("kernels", context);
  Translator translator(*translated);
  for (const auto function : llvm::cast<mlir::ModuleOp>(module).getOps<LLVM::LLVMFuncOp>())
    translator.Define(function);
  return translated;
}

}  // namespace clusterjit::emit
