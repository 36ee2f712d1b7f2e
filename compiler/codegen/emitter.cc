#include "compiler/codegen/emitter.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "absl/log/check.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/ImplicitLocOpBuilder.h"
#include "mlir/IR/Matchers.h"

namespace clusterjit::emit {
namespace {

namespace arith = mlir::arith;
namespace LLVM = mlir::LLVM;
using prim::Op;

mlir::Value Raw(Val x) { return mlir::Value::getFromOpaquePointer(x.handle); }

llvm::SmallVector<mlir::Value> Raw(const Vals& xs) {
  llvm::SmallVector<mlir::Value> values;
  for (const Val& x : xs) values.push_back(Raw(x));
  return values;
}

// `values`, with the types of `like`.
Vals Like(const Vals& like, mlir::ValueRange values) {
  Vals result = like;
  for (size_t i = 0; i < result.size(); ++i) result[i].handle = values[i].getAsOpaquePointer();
  return result;
}

bool HasFloatArithmetic(DType dtype) { return dtype == DType::kF32 || dtype == DType::kF64; }

std::vector<int64_t> Consecutive(int first, int count) {
  std::vector<int64_t> picks(count);
  std::iota(picks.begin(), picks.end(), first);
  return picks;
}

}  // namespace

struct Emitter::State {
  State(Emitter* owner, Target target) : owner(owner), target(std::move(target)) {
    context.loadDialect<arith::ArithDialect, LLVM::LLVMDialect, mlir::math::MathDialect,
                        mlir::scf::SCFDialect, mlir::vector::VectorDialect>();
  }

  mlir::Type Widen(mlir::Type element, int lanes) {
    return lanes == 1 ? element : mlir::VectorType::get({lanes}, element);
  }
  mlir::Type TypeOf(DType dtype, int lanes = 1) {
    switch (dtype) {
      case DType::kUnknown:
        return Widen(LLVM::LLVMPointerType::get(&context), lanes);
      case DType::kF32:
        return Widen(b.getF32Type(), lanes);
      case DType::kF64:
        return Widen(b.getF64Type(), lanes);
      case DType::kBool:
        return Widen(b.getI1Type(), lanes);
      default:
        return Widen(b.getIntegerType(8 * ByteSize(dtype)), lanes);
    }
  }
  Val Wrap(mlir::Value value, DType dtype, int lanes = 1) {
    return {owner, value.getAsOpaquePointer(), dtype, lanes};
  }
  template <typename OpType, typename... Arguments>
  mlir::Value Make(Arguments&&... arguments) {
    return b.create<OpType>(std::forward<Arguments>(arguments)...)->getResult(0);
  }
  // The op for `a`'s kind of number.
  template <typename FloatOp, typename SignedOp, typename UnsignedOp = SignedOp>
  mlir::Value ByKind(Val a, Val other) {
    if (HasFloatArithmetic(a.dtype)) return Make<FloatOp>(Raw(a), Raw(other));
    return IsSigned(a.dtype) ? Make<SignedOp>(Raw(a), Raw(other))
                             : Make<UnsignedOp>(Raw(a), Raw(other));
  }
  mlir::Value Compare(Val a, Val other, arith::CmpFPredicate on_floats,
                      arith::CmpIPredicate on_signed, arith::CmpIPredicate on_unsigned) {
    if (HasFloatArithmetic(a.dtype)) return Make<arith::CmpFOp>(on_floats, Raw(a), Raw(other));
    return Make<arith::CmpIOp>(IsSigned(a.dtype) ? on_signed : on_unsigned, Raw(a), Raw(other));
  }

  // Gives the operands one type and at least `lanes` lanes.
  Vals Unify(std::initializer_list<Arg> operands, int lanes = 1) {
    DType dtype = DType::kUnknown;
    for (const Arg& operand : operands) {
      if (!operand.value) continue;
      CHECK(dtype == DType::kUnknown || dtype == operand.value.dtype);
      dtype = operand.value.dtype;
      lanes = std::max(lanes, operand.value.lanes);
    }
    Vals values;
    for (const Arg& operand : operands) {
      values.push_back(operand.value ? owner->Splat(operand.value, lanes)
                                     : owner->Constant(dtype, operand.number, lanes));
    }
    return values;
  }

  LLVM::LLVMFuncOp AddFunction(llvm::StringRef name, mlir::Type result,
                               llvm::ArrayRef<mlir::Type> arguments) {
    const mlir::OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToEnd(module->getBody());
    return b.create<LLVM::LLVMFuncOp>(name, LLVM::LLVMFunctionType::get(result, arguments));
  }

  Emitter* owner;
  Target target;
  mlir::MLIRContext context{mlir::MLIRContext::Threading::DISABLED};
  mlir::ImplicitLocOpBuilder b{mlir::UnknownLoc::get(&context), &context};
  mlir::OwningOpRef<mlir::ModuleOp> module;
};

Emitter::Emitter(const Target& target) : state_(std::make_unique<State>(this, target)) {}
Emitter::~Emitter() = default;

const Target& Emitter::target() const { return state_->target; }
int Emitter::RegisterLanes(DType dtype) const {
  return target().geometry.vector_bytes / ByteSize(dtype);
}
void Emitter::StartModule() { state_->module = mlir::ModuleOp::create(state_->b.getLoc()); }
mlir::Operation* Emitter::module() const { return state_->module.get(); }

void Emitter::DefineKernel(const std::string& name, int num_buffers,
                           const std::function<void(const Vals&)>& body) {
  State& s = *state_;
  const mlir::Type pointer = s.TypeOf(DType::kUnknown);
  const mlir::Type integer = s.TypeOf(DType::kI64);

  // Only a function's parameters can be declared free of aliases, so the work is a second function.
  llvm::SmallVector<mlir::Type> types(num_buffers + 3, pointer);
  types.append(2, integer);
  LLVM::LLVMFuncOp work =
      s.AddFunction(name + ".tasks", LLVM::LLVMVoidType::get(&s.context), types);
  work.setLinkage(LLVM::Linkage::Internal);
  s.b.setInsertionPointToStart(work.addEntryBlock(s.b));
  Vals arguments;
  for (size_t i = 0; i < types.size(); ++i) {
    if (types[i] == pointer)
      work.setArgAttr(i, LLVM::LLVMDialect::getNoAliasAttrName(), s.b.getUnitAttr());
    arguments.push_back(
        s.Wrap(work.getArgument(i), types[i] == pointer ? DType::kUnknown : DType::kI64));
  }
  body(arguments);
  s.b.create<LLVM::ReturnOp>(mlir::ValueRange());

  DefineEntry(name, num_buffers,
              [&](const Vals& passed) { s.b.create<LLVM::CallOp>(work, Raw(passed)); });
}

void Emitter::DefineEntry(const std::string& name, int num_buffers,
                          const std::function<void(const Vals&)>& body) {
  State& s = *state_;
  const mlir::Type pointer = s.TypeOf(DType::kUnknown);
  const mlir::Type integer = s.TypeOf(DType::kI64);
  LLVM::LLVMFuncOp entry =
      s.AddFunction(name, integer, {pointer, pointer, pointer, integer, integer});
  s.b.setInsertionPointToStart(entry.addEntryBlock(s.b));
  const auto argument = [&](int i, DType dtype) { return s.Wrap(entry.getArgument(i), dtype); };
  const Val status = s.Wrap(s.Make<LLVM::AllocaOp>(pointer, integer, Raw(Int(1))), DType::kUnknown);
  Store(status, Int(0));
  Vals passed;
  for (int i = 0; i < num_buffers; ++i)
    passed.push_back(
        Load(Advance(argument(0, DType::kUnknown), Int(i), DType::kI64), DType::kUnknown));
  passed.insert(passed.end(), {argument(1, DType::kUnknown), argument(2, DType::kUnknown), status,
                               argument(3, DType::kI64), argument(4, DType::kI64)});
  body(passed);
  s.b.create<LLVM::ReturnOp>(Raw(Load(status, DType::kI64)));
}

Val Emitter::Constant(DType dtype, double value, int lanes) {
  if (dtype == DType::kF32)
    return Bits(dtype, std::bit_cast<uint32_t>(static_cast<float>(value)), lanes);
  if (dtype == DType::kF64) return Bits(dtype, std::bit_cast<uint64_t>(value), lanes);
  return Bits(dtype, static_cast<int64_t>(value), lanes);
}

Val Emitter::Bits(DType dtype, uint64_t bits, int lanes) {
  State& s = *state_;
  const mlir::Type type = s.TypeOf(dtype);
  const llvm::APInt pattern = llvm::APInt(64, bits).trunc(type.getIntOrFloatBitWidth());
  mlir::TypedAttr attribute;
  if (auto float_type = llvm::dyn_cast<mlir::FloatType>(type)) {
    attribute = s.b.getFloatAttr(type, llvm::APFloat(float_type.getFloatSemantics(), pattern));
  } else {
    attribute = s.b.getIntegerAttr(type, pattern);
  }
  return Splat(s.Wrap(s.Make<arith::ConstantOp>(attribute), dtype), lanes);
}

Val Emitter::VectorConstant(DType dtype, const std::vector<double>& values) {
  if (values.size() == 1) return Constant(dtype, values[0]);
  State& s = *state_;
  llvm::SmallVector<mlir::Attribute> elements;
  for (double value : values) {
    auto scalar = Raw(Constant(dtype, value)).getDefiningOp<arith::ConstantOp>();
    elements.push_back(scalar.getValue());
    scalar.erase();
  }
  const int lanes = static_cast<int>(values.size());
  const auto type = llvm::cast<mlir::ShapedType>(s.TypeOf(dtype, lanes));
  return s.Wrap(s.Make<arith::ConstantOp>(mlir::DenseElementsAttr::get(type, elements)), dtype,
                lanes);
}

bool Emitter::IsConstantNumber(Val x) const {
  llvm::APFloat value(0.0);
  return mlir::matchPattern(Raw(x), mlir::m_ConstantFloat(&value)) && !value.isNaN();
}

Val Emitter::Unary(Op op, Val x) {
  State& s = *state_;
  const auto same = [&](mlir::Value value) { return s.Wrap(value, x.dtype, x.lanes); };
  if (op == Op::kNot) return x ^ Bits(x.dtype, ~uint64_t{0});
  if (!HasFloatArithmetic(x.dtype)) {
    if (op == Op::kNeg) return 0 - x;
    return op == Op::kAbs && IsSigned(x.dtype) ? Greatest(x, 0 - x) : x;
  }
  switch (op) {
    case Op::kNeg:
      return same(s.Make<arith::NegFOp>(Raw(x)));
    case Op::kAbs:
      return same(s.Make<mlir::math::AbsFOp>(Raw(x)));
    case Op::kFloor:
      return same(s.Make<mlir::math::FloorOp>(Raw(x)));
    case Op::kCeil:
      return same(s.Make<mlir::math::CeilOp>(Raw(x)));
    case Op::kRound:
      return same(s.Make<mlir::math::RoundEvenOp>(Raw(x)));
    default:
      CHECK(op == Op::kSqrt);
      return same(s.Make<mlir::math::SqrtOp>(Raw(x)));
  }
}

Val Emitter::Binary(Op op, Arg left, Arg right) {
  using F = arith::CmpFPredicate;
  using I = arith::CmpIPredicate;
  State& s = *state_;
  const Vals operands = s.Unify({left, right});
  const Val a = operands[0];
  const Val b = operands[1];
  const auto same = [&](mlir::Value value) { return s.Wrap(value, a.dtype, a.lanes); };
  const auto flag = [&](mlir::Value value) { return s.Wrap(value, DType::kBool, a.lanes); };
  switch (op) {
    case Op::kAdd:
      return same(s.ByKind<arith::AddFOp, arith::AddIOp>(a, b));
    case Op::kSub:
      return same(s.ByKind<arith::SubFOp, arith::SubIOp>(a, b));
    case Op::kMul:
      return same(s.ByKind<arith::MulFOp, arith::MulIOp>(a, b));
    case Op::kDiv:
      return same(s.ByKind<arith::DivFOp, arith::DivSIOp, arith::DivUIOp>(a, b));
    case Op::kRem:
      return same(s.ByKind<arith::RemFOp, arith::RemSIOp, arith::RemUIOp>(a, b));
    case Op::kMax:
      return Select(a > b, a, b);
    case Op::kMin:
      return Select(a < b, a, b);
    case Op::kAnd:
      return same(s.Make<arith::AndIOp>(Raw(a), Raw(b)));
    case Op::kOr:
      return same(s.Make<arith::OrIOp>(Raw(a), Raw(b)));
    case Op::kXor:
      return same(s.Make<arith::XOrIOp>(Raw(a), Raw(b)));
    case Op::kShiftLeft:
      return same(s.Make<arith::ShLIOp>(Raw(a), Raw(b)));
    case Op::kShiftRight:
      return same(s.ByKind<arith::ShRSIOp, arith::ShRSIOp, arith::ShRUIOp>(a, b));
    case Op::kEq:
      return flag(s.Compare(a, b, F::OEQ, I::eq, I::eq));
    case Op::kNe:
      return flag(s.Compare(a, b, F::UNE, I::ne, I::ne));
    case Op::kLt:
      return flag(s.Compare(a, b, F::OLT, I::slt, I::ult));
    default:
      CHECK(op == Op::kLe);
      return flag(s.Compare(a, b, F::OLE, I::sle, I::ule));
  }
}

Val Apply(Op op, Arg a, Arg b) { return (a.value ? a.value : b.value).emitter->Binary(op, a, b); }

Val Emitter::Fma(Arg a, Arg b, Arg c) {
  State& s = *state_;
  const Vals v = s.Unify({a, b, c});
  if (!target().capabilities().has_fma || !HasFloatArithmetic(v[0].dtype))
    return v[0] * v[1] + v[2];
  // Not vector.fma, which only permits fusing.
  const mlir::Value result = s.Make<mlir::math::FmaOp>(Raw(v[0]), Raw(v[1]), Raw(v[2]));
  return s.Wrap(result, v[0].dtype, v[0].lanes);
}

Val Emitter::Select(Val condition, Arg if_true, Arg if_false) {
  const Vals v = state_->Unify({if_true, if_false}, condition.lanes);
  const Val mask = Splat(condition, v[0].lanes);
  return state_->Wrap(state_->Make<arith::SelectOp>(Raw(mask), Raw(v[0]), Raw(v[1])), v[0].dtype,
                      v[0].lanes);
}

Val Emitter::Cast(Val x, DType dtype) {
  if (x.dtype == dtype) return x;
  if (dtype == DType::kBool) return Ne(x, 0);
  State& s = *state_;
  const mlir::Type type = s.TypeOf(dtype, x.lanes);
  const mlir::Type half = s.Widen(s.b.getF16Type(), x.lanes);
  const bool widens = x.dtype == DType::kBool || ByteSize(dtype) > ByteSize(x.dtype);
  mlir::Value v = Raw(x);
  if (x.dtype == DType::kF16) {
    v = s.Make<arith::ExtFOp>(type, s.Make<arith::BitcastOp>(half, v));
  } else if (dtype == DType::kF16) {
    v = s.Make<arith::BitcastOp>(type, s.Make<arith::TruncFOp>(half, v));
  } else if (HasFloatArithmetic(x.dtype) && HasFloatArithmetic(dtype)) {
    v = widens ? s.Make<arith::ExtFOp>(type, v) : s.Make<arith::TruncFOp>(type, v);
  } else if (HasFloatArithmetic(x.dtype)) {
    v = IsSigned(dtype) ? s.Make<arith::FPToSIOp>(type, v) : s.Make<arith::FPToUIOp>(type, v);
    v = s.Make<LLVM::FreezeOp>(v);
  } else if (HasFloatArithmetic(dtype)) {
    v = IsSigned(x.dtype) ? s.Make<arith::SIToFPOp>(type, v) : s.Make<arith::UIToFPOp>(type, v);
  } else if (widens) {
    v = IsSigned(x.dtype) ? s.Make<arith::ExtSIOp>(type, v) : s.Make<arith::ExtUIOp>(type, v);
  } else if (type != v.getType()) {
    v = s.Make<arith::TruncIOp>(type, v);
  }
  return s.Wrap(v, dtype, x.lanes);
}

Val Emitter::Bitcast(Val x, DType dtype) {
  const int lanes = x.lanes * ByteSize(x.dtype) / ByteSize(dtype);
  const mlir::Type type = state_->TypeOf(dtype, lanes);
  return state_->Wrap(
      type == Raw(x).getType() ? Raw(x) : state_->Make<LLVM::BitcastOp>(type, Raw(x)), dtype,
      lanes);
}

Val Emitter::Splat(Val x, int lanes) {
  if (x.lanes == lanes) return x;
  CHECK(x.lanes == 1);
  State& s = *state_;
  const auto type = llvm::cast<mlir::ShapedType>(s.TypeOf(x.dtype, lanes));
  if (auto constant = Raw(x).getDefiningOp<arith::ConstantOp>()) {
    const mlir::Attribute element = constant.getValue();
    return s.Wrap(s.Make<arith::ConstantOp>(mlir::DenseElementsAttr::get(type, element)), x.dtype,
                  lanes);
  }
  return s.Wrap(s.Make<mlir::vector::BroadcastOp>(type, Raw(x)), x.dtype, lanes);
}

Val Emitter::Lane(Val x, int lane) {
  if (x.lanes == 1) return x;
  return state_->Wrap(state_->Make<mlir::vector::ExtractOp>(Raw(x), int64_t{lane}), x.dtype);
}

Val Emitter::FromLanes(const Vals& scalars) {
  Val result = Splat(scalars[0], static_cast<int>(scalars.size()));
  for (int64_t lane = 1; lane < result.lanes; ++lane) {
    result.handle = state_->Make<mlir::vector::InsertOp>(Raw(scalars[lane]), Raw(result), lane)
                        .getAsOpaquePointer();
  }
  return result;
}

Val Emitter::Shuffle(Val a, Val b, const std::vector<int64_t>& picks) {
  if (picks.size() == 1 || a.lanes == 1 || a.lanes != b.lanes) {
    Vals scalars;
    for (int64_t pick : picks)
      scalars.push_back(pick < a.lanes ? Lane(a, pick) : Lane(b, pick - a.lanes));
    return FromLanes(scalars);
  }
  return state_->Wrap(state_->Make<mlir::vector::ShuffleOp>(Raw(a), Raw(b), llvm::ArrayRef(picks)),
                      a.dtype, static_cast<int>(picks.size()));
}

Val Emitter::Slice(Val x, int first, int lanes) {
  return lanes == x.lanes ? x : Shuffle(x, x, Consecutive(first, lanes));
}

Val Emitter::Concat(const Vals& parts) {
  if (parts.size() == 1) return parts[0];
  const auto middle = parts.begin() + static_cast<ptrdiff_t>(parts.size() / 2);
  const Val low = Concat({parts.begin(), middle});
  const Val high = Concat({middle, parts.end()});
  return Shuffle(low, high, Consecutive(0, low.lanes + high.lanes));
}

void Emitter::KeepBranch() {
  state_->b.create<LLVM::CallIntrinsicOp>(state_->b.getStringAttr("llvm.sideeffect"),
                                          mlir::ValueRange());
}

Val Emitter::Any(Val x) {
  if (x.lanes == 1) return x;
  return state_->Wrap(
      state_->Make<mlir::vector::ReductionOp>(mlir::vector::CombiningKind::OR, Raw(x)),
      DType::kBool);
}

Val Emitter::Advance(Val pointer, Val offset, DType dtype) {
  State& s = *state_;
  const mlir::Type element = s.b.getIntegerType(8 * ByteSize(dtype));
  const mlir::Value moved = s.Make<LLVM::GEPOp>(s.TypeOf(DType::kUnknown, offset.lanes), element,
                                                Raw(pointer), mlir::ValueRange(Raw(offset)));
  return s.Wrap(moved, DType::kUnknown, offset.lanes);
}

Val Emitter::Load(Val pointer, DType dtype, int lanes, Val mask) {
  if (dtype == DType::kBool) return Ne(Load(pointer, DType::kU8, lanes, mask), 0);
  State& s = *state_;
  const mlir::Type type = s.TypeOf(dtype, lanes);
  if (lanes == 1 || (!mask && pointer.lanes == 1)) {
    return s.Wrap(s.Make<LLVM::LoadOp>(type, Raw(pointer), /*alignment=*/1), dtype, lanes);
  }
  const mlir::Value active = Raw(mask ? mask : Bits(DType::kBool, 1, lanes));
  const mlir::Value zero = Raw(Bits(dtype, 0, lanes));
  const mlir::Value loaded =
      pointer.lanes == 1
          ? s.Make<LLVM::MaskedLoadOp>(type, Raw(pointer), active, zero, /*alignment=*/1)
          : s.Make<LLVM::masked_gather>(type, Raw(pointer), active, mlir::ValueRange(zero),
                                        /*alignment=*/1);
  return s.Wrap(loaded, dtype, lanes);
}

Val Emitter::LoadInOrder(Val pointer, DType dtype, int lanes) {
  const Val loaded = Load(pointer, dtype, lanes);
  if (auto load = Raw(loaded).getDefiningOp<LLVM::LoadOp>()) load.setVolatile_(true);
  return loaded;
}

void Emitter::Store(Val pointer, Val value, Val mask) {
  if (value.dtype == DType::kBool) value = Cast(value, DType::kU8);
  State& s = *state_;
  if (pointer.lanes > 1) {
    const Val active = mask ? mask : Bits(DType::kBool, 1, value.lanes);
    s.b.create<LLVM::masked_scatter>(Raw(value), Raw(pointer), Raw(active), /*alignment=*/1);
  } else if (mask && value.lanes > 1) {
    s.b.create<LLVM::MaskedStoreOp>(Raw(value), Raw(pointer), Raw(mask), /*alignment=*/1);
  } else {
    s.b.create<LLVM::StoreOp>(Raw(value), Raw(pointer), /*alignment=*/1);
  }
}

void Emitter::Prefetch(Val pointer, int level) {
  state_->b.create<LLVM::Prefetch>(Raw(pointer), /*rw=*/0, /*hint=*/4 - level, /*cache=*/1);
}

Vals Emitter::For(Val begin, Val end, Val step, const Vals& carried,
                  const std::function<Vals(Val, const Vals&)>& body) {
  State& s = *state_;
  auto loop = s.b.create<mlir::scf::ForOp>(
      Raw(begin), Raw(end), Raw(step), Raw(carried),
      [](mlir::OpBuilder&, mlir::Location, mlir::Value, mlir::ValueRange) {});
  const mlir::OpBuilder::InsertionGuard guard(s.b);
  s.b.setInsertionPointToStart(loop.getBody());
  const Vals next =
      body(s.Wrap(loop.getInductionVar(), DType::kI64), Like(carried, loop.getRegionIterArgs()));
  s.b.create<mlir::scf::YieldOp>(Raw(next));
  return Like(carried, loop.getResults());
}

void Emitter::For(Val begin, Val end, int64_t step, const std::function<void(Val)>& body) {
  For(begin, end, Int(step), {}, [&](Val position, const Vals&) {
    body(position);
    return Vals();
  });
}

Vals Emitter::If(Val condition, const std::function<Vals()>& then,
                 const std::function<Vals()>& otherwise) {
  State& s = *state_;
  // The op needs its result types, which are known only once a branch has been written.
  mlir::Region branches[2];
  Vals results;
  for (int i = 0; i < 2; ++i) {
    const mlir::OpBuilder::InsertionGuard guard(s.b);
    s.b.createBlock(&branches[i]);
    results = i == 0 ? then() : otherwise();
    s.b.create<mlir::scf::YieldOp>(Raw(results));
  }
  const llvm::SmallVector<mlir::Value> values = Raw(results);
  auto branch = s.b.create<mlir::scf::IfOp>(mlir::ValueRange(values).getTypes(), Raw(condition),
                                            /*addThenBlock=*/false, /*addElseBlock=*/false);
  branch.getThenRegion().takeBody(branches[0]);
  branch.getElseRegion().takeBody(branches[1]);
  return Like(results, branch.getResults());
}

void Emitter::If(Val condition, const std::function<void()>& then) {
  const auto run = [&] {
    then();
    return Vals();
  };
  If(condition, run, [] { return Vals(); });
}

Val Emitter::CallLibm(std::string_view name, const Vals& arguments) {
  State& s = *state_;
  const DType dtype = arguments[0].dtype;
  const std::string symbol = std::string(name) + (dtype == DType::kF32 ? "f" : "");
  auto function = s.module->lookupSymbol<LLVM::LLVMFuncOp>(symbol);
  if (!function) {
    function = s.AddFunction(symbol, s.TypeOf(dtype),
                             llvm::SmallVector<mlir::Type>(arguments.size(), s.TypeOf(dtype)));
  }
  Vals results;
  for (int lane = 0; lane < std::ranges::max(arguments, {}, &Val::lanes).lanes; ++lane) {
    Vals scalars;
    for (const Val& argument : arguments) scalars.push_back(Lane(argument, lane));
    results.push_back(s.Wrap(s.Make<LLVM::CallOp>(function, Raw(scalars)), dtype));
  }
  return FromLanes(results);
}

Val Emitter::CallIntrinsic(std::string_view name, DType dtype, int lanes, const Vals& arguments) {
  State& s = *state_;
  llvm::SmallVector<mlir::Value> values = Raw(arguments);
  for (size_t i = 0; i < values.size(); ++i) {
    if (arguments[i].dtype != DType::kBF16) continue;
    values[i] = s.Make<arith::BitcastOp>(s.Widen(s.b.getBF16Type(), arguments[i].lanes), values[i]);
  }
  return s.Wrap(s.Make<LLVM::CallIntrinsicOp>(s.TypeOf(dtype, lanes), s.b.getStringAttr(name),
                                              mlir::ValueRange(values)),
                dtype, lanes);
}

}  // namespace clusterjit::emit
