#include "compiler/loops/verifier.h"

#include <algorithm>
#include <functional>
#include <map>
#include <set>
#include <utility>

#include "compiler/loops/access_patterns.h"
#include "compiler/loops/printer.h"
#include "ir/status.h"

namespace clusterjit::compiler {
namespace {

// The buffer that an access names. Null if it is scratch, and an error if there is none.
using BufferLookup = std::function<absl::StatusOr<const Buffer*>(BufferId)>;

// The rules within one stage.
class StageVerifier {
 public:
  // `tiles` are the variables around the stage. `is_linear` says which form its accesses have.
  StageVerifier(const Stage& stage, const std::vector<Var>& tiles, bool is_linear,
                const BufferLookup& find_buffer, const Context& context)
      : stage_(stage), is_linear_(is_linear), find_buffer_(find_buffer), context_(context) {
    for (const Var& tile : tiles) bound_.insert(tile.id);
  }

  absl::Status Run() {
    for (const Requirement& requirement : stage_.requirements)
      ABSL_RETURN_IF_ERROR(CheckBound(requirement.slack));
    ABSL_RETURN_IF_ERROR(CheckBound(stage_.trips));
    for (const Var& var : stage_.AllVars()) ABSL_RETURN_IF_ERROR(CheckBound(var.extent));
    for (const Var& var : stage_.AllVars()) ABSL_RETURN_IF_ERROR(Bind(var.id));
    for (ExprId id = 0; id < std::ssize(stage_.exprs); ++id) {
      ABSL_RETURN_IF_ERROR(WithContext(absl::StrCat("%", id), CheckExpr(id)));
    }
    for (const std::vector<Store>* stores : {&stage_.inner_stores, &stage_.stores}) {
      for (const Store& store : *stores) {
        CLUSTERJIT_REQUIRE(IsExpr(store.value), "a store has no value");
        ABSL_RETURN_IF_ERROR(CheckAccess(store.access, stage_.exprs[store.value].dtype));
      }
    }
    ABSL_RETURN_IF_ERROR(CheckReduction());
    return stage_.contraction ? CheckContraction(*stage_.contraction) : CheckSchedule();
  }

 private:
  bool IsExpr(ExprId id) const { return id >= 0 && id < std::ssize(stage_.exprs); }

  absl::Status Bind(int id) {
    CLUSTERJIT_REQUIRE(id >= context_.first_variable() && bound_.insert(id).second,
                       "a variable is bound twice");
    return absl::OkStatus();
  }

  absl::Status CheckBound(const Dim& dim) const {
    for (int id : dim.Symbols()) {
      CLUSTERJIT_REQUIRE(id < context_.first_variable() || bound_.contains(id), "v",
                         id - context_.first_variable(), " is not bound");
    }
    return absl::OkStatus();
  }

  absl::Status CheckAccess(const Access& access, DType dtype) const {
    ABSL_ASSIGN_OR_RETURN(const Buffer* buffer, find_buffer_(access.buffer));
    CLUSTERJIT_REQUIRE(access.is_linear == is_linear_ &&
                           access.index.size() == (is_linear_ ? 1 : buffer->shape.size()),
                       "the index of b", access.buffer, " has the wrong rank");
    CLUSTERJIT_REQUIRE(buffer == nullptr || buffer->dtype == dtype, "b", access.buffer,
                       " does not hold ", DTypeName(dtype));
    for (const Dim& index : access.index) ABSL_RETURN_IF_ERROR(CheckBound(index));
    return absl::OkStatus();
  }

  absl::Status CheckExpr(ExprId id) {
    const Expr& expr = stage_.exprs[id];
    for (ExprId operand : expr.operands)
      CLUSTERJIT_REQUIRE(operand >= 0 && operand < id, "an operand does not come first");
    ABSL_RETURN_IF_ERROR(CheckBound(expr.dim));
    switch (expr.kind) {
      case Expr::Kind::kLoad:
        return CheckAccess(expr.access, expr.dtype);
      case Expr::Kind::kOp:
        return CheckOp(expr);
      case Expr::Kind::kLookup:
        CLUSTERJIT_REQUIRE(
            expr.operands.size() == 1 && stage_.exprs[expr.operands[0]].dtype == DType::kI64,
            "a lookup takes one int64");
        return Bind(expr.number);
      case Expr::Kind::kReduced:
        CLUSTERJIT_REQUIRE(stage_.reduced_value >= 0, "nothing is reduced");
        break;
      case Expr::Kind::kConstant:
      case Expr::Kind::kIndex:
        break;
    }
    return absl::OkStatus();
  }

  absl::Status CheckOp(const Expr& expr) const {
    CLUSTERJIT_REQUIRE(
        IsElementwise(expr.op) && TakesOperands(expr.op, static_cast<int>(expr.operands.size())),
        "it is no elementwise op of so many operands");
    CLUSTERJIT_REQUIRE(!expr.may_fuse || expr.op == prim::Op::kMul,
                       "only a product can be unrounded");
    if (!IsArithmetic(expr.op)) return absl::OkStatus();
    const DType dtype = stage_.exprs[expr.operands.front()].dtype;
    CLUSTERJIT_REQUIRE(stage_.exprs[expr.operands.back()].dtype == dtype &&
                           expr.dtype == (TraitsOf(expr.op).compares ? DType::kBool : dtype),
                       "its types do not agree");
    return absl::OkStatus();
  }

  absl::Status CheckReduction() const {
    CLUSTERJIT_REQUIRE(stage_.reduced_value == -1 || IsExpr(stage_.reduced_value),
                       "the reduced value is no expression");
    CLUSTERJIT_REQUIRE(
        !stage_.reduced.empty() || (stage_.reduced_value == -1 && stage_.inner_stores.empty()),
        "a map has no inner loop");
    // The emitter has left the reduced loops by the time that it makes these.
    std::vector<ExprId> values;
    Shape indices;
    for (const Store& store : stage_.stores) {
      CLUSTERJIT_REQUIRE(store.merge == prim::Reducer::kReplace, "only an inner store can merge");
      values.push_back(store.value);
      indices.insert(indices.end(), store.access.index.begin(), store.access.index.end());
    }
    const std::vector<bool> needed = stage_.Needed(values);
    for (size_t id = 0; id < needed.size(); ++id) {
      if (!needed[id]) continue;
      const Expr& expr = stage_.exprs[id];
      indices.insert(indices.end(), expr.access.index.begin(), expr.access.index.end());
      indices.push_back(expr.dim);
    }
    for (const Var& var : stage_.reduced) {
      CLUSTERJIT_REQUIRE(
          std::ranges::none_of(indices, [&](const Dim& dim) { return dim.Mentions(var.id); }),
          "the epilogue uses a reduced variable");
    }
    return absl::OkStatus();
  }

  absl::Status CheckContraction(const Contraction& c) const {
    for (ExprId factor : {c.lhs, c.rhs}) {
      CLUSTERJIT_REQUIRE(IsExpr(factor) && stage_.exprs[factor].kind == Expr::Kind::kLoad,
                         "a factor of the micro-kernel is no load");
    }
    CLUSTERJIT_REQUIRE(stage_.reduced_value >= 0 && stage_.reducer == prim::Reducer::kSum &&
                           stage_.inner_stores.empty(),
                       "the micro-kernel only sums");
    CLUSTERJIT_REQUIRE(
        HasVar(stage_.parallel, c.column) && (c.row == -1 || HasVar(stage_.parallel, c.row)),
        "the micro-kernel's row or column is not parallel");
    CLUSTERJIT_REQUIRE(!context_.Offset(stage_.exprs[c.lhs].access).Mentions(c.column) &&
                           !context_.Offset(stage_.exprs[c.rhs].access).Mentions(c.row),
                       "a factor moves along the other's axis");
    CLUSTERJIT_REQUIRE(
        c.decoded == -1 || (IsExpr(c.decoded) && !Dependence(stage_, c.row).Varies(c.decoded)),
        "the decoded factor is no expression, or moves along the rows");
    CLUSTERJIT_REQUIRE(c.code_bits == 0 || (stage_.reduced.size() == 2 && c.block == 0 &&
                                            stage_.exprs[c.lhs].dtype == DType::kI8 &&
                                            stage_.exprs[c.rhs].dtype == DType::kI32),
                       "a product of blocks has the wrong loops or types");
    CLUSTERJIT_REQUIRE(!c.in_groups || GroupSize(stage_, context_.target()) > 1,
                       "the factors have no dot product");
    CLUSTERJIT_REQUIRE(c.saturates == -1 || (IsExpr(c.saturates) && c.in_groups &&
                                             stage_.exprs[c.rhs].dtype == DType::kI8 &&
                                             stage_.exprs[c.saturates].kind == Expr::Kind::kLoad),
                       "only a load, beside signed bytes, can tell of saturation");
    CLUSTERJIT_REQUIRE(c.rows > 0 && c.vectors > 0 && c.lanes > 0 &&
                           c.rows * c.vectors < context_.geometry().vector_registers,
                       "the register tile does not fit");
    return absl::OkStatus();
  }

  absl::Status CheckSchedule() const {
    CLUSTERJIT_REQUIRE(
        stage_.vector_var == -1 ? stage_.lanes == 1 : stage_.FindVar(stage_.vector_var) != nullptr,
        "the vector axis is no variable of the stage");
    CLUSTERJIT_REQUIRE(!stage_.is_ordered || !HasVar(stage_.reduced, stage_.vector_var),
                       "an ordered variable is vectorised");
    CLUSTERJIT_REQUIRE(
        stage_.jam_var == -1 ? stage_.jam == 1 : HasVar(stage_.parallel, stage_.jam_var),
        "the jammed variable is not parallel");
    return absl::OkStatus();
  }

  const Stage& stage_;
  const bool is_linear_;
  const BufferLookup& find_buffer_;
  const Context& context_;
  std::set<int> bound_;
};

// The rules between stages, which are given to it in the order in which they run.
class ProgramVerifier {
 public:
  explicit ProgramVerifier(const Context& context) : context_(context) {}

  absl::Status Add(const Stage& stage) {
    const BufferLookup find = [&](BufferId id) -> absl::StatusOr<const Buffer*> {
      CLUSTERJIT_REQUIRE(id >= 0 && id < context_.num_buffers(), "there is no b", id);
      return &context_.buffer(id);
    };
    return Add(stage, {}, /*is_linear=*/false, stage.is_constant, find);
  }

  absl::Status Add(const Kernel& kernel, bool in_prologue) {
    for (const Stage& stage : kernel.stages) {
      ABSL_RETURN_IF_ERROR(Add(stage));
      ABSL_RETURN_IF_ERROR(Showing(stage, CheckMembership(stage, kernel, in_prologue)));
    }
    return absl::OkStatus();
  }

  absl::Status Add(const TiledKernel& kernel, bool in_prologue) {
    const KernelCode& code = kernel.code;
    CLUSTERJIT_REQUIRE(code.num_arguments == std::ssize(kernel.arguments),
                       "a call has the wrong number of arguments");
    const BufferLookup find = [&](BufferId id) -> absl::StatusOr<const Buffer*> {
      CLUSTERJIT_REQUIRE(id >= 0 && id < code.num_arguments + std::ssize(code.scratch_offsets),
                         "there is no b", id);
      return id < code.num_arguments ? &context_.buffer(kernel.arguments[id]) : nullptr;
    };
    defined_.clear();
    for (const Stage& stage : code.stages)
      ABSL_RETURN_IF_ERROR(Add(stage, code.tiles, /*is_linear=*/true, in_prologue, find));
    return absl::OkStatus();
  }

  absl::Status Finish() const {
    CLUSTERJIT_REQUIRE(!in_loop_ && !before_tile_loop_, "a loop does not end");
    return absl::OkStatus();
  }

 private:
  absl::Status Showing(const Stage& stage, const absl::Status& status) const {
    if (status.ok()) return status;
    return absl::InternalError(absl::StrCat(status.message(), ", in\n", Print(stage, context_)));
  }

  absl::Status Add(const Stage& stage, const std::vector<Var>& tiles, bool is_linear,
                   bool in_prologue, const BufferLookup& find) {
    if (stage.is_loop_marker()) {
      const bool begins = stage.kind == Stage::Kind::kLoopBegin;
      CLUSTERJIT_REQUIRE(std::exchange(in_loop_, begins) != begins,
                         "the markers of loops do not pair up");
    }
    if (std::exchange(group_, stage.group) != stage.group) defined_.clear();
    std::vector<Var> around = tiles;
    around.insert(around.end(), defined_.begin(), defined_.end());
    absl::Status status = StageVerifier(stage, around, is_linear, find, context_).Run();
    ABSL_RETURN_IF_ERROR(Showing(stage, status));
    ABSL_RETURN_IF_ERROR(Showing(stage, FollowSteering(stage)));
    // Loads come first.
    stage.ForEachAccess([&](const Access& access, bool is_store) {
      const Buffer* buffer = *find(access.buffer);
      if (buffer == nullptr) return;
      status.Update(
          WithContext(absl::StrCat("b", access.buffer), CheckUse(*buffer, is_store, in_prologue)));
    });
    return Showing(stage, status);
  }

  absl::Status FollowSteering(const Stage& stage) {
    if (stage.kind == Stage::Kind::kDefine) {
      for (const Expr& expr : stage.exprs) {
        if (expr.kind == Expr::Kind::kLookup) defined_.push_back({expr.number, 0});
      }
    } else if (stage.steers_kernel()) {
      const bool begins = stage.kind == Stage::Kind::kTileLoopBegin;
      CLUSTERJIT_REQUIRE(
          before_tile_loop_.has_value() != begins && stage.reduced.size() == (begins ? 1 : 0),
          "the markers of tile loops do not pair up");
      if (begins) {
        before_tile_loop_ = defined_;
        defined_.push_back(stage.reduced[0]);
      } else {
        defined_ = std::exchange(before_tile_loop_, std::nullopt).value_or(defined_);
      }
    }
    return absl::OkStatus();
  }

  absl::Status CheckUse(const Buffer& buffer, bool is_store, bool in_prologue) {
    const bool is_given =
        buffer.kind == Buffer::Kind::kParameter || buffer.kind == Buffer::Kind::kLiteral;
    CLUSTERJIT_REQUIRE(buffer.is_constant || !in_prologue,
                       "the prologue uses what each run changes");
    if (is_store) {
      CLUSTERJIT_REQUIRE(!is_given && buffer.is_constant == in_prologue, "it is read-only here");
      written_.insert(&buffer);
    }
    CLUSTERJIT_REQUIRE(is_given || written_.contains(&buffer) || Product(buffer.shape) == 0,
                       "it is read before it is written");
    return absl::OkStatus();
  }

  absl::Status CheckMembership(const Stage& stage, const Kernel& kernel, bool in_prologue) {
    CLUSTERJIT_REQUIRE(stage.is_constant == in_prologue, "a stage is in the wrong phase");
    CLUSTERJIT_REQUIRE(!stage.is_isolated || kernel.stages.size() == 1,
                       "an isolated stage shares its kernel");
    for (const Var& var : kernel.shared)
      CLUSTERJIT_REQUIRE(HasVar(stage.parallel, var.id), "a stage lacks a shared variable");
    bool escapes = false;
    stage.ForEachAccess([&](const Access& access, bool) {
      escapes |= context_.buffer(access.buffer).is_local &&
                 owners_.try_emplace(access.buffer, &kernel).first->second != &kernel;
    });
    CLUSTERJIT_REQUIRE(!escapes, "two kernels use one local buffer");
    return absl::OkStatus();
  }

  const Context& context_;
  std::set<const Buffer*> written_;
  std::map<BufferId, const Kernel*> owners_;
  bool in_loop_ = false;
  int group_ = -1;
  std::vector<Var> defined_;  // By the kernel's stages so far.
  std::optional<std::vector<Var>> before_tile_loop_;
};

template <typename Step>
absl::Status VerifyPhases(const Phases<Step>& phases, const Context& context) {
  ProgramVerifier verifier(context);
  for (const Step& step : phases.prologue)
    ABSL_RETURN_IF_ERROR(verifier.Add(step, /*in_prologue=*/true));
  for (const Step& step : phases.steps)
    ABSL_RETURN_IF_ERROR(verifier.Add(step, /*in_prologue=*/false));
  return verifier.Finish();
}

}  // namespace

absl::Status Verify(const std::vector<Stage>& stages, const Context& context) {
  ProgramVerifier verifier(context);
  for (const Stage& stage : stages) ABSL_RETURN_IF_ERROR(verifier.Add(stage));
  return verifier.Finish();
}

absl::Status Verify(const Phases<Kernel>& kernels, const Context& context) {
  return VerifyPhases(kernels, context);
}

absl::Status Verify(const Phases<TiledKernel>& kernels, const Context& context) {
  return VerifyPhases(kernels, context);
}

}  // namespace clusterjit::compiler
